"""The tuned solver of a criterion: Levenberg-Marquardt, with the criterion adapting as it goes.

Least-squares solvers cannot take an entropy, which is no sum of squares, and general minimisers
cannot use the Gauss-Newton matrix. So the loop is written out, with one simulation in its body.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxsysid._linalg import gram, padded_cholesky, solve_factored
from jaxsysid._tools import Scalar, blank, choose, epsilon, safe_sqrt
from jaxsysid.methods.criterion import Criterion
from jaxsysid.methods.derivatives import root
from jaxsysid.methods.robust import Channels, Column, Known, mean, positive
from jaxsysid.methods.task import Pull, Rows, Task, Vector

SETTLED = 3.0  # nats: a gain that leaves the errors as they were


class Descent(NamedTuple):
    change: Vector
    predicted: Channels
    criterion: Criterion  # adapted
    gain: Scalar  # in nats
    steps: Int[Array, ""]
    unfinished: Bool[Array, ""]  # it ran out of steps while still gaining
    blocked: Bool[Array, ""]  # a better point was refused, since its derivatives were not finite

    def swing(self, known: Known) -> Column:
        """The variance of each prediction, over that of its errors."""
        predicted = self.criterion.standardise(jnp.where(known, self.predicted, 0))
        return mean((predicted - mean(predicted, known)) ** 2, known)


class _Local(NamedTuple):
    """The quadratic model of the cost about a point."""

    change: Vector
    predicted: Channels
    criterion: Criterion
    terms: Channels  # compared one by one, since a sum would round their differences away
    prior: Scalar
    gradient: Vector
    hessian: Float[Array, "size size"]


class _State(NamedTuple):
    here: _Local
    damping: Scalar
    metric: Vector  # the greatest curvatures so far, so that a fading unknown does not fly off
    step: Vector
    promise: Scalar  # the gain that the model predicts for that step
    hope: Scalar  # the most that going on may gain
    gain: Scalar
    steps: Int[Array, ""]
    blocked: Bool[Array, ""]


def descend(
    task: Task,
    criterion: Criterion,
    start: Vector,
    weight: Channels,
    pull: Pull,
    tolerance: ArrayLike,
    steps: ArrayLike,
    once: bool = False,
) -> Descent:
    """Step until under `tolerance` is left to gain, or just `once` with success.

    Only a simple criterion adapts meanwhile.
    """

    local = functools.partial(_local, task, criterion, weight, pull)

    def attempt(state: _State) -> _State:
        here, trial, first = state.here, local(state.here.change + state.step), state.steps < 0
        terms = trial.terms
        if criterion.SIMPLE:
            errors = here.criterion.standardise(task.errors(trial.predicted, weight))
            terms = here.criterion.terms(errors, weight)
        fall = jnp.sum(here.terms - terms) + here.prior - trial.prior
        # Comparisons with NaN are false, so a simulation that diverges is rejected.
        better = first | (fall > 0)
        smooth = jnp.isfinite(trial.hessian).all()
        accepted = first | (better & smooth)
        ratio = jnp.where(first, 0.5, fall / state.promise)
        eased = state.damping * jnp.where(ratio > 0.75, 0.1, jnp.where(ratio > 0.25, 1, 3))
        # After a failure, damp by the curvature along the step, which about halves it.
        along = state.step @ here.hessian @ state.step / positive(state.metric @ state.step**2)
        damping = jnp.where(accepted, eased, 3 * state.damping + along + 10 * epsilon())
        here = choose(accepted, trial, here)
        # The scale of the errors may have changed, and all the curvatures with it.
        rescale = (here.criterion.mixing.max() / positive(state.here.criterion.mixing.max())) ** 2
        sizes = jnp.diag(here.hessian)
        metric = jnp.fmax(0.8 * rescale * state.metric, sizes)
        dampings = jnp.stack([damping * metric / positive(sizes), 0 * metric])
        step, whole = jax.vmap(lambda damping: _step(here, damping))(dampings)
        promise = -here.gradient @ step - step @ here.hessian @ step / 2
        return _State(
            here=here,
            damping=damping,
            metric=metric,
            step=step,
            promise=promise,
            hope=jnp.where(accepted, -here.gradient @ whole / 2, promise),
            gain=state.gain + jnp.where(accepted & ~first, fall, 0),
            steps=state.steps + 1,
            blocked=state.blocked | (better & ~smooth),
        )

    zero, here = jnp.zeros(()), blank(local, start)._replace(change=start)
    state = _State(
        here, zero + 1e-3, 0 * start, 0 * start, zero, zero + jnp.inf, zero, jnp.int32(-1), zero > 0
    )
    state = jax.lax.while_loop(
        lambda s: (s.hope > tolerance) & (s.steps < steps) & ~(once & (s.gain > 0)), attempt, state
    )
    unfinished = (state.hope > tolerance) & (state.promise > 0.1)
    settled = -state.here.gradient @ _step(state.here, zero) / 2 < SETTLED
    return Descent(*state.here[:3], state.gain, state.steps, unfinished, state.blocked & ~settled)


def minimum(task: Task, criterion: Criterion, change: Vector) -> Vector:
    """A known minimum, which follows the task and the criterion under differentiation."""
    return root(_slope, change, task, criterion)


def _slope(change: Vector, task: Task, criterion: Criterion) -> Vector:
    local = _local(task, criterion, task.observed.astype(float), task.pull, change)
    return local.gradient / jax.lax.stop_gradient(positive(jnp.diag(local.hessian)))


def _local(
    task: Task, criterion: Criterion, weight: Channels, pull: Pull, change: Vector
) -> _Local:
    predicted, rows = task.linearise(change)
    own = task.adapted(criterion, predicted, weight) if criterion.SIMPLE else criterion
    errors, rows = standardised(task, own, predicted, rows, weight)
    terms, pull_back = jax.vjp(lambda v: own.terms(v, weight), errors)
    (slope,), trust = pull_back(jnp.ones_like(terms)), weight * own.trust(errors)
    away = change - pull.mean
    gradient = pull.precision * away - jnp.sum(rows * slope, axis=(1, 2))
    bent = (
        scaled(rows, trust, *own.curvature(slope, trust))
        if not own.SIMPLE
        else rows * safe_sqrt(trust)
    )
    # The curvature of a limit's map, which also keeps such a step to a factor of about 7.
    diagonal = pull.precision + task.limited * jnp.abs(gradient) / 2
    hessian = gram(bent.reshape(len(change), -1)) + jnp.diag(diagonal)
    return _Local(change, predicted, own, terms, pull.precision @ away**2 / 2, gradient, hessian)


def standardised(
    task: Task, criterion: Criterion, predicted: Channels, rows: Rows, weight: Channels
) -> tuple[Channels, Rows]:
    errors, rows = task.errors(predicted, weight), jnp.where(weight > 0, rows, 0)
    return criterion.standardise(errors), criterion.standardise(rows)


def scaled(rows: Rows, trust: Channels, across: ArrayLike, along: ArrayLike) -> Rows:
    """Rows whose products pass through a matrix that treats all trusted errors alike.

    Such a matrix has just two values: one along a shift of all the errors, and one across it.
    """
    level = mean(rows, trust)
    return safe_sqrt(trust) * (jnp.sqrt(across) * (rows - level) + jnp.sqrt(along) * level)


def _step(local: _Local, damping: Array) -> Vector:
    """Marquardt's scaling makes it the same in any units. An unknown with no effect stays put."""
    size = jnp.sqrt(positive(jnp.diag(local.hessian)))
    diagonal = jnp.eye(len(size), dtype=bool)
    matrix = jnp.where(diagonal, 1 + damping, local.hessian / size / size[:, None])
    return -solve_factored(padded_cholesky(matrix, 4), local.gradient / size) / size
