"""Past the local minima of spiking and oscillating records, by fitting a growing part of them."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Int

from jaxsysid._tools import blank, choose, when
from jaxsysid.methods import robust
from jaxsysid.methods.criteria import Criterion
from jaxsysid.methods.marquardt import Descent, descend
from jaxsysid.methods.task import Pull, Task

CORRELATED = 4.5  # standard deviations
SHORT = 100  # samples, too few to show that errors are white
ROUGH = 0.3  # nats: the tolerance on a part of the record


class _State(NamedTuple):
    stage: Int[Array, ""]
    horizon: Int[Array, ""]
    latest: Descent
    best: Descent
    going: Bool[Array, ""]


def search(task: Task, criterion: Criterion, tolerance: ArrayLike, steps: ArrayLike) -> Descent:
    """Fit the whole record. If that leaves more than noise, start again from its opening.

    Each stage admits about twice as many badly predicted samples as the one before. So a quiet
    stretch costs nothing, and the first spike is met alone however late it comes.
    """
    origin, whole = jnp.zeros_like(task.pull.mean), task.observed.astype(float)
    length, first = max(task.lengths), max(4, len(origin))
    last = max(math.ceil(math.log2(sum(task.lengths) / first)), 0) + 3

    def extended(state: _State) -> Int[Array, ""]:
        errors = task.errors(state.latest.predicted, whole) / robust.spread(task.y, task.observed)
        bad = jnp.where(task.time < state.horizon, 0, jnp.minimum(errors**2, 1).mean(axis=0))
        # NaN, where the simulation diverged, ends the count and so the horizon.
        count = jnp.cumsum(jnp.zeros(length).at[task.time].add(bad))
        horizon = jnp.sum(count <= first * 2.0 ** (state.stage - 2), dtype=jnp.int32)
        return jnp.where(state.stage < last, horizon, length)

    def stage(state: _State) -> _State:
        # Stage 0 is the whole record. Stage 1 has no samples, and only simulates the start.
        direct, growing = state.stage == 0, state.stage > 1
        horizon = when(growing, lambda: extended(state), jnp.int32(length) * direct)
        partial, start = horizon < length, jnp.where(growing, state.latest.change, origin)
        # A part says little of some unknowns, and they must not wander off meanwhile.
        held = Pull(start, jnp.maximum(task.pull.precision, task.sized))
        pull, enough = choose(partial, (held, ROUGH), (task.pull, tolerance))
        latest = descend(task, criterion, start, whole * (task.time < horizon), pull, enough, steps)
        better = when(~direct & ~partial, lambda: _beats(task, latest, state.best), direct)
        best = choose(better, latest, state.best)._replace(steps=state.best.steps + latest.steps)
        going = jnp.where(direct, _doubtful(task, latest), partial)
        return _State(state.stage + 1, horizon, latest, best, going)

    nothing = blank(lambda: descend(task, criterion, origin, whole, task.pull, tolerance, steps))
    state = _State(jnp.int32(0), jnp.int32(0), nothing, nothing, jnp.array(True))
    return jax.lax.while_loop(lambda state: state.going, stage, state).best


def _doubtful(task: Task, fit: Descent) -> Bool[Array, ""]:
    """Whether a better fit may exist: the errors are not white, or the model explains little."""
    errors = fit.criterion.standardise(task.errors(fit.predicted, task.observed))
    predicted = fit.criterion.standardise(jnp.where(task.observed, fit.predicted, 0))
    swing = robust.mean((predicted - robust.mean(predicted, task.observed)) ** 2, task.observed)
    white = robust.correlation_score(jnp.clip(errors, -3, 3)) < CORRELATED
    return ~(white & jnp.all(swing > 1) & (task.observed.sum() >= SHORT))


def _beats(task: Task, fit: Descent, best: Descent) -> Bool[Array, ""]:
    weight = task.observed.astype(float)
    ours, theirs = (
        best.criterion.terms(best.criterion.standardise(task.errors(f.predicted, weight)), weight)
        for f in (fit, best)
    )
    return (jnp.sum(theirs - ours) > 0) | ~jnp.isfinite(theirs).all()
