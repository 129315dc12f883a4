"""The paper's learning law, eq. 15, under the acceptance test of its Remark 2."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from jaxsysid._tools import Scalar, choose, import_late, is_traced
from jaxsysid.data import as_floats
from jaxsysid.methods.criterion import Criterion
from jaxsysid.methods.robust import Channels
from jaxsysid.methods.task import Vector

Law = Any  # a rate as an array, or a schedule or optax optimiser with its functions made static


class Walk(NamedTuple):
    change: Vector  # of the unknowns from their start, in their own units
    memory: Any  # the optimiser's state
    share: Scalar  # of its step that is taken
    accepted: Bool[Array, ""]


class Score(NamedTuple):
    criterion: Scalar
    errors: Channels


def as_law(optimiser: Any) -> Law:
    """In a form that passes through `jit`. A rate stays an array, so `vmap` can sweep it."""
    if callable(optimiser) or isinstance(optimiser, import_late("optax").GradientTransformation):
        return jax.tree.map(jax.tree_util.Partial, optimiser)
    rate = as_floats(optimiser, "optimiser")
    gains = rate.diagonal() if rate.ndim == 2 else rate
    if rate.ndim > 2 or not (is_traced(rate) or (np.isfinite(rate).all() and np.all(gains > 0))):
        raise ValueError(f"A rate must be a positive number, vector or matrix, not {optimiser}.")
    return rate


def begin(law: Law, size: int) -> Walk:
    change = jnp.zeros(size)
    memory = None if law is None else _optimiser(law, size).init(change)
    return Walk(change, memory, jnp.ones(()), jnp.array(True))


def step(
    law: Law,
    errors: Callable[[Vector], Channels],
    adapted: Callable[[Channels], Criterion],
    weight: Channels,
    walk: Walk,
    test: bool,
) -> tuple[Walk, Score, Score]:
    """Step down the gradient. If the criterion does not fall, stay, and halve the steps to come.

    Return the scores from before and after as well.
    """
    before, pull_back = jax.vjp(errors, walk.change)
    held = adapted(before)
    value, slope = jax.value_and_grad(held.value)(before, weight)
    (gradient,) = pull_back(slope)
    update, memory = _optimiser(law, len(gradient)).update(
        gradient,
        walk.memory,
        walk.change,
        value=value,
        grad=gradient,
        value_fn=lambda c: held.value(errors(c), weight),
    )
    trial = walk.change + walk.share * update
    after = errors(trial)
    reached = held.value(after, weight)
    accepted = jnp.isfinite(reached) & ((reached <= value) | (not test))
    share = jnp.where(accepted, jnp.minimum(1.2 * walk.share, 1), walk.share / 2)
    memory = choose(jnp.isfinite(gradient).all(), memory, walk.memory)
    start, end = Score(value, before), Score(reached, after)
    return (
        Walk(jnp.where(accepted, trial, walk.change), memory, share, accepted),
        start,
        choose(accepted, end, start),
    )


def _optimiser(law: Law, size: int) -> Any:
    optax = import_late("optax")
    if isinstance(law, tuple):
        return optax.with_extra_args_support(law)
    if callable(law):
        return optax.sgd(law)
    if law.shape != (size,) * law.ndim:
        raise ValueError(f"The rate has the shape {law.shape}, for {size} unknowns.")
    scale = jnp.matmul if law.ndim == 2 else jnp.multiply
    return optax.with_extra_args_support(optax.stateless(lambda slope, _: -scale(law, slope)))
