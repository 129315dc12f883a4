"""Derivatives of a fit. They come from the equations that it solves, and never from its loops."""

import functools
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxsysid._control import in_turns
from jaxsysid._linalg import invert
from jaxsysid._tools import epsilon, is_traced

T = TypeVar("T")
Vector = Float[Array, " n"]

COLUMNS = 32  # of a Jacobian at a time, which bounds the memory

SAMPLER = (
    "Draws cannot be differentiated, since a slice step accepts or rejects. Fit with MAP() or "
    "IterativeLearning(); or take posterior(estimate, data).mean(key), which holds the "
    "hyperparameters; or put jax.lax.stop_gradient on the arguments."
)
_CLOSURE = (
    "A fit cannot be differentiated with respect to a value that the model's functions close "
    "over. Put it in params, as Fixed(value)."
)


def refused(tree: T, reason: str) -> T:
    """`tree`, but differentiating through it raises an error."""
    return _refused(tree, reason) if is_traced(tree) else tree


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _refused(tree: T, reason: str) -> T:
    return tree


@_refused.defjvp
def _refuse(reason: str, primals: tuple, tangents: tuple) -> NoReturn:
    raise TypeError(reason)


def solved(solve: Callable[..., T], *given: Any) -> T:
    """The result of a solver that is kept out of differentiation."""
    return refused(solve(*jax.lax.stop_gradient(given)), _CLOSURE)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def retraced(retrace: Callable[..., T], solution: T, *given: Any) -> T:
    """A `solved` result, with the derivative of `retrace(solution, *given)`.

    That must give the solution again, by way of `root`. It is traced only under differentiation.
    """
    return solution


@retraced.defjvp
def _retraced(retrace: Callable[..., T], primals: tuple, tangents: tuple) -> tuple[T, T]:
    change = jax.jvp(functools.partial(retrace, primals[0]), primals[1:], tangents[1:])[1]
    return retraced(retrace, *primals), change


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def root(residual: Callable[..., Vector], x: Vector, *given: Any) -> Vector:
    """`x`, a known root of `residual(x, *given)`, which moves with `given` so as to stay one.

    The residual's Jacobian must have a diagonal of about one or less.
    """
    return x


@root.defjvp
def _root(
    residual: Callable[..., Vector], primals: tuple, tangents: tuple
) -> tuple[Vector, Vector]:
    x, given = root(residual, *primals), primals[1:]
    identity = jnp.eye(len(x))

    def column(axis: Vector) -> Vector:
        return jax.jvp(lambda x: residual(x, *given), (x,), (axis,))[1]

    jacobian = in_turns(column, identity, COLUMNS).T
    push = jax.jvp(functools.partial(residual, x), given, tangents[1:])[1]
    # The padding leaves an unknown with no effect where it is.
    return x, -invert(jacobian + 4 * epsilon() * identity) @ push
