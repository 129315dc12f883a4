"""`validate`: how an estimate does on data that it has not seen."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxsysid._compiling import hurried
from jaxsysid._tools import take
from jaxsysid.band import Band, checked_level
from jaxsysid.data import (
    NAMES,
    Data,
    Experiments,
    as_experiments,
    as_rows,
    each_output,
    joined,
    unnamed,
)
from jaxsysid.estimates import extents
from jaxsysid.estimates.base import Estimate
from jaxsysid.fit import is_small
from jaxsysid.fitting import blocks, running
from jaxsysid.models.structures import Linear
from jaxsysid.padding import padded
from jaxsysid.residuals import Tests, tested
from jaxsysid.summary.layout import Summary
from jaxsysid.summary.validation import summarised

FEWEST = 8  # samples to score
STRETCH = 64  # samples in a row, which not even counts repeat by chance
WILD = 3  # times the range of the fitted outputs, outside it: such as a logger's −9999


class Score(NamedTuple):
    """Of one output's free run."""

    name: str
    samples: int
    fit: float  # 1 is perfect, and 0 is the mean
    linear_fit: float | None  # of the best linear model, fitted to the same data
    rmse: float
    covered: float  # the share of the measurements inside their band
    tests: Tests
    wild: int  # how many measurements were left out, as far beyond all the fitted ones


class Validation(NamedTuple):
    scores: list[Score]  # one for each output
    held_out: bool  # False if these samples turn out to be fitted ones
    level: float
    skipped: int  # samples that only served to set the state
    beyond: list[str]  # where the simulations left the range of the fitted data
    data: Experiments  # with the outputs that were scored
    runs: list[Band]  # for each experiment, with the noise in their bands
    remark: str = ""  # for the title

    @property
    def fit(self) -> float:
        """That of the worst output."""
        return min(score.fit for score in self.scores)

    def summary(self) -> Summary:
        return summarised(self)

    def __str__(self) -> str:
        return str(self.summary())

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        return self.summary().html()


def validate(estimate: Estimate, data: Data | Sequence[Data], level: float = 0.95) -> Validation:
    """Score a free run on `data` beside that of the best linear model, and test its errors.

    `split` holds out a part of one record. Where the past or the initial state is unknown, the
    first samples set the state and are not scored.
    """
    if not isinstance(estimate, Estimate):
        raise TypeError(f"validate takes an estimate and data, not a {type(estimate).__name__}.")
    estimate.raise_if_failed()
    given, scored, runs, beyond = as_experiments(data), [], [], []
    for place, e in enumerate(given):
        estimate.require_alike(e)
        run, start = estimate.run_beside(e, checked_level(level), place)
        early = (np.arange(len(e.y)) < start).reshape(-1, *[1] * (e.y.ndim - 1))
        scored.append(e.with_outputs(np.where(early, np.nan, e.y)))
        runs.append(jax.device_get(run.band))
        beyond += run.beyond
    y, u = joined([e.y for e in scored]), joined([e.u for e in given])
    band = Band(*map(joined, zip(*runs, strict=True)))
    names = (estimate.data[0] if given[0].names == NAMES else given[0]).labels[1]
    scores = [
        _score(names[k], y[k], take(band, k), u, training, given)
        for k, training in enumerate(each_output(estimate.trusted_data))
    ]
    skipped = sum(
        int(np.sum(np.isfinite(as_rows(a.y)).any(0) & np.isnan(as_rows(b.y)).all(0)))
        for a, b in zip(given, scored, strict=True)
    )
    held_out = not _seen(tuple(scored), estimate.data)
    return Validation(scores, held_out, level, skipped, beyond, tuple(scored), runs)


def _score(
    name: str, y: np.ndarray, band: Any, u: np.ndarray, training: Experiments, given: Experiments
) -> Score:
    ((low, high),) = extents.of(np.concatenate([e.y for e in training]))
    # Far from both the fitted outputs and the model's own, and in the minority.
    away = np.minimum(np.maximum(low - y, y - high), np.abs(y - band.value))
    wild = away > WILD * (high - low)
    wild &= wild.sum() < np.isfinite(y).sum() / 2
    known = np.isfinite(y) & ~wild
    if known.sum() < FEWEST or not np.ptp(y[known]):
        raise ValueError(
            f"{name} has {known.sum()} samples to score. At least {FEWEST} are needed, and they "
            "must vary."
        )

    def rmse(run: np.ndarray) -> float:
        return float(np.sqrt(np.mean((y - run)[known] ** 2)))

    spread, linear = float(y[known].std()), _linear(training, given)
    return Score(
        name=name,
        samples=int(known.sum()),
        fit=1 - rmse(band.value) / spread,
        linear_fit=None if linear is None else 1 - rmse(linear) / spread,
        rmse=rmse(band.value),
        covered=float(np.mean((band.lower <= y) & (y <= band.upper), where=known)),
        tests=tested(np.where(known, y - band.value, np.nan), u),
        wild=int(wild.sum()),
    )


def _linear(training: Experiments, given: Experiments) -> np.ndarray | None:
    """The free runs of the linear model of greatest evidence, if one can be fitted."""
    model = Linear()
    try:
        blocks.check_form(model, training[0])
        blocks.check(model, training)
        with hurried(is_small(training)):
            own = padded(unnamed(training), blocks.SHORTEST)
            fitted = blocks.best_mode(model, own, lambda stage: None)[0].model
    except ValueError:  # such as for a constant input, or none
        return None
    run = np.concatenate([running.free_run(fitted, e) for e in given]).astype(float)
    return run if np.isfinite(run).all() else None


def _seen(given: Experiments, fitted: Experiments) -> bool:
    """Whether a tenth or more of the stretches of these records are among the fitted ones."""
    measured = [_measured(own) for own in (given, fitted)]
    window = min(STRETCH, *(own.shape[1] for own in measured))
    weights = np.random.default_rng(0).random((len(measured[0]), window))

    def stretches(signals: np.ndarray) -> np.ndarray:
        """A number for each that moves, since any record may rest."""
        views = np.lib.stride_tricks.sliding_window_view(signals, window, axis=1)
        sums = sum(weight * views[row, :, k] for (row, k), weight in np.ndenumerate(weights))
        return np.asarray(sums)[np.ptp(views[0], axis=1) > 0]

    own, theirs = map(stretches, measured)
    return bool(np.isin(own, theirs).sum() > 0.1 * len(own))


def _measured(experiments: Experiments) -> np.ndarray:
    """The outputs above the inputs, where any was measured."""
    y, u = joined([e.y for e in experiments]), joined([e.u for e in experiments])
    return np.nan_to_num(np.vstack([y, u])[:, np.isfinite(y).any(axis=0)])
