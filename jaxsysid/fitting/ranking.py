"""Scores that compare block models on one output. This runs outside any trace."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxsysid._tools import precise, replace
from jaxsysid.data import Experiments
from jaxsysid.fitting import blocks, outliers, sizes
from jaxsysid.methods.mode import Mode
from jaxsysid.models.cascade import Cascade
from jaxsysid.models.structures import Wiener
from jaxsysid.models.weighting import Weighting
from jaxsysid.record import Record
from jaxsysid.scores import correlation_time
from jaxsysid.status import Progress

HELD_OUT = 0.25
PARSIMONY = 10.0  # nats for each block, so that a larger structure does not win by chance


class Entry(NamedTuple):
    model: str
    score: float  # in nats
    error: float


def ranked(
    models: list[Cascade], experiments: Experiments, held_out: bool, report: Progress
) -> list[Entry]:
    """All are judged on the same samples. Correlated errors count for less."""
    if all(map(outliers.fragile, models)):
        judge = Wiener().widened(experiments[0].u[0].size)
        experiments = outliers.left_out(
            blocks.sized(judge, experiments), judge.open_blocks, experiments, report
        )
    training, judged = _split(experiments) if held_out else (experiments, experiments)
    modes = []
    for model in models:
        blocks.check(model, training)
        opened = model.widened(experiments[0].u[0].size).open_blocks
        modes.append(sizes.grow(blocks.sized(model, training), opened, training, report)[0])
    fits = [jax.device_get(_judged(mode, judged, held_out)) for mode in modes]
    errors = [error[known] for error, known, _ in fits]
    time = correlation_time(min(errors, key=lambda error: np.nan_to_num(error.std(), nan=np.inf)))
    spread = np.nanstd(np.concatenate([e.y for e in judged]))

    def entry(mode: Mode, error: np.ndarray, likelihood: float) -> Entry:
        blocks = sum(block.size > 1 for block in mode.model.blocks)
        occam = 0.0 if held_out else float(mode.evidence - mode.likelihood)
        score = np.nan_to_num(
            occam - PARSIMONY * blocks + likelihood / time, nan=-np.inf, neginf=-np.inf
        )
        return Entry(str(mode.model), score, np.sqrt(np.mean(error.astype(float) ** 2)) / spread)

    return [entry(m, e, float(fit[2])) for m, e, fit in zip(modes, errors, fits, strict=True)]


def _split(experiments: Experiments) -> tuple[Experiments, Experiments]:
    """The same records, with the late outputs missing, and with the early ones."""
    late = [np.cumsum(k := np.isfinite(e.y)) > (1 - HELD_OUT) * k.sum() for e in experiments]
    early, later = (
        tuple(
            replace(e, y=np.where(part == keep, e.y, np.nan))
            for e, part in zip(experiments, late, strict=True)
        )
        for keep in (False, True)
    )
    return early, later


@jax.jit(static_argnums=2)
@precise
def _judged(mode: Mode, experiments: Experiments, held_out: bool) -> tuple[Array, Array, Array]:
    """The errors, which of them count, and the log likelihood in the user's units."""
    model, record = mode.model, Record(experiments, mode.model.memory)
    signal, known = model.output(model.lead(record.u)), record.observed
    errors, likelihood = record.y - model.noise.mean(signal), mode.likelihood
    if held_out:
        # Each model is granted the noise that suits its new errors, so only they are compared.
        plain = Weighting(known.astype(float))
        noise = model.noise.afresh(
            jnp.sqrt(jnp.mean(model.noise.deviations(errors, plain) ** 2, where=known))
        )
        logs = noise.log_constant(record.y, model.units.spread) - noise.energy(
            record.y, signal, plain
        )
        likelihood = logs.sum(where=known)
    likelihood -= known.sum() * jnp.log(model.units.spread)
    trust = model.noise.trust(errors, Weighting(known.astype(float)) if held_out else mode.weigh)
    return errors, trust > trust.max() / 2, likelihood
