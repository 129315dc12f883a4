"""The tuned solver from end to end: a pilot fit, then rounds of adapting and descending."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from jaxsysid._tools import blank, choose
from jaxsysid.methods import horizon
from jaxsysid.methods.criterion import Criterion, Huber
from jaxsysid.methods.derivatives import retraced, solved
from jaxsysid.methods.marquardt import SETTLED, Descent, descend, minimum
from jaxsysid.methods.task import Task, Vector

ROUNDS = 4
ROUGHER = 300  # times the tolerance, for a pilot


class _Trail(NamedTuple):
    fit: Descent
    changes: Float[Array, "rounds+1 size"]  # the pilot's, then each round's, the last repeated
    rounds: Int[Array, ""]


def solve(
    task: Task, criterion: Criterion, tolerance: ArrayLike, steps: int, search: bool
) -> Descent:
    """With `search` it looks past local minima. The result is differentiable."""
    trail = solved(
        functools.partial(_solve, steps=steps, search=search), task, criterion, tolerance
    )
    return retraced(_retrace, trail, task, criterion).fit


def _pilot(criterion: Criterion) -> Criterion:
    return criterion if criterion.SIMPLE else Huber()


def _solve(task: Task, criterion: Criterion, tolerance: Array, steps: int, search: bool) -> _Trail:
    weight, enough = task.observed.astype(float), tolerance * (1 if criterion.SIMPLE else ROUGHER)
    if search:
        fit = horizon.search(task, _pilot(criterion), enough, steps)
    else:
        fit = descend(task, _pilot(criterion), 0 * task.sized, weight, task.pull, enough, steps)
    trail = _Trail(fit, jnp.tile(fit.change, (ROUNDS + 1, 1)), jnp.int32(0))
    if criterion.SIMPLE:
        return trail

    def another(trail: _Trail) -> _Trail:
        last, changes, done = trail
        adapted = task.adapted(criterion, last.predicted, weight)
        fit = descend(task, adapted, last.change, weight, task.pull, tolerance, steps)
        fit = fit._replace(steps=last.steps + fit.steps, blocked=last.blocked | fit.blocked)
        later = jnp.arange(ROUNDS + 1)[:, None] > done
        return _Trail(fit, jnp.where(later, fit.change, changes), done + 1)

    adapted = blank(lambda: task.adapted(criterion, fit.predicted, weight))
    trail = trail._replace(fit=fit._replace(criterion=adapted, gain=jnp.full((), jnp.inf, float)))
    return jax.lax.while_loop(
        lambda t: (t.rounds < ROUNDS) & (t.fit.gain > SETTLED), another, trail
    )


def _retrace(trail: _Trail, task: Task, criterion: Criterion) -> _Trail:
    """Each round's minimum moves with the data, and with the one that it was adapted at."""
    weight, change = task.observed.astype(float), minimum(task, _pilot(criterion), trail.changes[0])

    def another(last: tuple[Vector, Criterion], k: Array) -> tuple[tuple[Vector, Criterion], None]:
        adapted = task.adapted(criterion, task.predict(last[0]), weight)
        found = minimum(task, adapted, trail.changes[k + 1]), adapted
        return choose(k < trail.rounds, found, last), None

    if criterion.SIMPLE:
        adapted = task.adapted(criterion, task.predict(change), weight)
    else:
        change, adapted = jax.lax.scan(another, (change, trail.fit.criterion), jnp.arange(ROUNDS))[
            0
        ]
    fit = trail.fit._replace(change=change, predicted=task.predict(change), criterion=adapted)
    return trail._replace(fit=fit)
