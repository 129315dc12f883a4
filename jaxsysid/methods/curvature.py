"""The inverse of a Gauss-Newton matrix, and which unknowns it leaves undetermined."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxsysid._linalg import cholesky, gram, invert_lower
from jaxsysid._tools import epsilon
from jaxsysid.methods.task import Task

Matrix = Float[Array, "size size"]


def inverse_root(
    rows: Float[Array, "size samples"], task: Task
) -> tuple[Matrix, Matrix, Bool[Array, " size"]]:
    """Axes in which the curvature is the identity, the prior's part of it, and what is determined.

    A second factorisation, in the axes of the first, resolves twice as many digits.
    """
    precision, blur = task.pull.precision, epsilon() ** (1.0 if task.differences else 1.2)
    squares = jnp.sum(rows**2, axis=1) + precision
    ridge = jnp.where(squares > 0, blur * squares, epsilon())
    axes = jnp.diag(1 / jnp.sqrt(squares + ridge))

    def refine(_: int, axes: Matrix) -> Matrix:
        curvature = gram(axes @ rows) + axes * (precision + ridge) @ axes.T
        return invert_lower(cholesky(curvature)) @ axes

    axes = jax.lax.fori_loop(0, 2, refine, axes)
    # Only along a direction that the data do not see does the ridge set the variance.
    directions = axes / jnp.linalg.norm(axes, axis=0)
    determined = ridge @ (axes.T @ directions) ** 2 < 0.5
    return axes, axes * (precision + ridge) @ axes.T, determined
