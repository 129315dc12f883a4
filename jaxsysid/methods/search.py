"""The line search that every Newton-like step goes through."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxsysid._tools import Scalar

Point = Float[Array, " n"]


def backtrack(
    cost: Callable[[Point], Scalar], x: Point, step: Point, bend: Point | float = 0.0
) -> tuple[Point, Scalar]:
    """Shorten `step` until the cost falls. Return the new point and the fall, or `x` and zero.

    The path is the parabola that ends at `x + step + bend`.
    """
    here = cost(x)

    def shorten(state: tuple[Scalar, Scalar]) -> tuple[Scalar, Scalar]:
        length = state[0] / 3
        return length, here - cost(x + length * (step + length * bend))

    # Comparisons with NaN are false, so a step that overflows is shortened too.
    length, fall = jax.lax.while_loop(
        lambda state: ~(state[1] > 0) & (state[0] > 0.005), shorten, (jnp.array(3.0), 0 * here)
    )
    return jnp.where(fall > 0, x + length * (step + length * bend), x), jnp.where(fall > 0, fall, 0)
