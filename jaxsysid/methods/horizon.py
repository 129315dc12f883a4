"""Past the local minima of spiking and oscillating records, by fitting a growing part of them."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Int

from jaxsysid._control import when
from jaxsysid._tools import blank, choose
from jaxsysid.methods import robust
from jaxsysid.methods.criterion import Criterion
from jaxsysid.methods.marquardt import Descent, descend
from jaxsysid.methods.task import Pull, Task

CORRELATED = 4.5  # standard deviations
SHORT = 100  # samples, too few to show that errors are white
ROUGH = 0.3  # nats: the tolerance on a part of the record
CLOSE, POOR = 1e-3, 0.1  # shares of the output's variance that a fit leaves


class _State(NamedTuple):
    restarts: Int[Array, ""]
    stage: Int[Array, ""]
    horizon: Int[Array, ""]
    latest: Descent
    best: Descent
    going: Bool[Array, ""]


def search(task: Task, criterion: Criterion, tolerance: ArrayLike, steps: ArrayLike) -> Descent:
    """Fit the whole record. If that leaves more than noise, start again from its opening.

    Each stage admits about twice as many badly predicted samples as the one before. So a quiet
    stretch costs nothing, and the first spike is met alone however late it comes. While the best
    fit is still poor, that is repeated from a few other starts.
    """
    whole, length, first = task.observed.astype(float), max(task.lengths), max(4, len(task.sized))
    last = max(math.ceil(math.log2(sum(task.lengths) / first)), 0) + 3
    signs = np.outer([0, 1, -1, 1, -1], np.ones(len(task.sized)))
    signs[3:, 1::2] *= -1
    origins = signs * task.sized * jnp.where(task.limited, 1.0, 0.6)  # a free start keeps its sign

    def onward(state: _State) -> _State:
        """Choose the next stage. Stage 1 has no samples, and only simulates its start."""
        spread, partial = robust.spread(task.y, task.observed), state.horizon < length
        predicted = jnp.where(partial, state.latest.predicted, state.best.predicted)
        bad = jnp.minimum((task.errors(predicted, whole) / spread) ** 2, 1)
        ahead = jnp.where(task.time < state.horizon, 0, bad.mean(axis=0))
        # NaN, where the simulation diverged, ends the count and so the horizon.
        count = jnp.cumsum(jnp.zeros(length).at[task.time].add(ahead))
        horizon = jnp.sum(count <= first * 2.0 ** (state.stage - 1), dtype=jnp.int32)
        horizon = jnp.where(state.stage < last, horizon, length)
        left = jnp.nan_to_num(bad.sum() / whole.sum(), nan=1.0)
        poor = (left > POOR) & ~_white(task, state.best) & (state.restarts + 1 < len(origins))
        return state._replace(
            restarts=state.restarts + (~partial & (state.stage > 0)),
            stage=jnp.where(partial, state.stage + 1, 1),
            horizon=horizon * partial,
            going=partial | jnp.where(state.stage == 0, left > CLOSE, poor),
        )

    def stage(state: _State) -> _State:
        direct, partial = state.stage == 0, state.horizon < length
        start = jnp.where(state.stage > 1, state.latest.change, origins[state.restarts])
        # A part says little of some unknowns, and they must not wander off meanwhile.
        held = Pull(start, jnp.maximum(task.pull.precision, task.sized))
        pull, enough = choose(partial, (held, ROUGH), (task.pull, tolerance))
        weight = whole * (task.time < state.horizon)
        latest = descend(task, criterion, start, weight, pull, enough, steps)
        better = when(~direct & ~partial, lambda: _beats(task, latest, state.best), direct)
        best = choose(better, latest, state.best)._replace(steps=state.best.steps + latest.steps)
        done = direct & _white(task, latest) & jnp.all(latest.swing(task.observed) > 1)
        state = state._replace(latest=latest, best=best, going=jnp.array(False))
        return when(~done, lambda: onward(state), state)

    nothing = blank(
        lambda: descend(task, criterion, origins[0], whole, task.pull, tolerance, steps)
    )
    zero = jnp.int32(0)
    state = _State(zero, zero, jnp.int32(length), nothing, nothing, jnp.array(True))
    return jax.lax.while_loop(lambda state: state.going, stage, state).best


def _white(task: Task, fit: Descent) -> Bool[Array, ""]:
    errors = fit.criterion.standardise(task.errors(fit.predicted, task.observed))
    score = robust.correlation_score(jnp.clip(errors, -3, 3), task.observed)
    return (score < CORRELATED) & (task.observed.sum() >= SHORT)


def _beats(task: Task, fit: Descent, best: Descent) -> Bool[Array, ""]:
    weight = task.observed.astype(float)
    ours, theirs = (
        best.criterion.terms(best.criterion.standardise(task.errors(f.predicted, weight)), weight)
        for f in (fit, best)
    )
    rise = task.pull.precision @ (
        (fit.change - task.pull.mean) ** 2 - (best.change - task.pull.mean) ** 2
    )
    return (jnp.sum(theirs - ours) > rise / 2) | ~jnp.isfinite(theirs).all()
