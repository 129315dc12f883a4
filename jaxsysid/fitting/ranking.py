"""Scores that compare block models on one output. This runs outside any trace."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxsysid._compiling import compiled
from jaxsysid._tools import Scalar
from jaxsysid.data import Experiments, split
from jaxsysid.fitting import blocks
from jaxsysid.methods.laplace import Laplace
from jaxsysid.methods.mode import Mode
from jaxsysid.methods.problem import Problem
from jaxsysid.models.cascade import Cascade
from jaxsysid.models.noise import Gaussian
from jaxsysid.models.structures import Wiener
from jaxsysid.models.weighting import Weighting
from jaxsysid.padding import padded
from jaxsysid.record import Record
from jaxsysid.residuals import correlation_time
from jaxsysid.status import Progress

FOLDS = 10
PARSIMONY = 10.0  # nats for each block, so that a larger structure does not win by chance


class Entry(NamedTuple):
    model: str
    score: float  # in nats
    error: float


class _Judged(NamedTuple):
    errors: Float[Array, " time"]
    known: Bool[Array, " time"]  # the errors that count
    likelihood: Scalar  # its logarithm, in the user's units
    residual: Float[Array, " time"]  # as the noise model weighs the errors
    rows: Float[Array, "size time"]  # their products are each sample's pull on another's fit


class _Trial(NamedTuple):
    mode: Mode
    likelihood: float
    optimism: float  # how much of that cross-validation takes away
    time: float  # for which the errors that it leaves are correlated
    error: float


def ranked(
    models: list[Cascade], experiments: Experiments, held_out: bool, report: Progress
) -> list[Entry]:
    """Their likelihoods are those of the same samples.

    The evidence charges a model for its unknowns as if errors were independent. A flexible one can
    absorb correlated errors at little such cost, so as they grow, cross-validation takes over.
    """
    experiments = padded(experiments, blocks.SHORTEST)
    if all(isinstance(model.noise, Gaussian) for model in models):
        judge = Wiener() if any(model.open_blocks for model in models) else models[0]
        experiments = blocks.screened(judge, experiments, report)
    training, judged = split(experiments) if held_out else (experiments, experiments)
    spread, trials = np.nanstd(np.concatenate([e.y for e in judged])), []
    for model in models:
        blocks.check(model, training)
        mode = blocks.best_mode(model, training, report)[0]
        fit = jax.device_get(_judged(mode, judged, held_out))
        residual = unseen = fit.residual[fit.known].astype(float)
        if not held_out:
            unseen = _cross_validated(residual, fit.rows[:, fit.known])
        optimism = len(unseen) / 2 * np.log((unseen @ unseen + 1e-9) / (residual @ residual + 1e-9))
        error = np.sqrt(np.mean(fit.errors[fit.known].astype(float) ** 2)) / spread
        trials.append(
            _Trial(mode, float(fit.likelihood), optimism, correlation_time(unseen), error)
        )
    time = max(trials, key=lambda t: np.nan_to_num(t.likelihood - t.optimism, nan=-np.inf)).time

    def entry(trial: _Trial) -> Entry:
        model, occam = trial.mode.model, float(trial.mode.evidence - trial.mode.likelihood)
        charge = 0.0 if held_out else (1 - 1 / time) * trial.optimism - occam / time
        blocks = sum(block.size > 1 for block in model.blocks)
        score = (trial.likelihood - charge) / time - PARSIMONY * blocks
        return Entry(str(model), np.nan_to_num(score, nan=-np.inf, neginf=-np.inf), trial.error)

    return list(map(entry, trials))


def _cross_validated(residual: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The residuals, had each stretch been left out of the fit, to first order."""
    found = []
    for stretch in np.array_split(np.arange(len(residual)), FOLDS):
        own, part = rows[:, stretch].astype(float), residual[stretch]
        shares, axes = np.linalg.eigh(np.nan_to_num(own @ own.T))
        found.append(part + (own @ part @ axes / np.maximum(1 - shares, 1e-5)) @ axes.T @ own)
    return np.concatenate(found)


@compiled(static_argnums=2)
def _judged(mode: Mode, experiments: Experiments, held_out: bool) -> _Judged:
    model, record = mode.model, Record(experiments, mode.model.memory)
    problem, known = Problem.of(model, record, mode.weigh), record.observed
    signal = model.output(problem.lead)
    errors, likelihood = record.y - model.noise.mean(signal), mode.likelihood
    if held_out:
        # Each model is granted the noise that suits its new errors, so only they are compared.
        weigh = Weighting(known.astype(float))
        noise = model.noise.afresh(
            jnp.sqrt(jnp.mean(model.noise.deviations(errors, weigh) ** 2, where=known))
        )
        logs = noise.log_constant(record.y, model.units.spread) - noise.energy(
            record.y, signal, weigh
        )
        likelihood, rows = logs.sum(where=known), jnp.zeros((0, len(signal)))
    else:
        laplace, noise, weigh = Laplace.of(model, mode.line), model.noise, mode.weigh
        origin = model.with_coefficients(mode.line.origin)
        rows = laplace.shift(laplace.axes) @ problem.slopes(origin)[1]
    likelihood -= known.sum() * jnp.log(model.units.spread)
    residual, trust = noise.linearised(record.y, signal, weigh)[0], model.noise.trust(errors, weigh)
    return _Judged(errors, trust > trust.max() / 2, likelihood, residual, rows)
