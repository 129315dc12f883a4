"""An estimate in words."""

from typing import NamedTuple

import jax
import numpy as np

from jaxsysid.band import Band
from jaxsysid.data import as_rows
from jaxsysid.estimates.base import Estimate
from jaxsysid.estimates.blocks import BlockEstimate
from jaxsysid.estimates.grey import GreyEstimate
from jaxsysid.models import parameters
from jaxsysid.models.fir import FIR
from jaxsysid.models.ode import ODE
from jaxsysid.scores import correlation_time, fit_score
from jaxsysid.status import Status

FEW_DRAWS = 20
CORRELATED = 3  # errors worth one independent error
MOST_LISTED = 10


class Comparison(NamedTuple):
    """The experiments end to end, with a row for each output."""

    y: np.ndarray
    counted: np.ndarray  # the samples that the fit relied on
    simulated: Band

    @classmethod
    def of(cls, estimate: Estimate) -> "Comparison":
        def joined(parts: list) -> np.ndarray:
            return as_rows(np.concatenate(parts))  # type: ignore[arg-type, return-value]

        weights = joined(list(estimate.weights))
        runs = Band(*(joined(list(ends)) for ends in zip(*estimate.free_runs(), strict=True)))  # type: ignore[arg-type]
        return cls(joined([e.y for e in estimate.data]), weights > weights.max() / 2, runs)


def describe(estimate: Estimate) -> str:
    if np.ndim(estimate.status):
        return f"{estimate.status.size} estimates, {estimate.ok.sum()} ok"
    title = f"{estimate.model}, fitted by {estimate.method}"
    if not estimate.ok:
        return f"{title}\n  Failed: {Status(int(estimate.status)).message}."
    y, counted, simulated = Comparison.of(estimate)
    pairs = [
        (a[on], b[on]) for a, b, on in zip(y, simulated.value, counted, strict=True) if on.any()
    ]
    scores = [float(fit_score(*pair)) for pair in pairs]
    errors = np.concatenate([(a - b) / (np.std(a - b) or 1) for a, b in pairs])
    rows, notes = [("status", "ok"), ("data", _data(estimate))], []
    time = correlation_time(errors)
    # The model could explain this share of the variance of pure noise.
    by_chance = min(2 * float(estimate.freedom) * time / len(errors), 0.5)
    if idle := 1 - (1 - max(scores)) ** 2 < max(by_chance, 0.01):
        notes.append(
            "the input explains nothing of the output, as far as this model can find."
            if estimate.data[0].u.size
            else "the free run explains nothing of the output."
        )
    if isinstance(estimate, BlockEstimate):
        rows += _block_rows(estimate)
        notes += _block_notes(estimate, 1 if idle or max(scores) >= 0.99 else time)
    elif isinstance(estimate, GreyEstimate):
        rows += _grey_rows(estimate)
        rows.append(
            ("errors", f"standard deviation {_listed([f'{np.std(a - b):.3g}' for a, b in pairs])}")
        )
        notes += _grey_notes(estimate, min(scores))
    fits = _listed([f"{score:.3f}" for score in scores])
    rows.append(("free-run fit", f"{fits} on the fitted data (1 is perfect, 0 is the mean)"))
    lines = [title] + [f"  {name:<16} {text}" for name, text in rows]
    return "\n".join(lines + [f"  Note: {note}" for note in notes + _gross_errors(estimate)])


def _listed(items: list) -> str:
    return ", ".join(map(str, items[:MOST_LISTED])) + ", ..." * (len(items) > MOST_LISTED)


def _data(estimate: Estimate) -> str:
    first, count = estimate.data[0], len(estimate.data)
    samples = sum(len(e.y) for e in estimate.data)
    missing = sum(int(np.isnan(e.y).sum()) for e in estimate.data)
    inputs, outputs = map(_listed, first.labels)
    text = f"{inputs or 'no input'} → {outputs}, {samples} samples"
    text += f" in {count} experiments" if count > 1 else ""
    text += f" ({missing} missing)" if missing else ""
    return f"{text}, dt = {first.dt:g}"


def _gross_errors(estimate: Estimate) -> list[str]:
    notes = []
    for number, (e, weights) in enumerate(zip(estimate.data, estimate.weights, strict=True)):
        if rows := np.unique(np.nonzero(np.isfinite(e.y) & (np.asarray(weights) == 0))[0]).tolist():
            which = f" of experiment {number}" if len(estimate.data) > 1 else ""
            notes.append(
                f"gross errors were left out, at rows {_listed(rows)}{which}, counting from 0."
            )
    return notes


def _block_rows(estimate: BlockEstimate) -> list[tuple[str, str]]:
    rows: list[tuple[str, str]] = []
    for i, block in enumerate(estimate.model.blocks):
        if isinstance(block, FIR):
            taps = np.abs(np.asarray(block.taps, float))
            start, end = np.searchsorted(np.cumsum(taps**2) / (taps @ taps), [0.005, 0.995])
            text = f"99% of its energy in lags {start} to {end}, largest at lag {taps.argmax()}"
            rows.append(("response" + (f" {i}" if rows else ""), text))
    rows.append(("noise", f"standard deviation {estimate.model.noise.std:.3g}"))
    if estimate.sampled:
        effective, total = estimate.effective_sample_size, estimate.draws[..., 0].size
        rows.append(("effective draws", f"{effective:.0f} of {total}, for the worst coefficient"))
    return rows


def _block_notes(estimate: BlockEstimate, time: float) -> list[str]:
    notes = []
    if time > CORRELATED:
        bands = (
            "assume independent errors, so they are too narrow"
            if estimate.gaussian
            else "allow for it"
        )
        notes.append(f"the errors are correlated over about {time:.0f} samples. The bands {bands}.")
    if estimate.cut_off:
        notes.append("the response may be longer than this record can show, or a model can hold.")
    if estimate.sampled and estimate.effective_sample_size < FEW_DRAWS:
        notes.append(
            "the chains mixed slowly, so the bands are rough, and the model may not suit the "
            "data. Check it on fresh data, and try SAEM(draws=1000)."
        )
    return notes


def named_bands(estimate: GreyEstimate) -> dict[str, tuple[Band, np.ndarray]]:
    """Each parameter that is not fixed, with which of its elements are determined."""
    paths = jax.tree.leaves_with_path(estimate.model.params, is_leaf=parameters.is_parameter)
    bands = jax.tree.leaves(estimate.parameters(), is_leaf=lambda node: isinstance(node, Band))
    found = jax.device_get(list(zip(bands, jax.tree.leaves(estimate.determined), strict=True)))
    return {
        jax.tree_util.keystr(path, simple=True, separator=".") or "p": pair
        for (path, parameter), pair in zip(paths, found, strict=True)
        if parameter.size
    }


def _grey_rows(estimate: GreyEstimate) -> list[tuple[str, str]]:
    rows = []
    for name, (band, determined) in named_bands(estimate).items():
        if band.value.size > 2 * MOST_LISTED:
            extent = f"from {band.value.min():.5g} to {band.value.max():.5g}"
            rows.append((name, f"{band.value.size} values, {extent}"))
            continue
        for index in np.ndindex(band.value.shape):
            value, lower, upper = (part[index] for part in band)
            interval = (
                f"95% in [{lower:.5g}, {upper:.5g}]" if determined[index] else "not identifiable"
            )
            rows.append((f"{name}{list(index) or ''}", f"{value:<12.5g} {interval}"))
    if isinstance(model := estimate.model, ODE) and model.solver is None:
        rows.append(
            (
                "substeps",
                f"{model.substeps}, with a {model.hold} input"
                if estimate.data[0].u.size
                else str(model.substeps),
            )
        )
    return rows


def _grey_notes(estimate: GreyEstimate, score: float) -> list[str]:
    notes = [estimate.warning] if estimate.warning else []
    if blind := [name for name, (_, seen) in named_bands(estimate).items() if not seen.all()]:
        notes.append(
            f"these data cannot determine {_listed(blind)}: other values fit as well. "
            "Fix one of them, or change the experiment."
        )
    if score < 0.5 and estimate.inflation > 1.5 and estimate.unknowns.predictor is None:
        notes.append(
            "the fit is poor, and may be a local minimum. Try another start; or, if the system is "
            "disturbed or chaotic, IterativeLearning(process_noise=True)."
        )
    if estimate.inflation > 1.5:
        notes.append(
            "the errors are correlated, so the model is not exact or the system is disturbed. "
            f"The intervals allow for it, and are about {estimate.inflation**0.5:.1f} times wider."
        )
    return notes
