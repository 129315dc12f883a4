"""Parameters that are assembled from the entries of another: matrices, curves and drifts."""

from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from jaxsysid._tools import replace
from jaxsysid.models.block import checked_size
from jaxsysid.models.parameters import Free, Parameter, as_parameter, require, values
from jaxsysid.models.static import MOST_FUNCTIONS, Spline


class _Structured(Parameter):
    entries: Parameter

    @property
    def units(self) -> Float[Array, " size"]:
        return self.entries.units

    @property
    def size(self) -> int:
        return self.entries.size

    @property
    def limits(self) -> tuple[ArrayLike, ArrayLike]:
        low, high = self.entries.limits
        return jnp.min(jnp.asarray(low)), jnp.max(jnp.asarray(high))

    @property
    def limited(self) -> bool:
        return self.entries.limited

    @property
    def has_prior(self) -> bool:
        return self.entries.has_prior

    @property
    def offsets(self) -> Float[Array, " size"]:
        return self.entries.offsets

    def moved(self, change: Float[Array, " size"]) -> Self:
        return replace(self, entries=self.entries.moved(change))


class Diagonal(_Structured):
    """A diagonal matrix, from a vector or a `Positive` or `Bounded` one."""

    def __init__(self, diagonal: Any) -> None:
        self.entries = as_parameter(diagonal)
        if len(shape := jax.eval_shape(values, self.entries).shape) != 1:
            raise ValueError(f"Diagonal takes a vector, not an array of shape {shape}.")

    @property
    def value(self) -> Array:
        return jnp.diag(self.entries.value)


class Symmetric(_Structured):
    """A symmetric matrix. With `diagonal=False` its diagonal is zero, as for mutual couplings."""

    order: int = eqx.field(static=True)
    diagonal: bool = eqx.field(static=True)

    def __init__(self, matrix: Any, diagonal: bool = True) -> None:
        whole = as_parameter(matrix)
        shape = whole.number.shape if isinstance(whole, Free) else ()
        if not (isinstance(whole, Free) and len(shape) == 2 and shape[0] == shape[1]):
            raise ValueError("Symmetric takes a square matrix, or a Positive or Bounded one.")
        require(lambda x: np.allclose(x, x.T, 1e-5, 0), whole.number, "It must be symmetric")
        self.order, self.diagonal = len(whole.number), bool(diagonal)
        self.entries = jax.tree.map(lambda leaf: leaf[self._upper], whole)

    @property
    def _upper(self) -> tuple[np.ndarray, np.ndarray]:
        return np.triu_indices(self.order, 0 if self.diagonal else 1)

    @property
    def value(self) -> Array:
        upper = jnp.zeros((self.order, self.order)).at[self._upper].set(self.entries.value)
        return upper + jnp.triu(upper, 1).T


class Curve(_Structured):
    """`points` evenly spaced values on a cubic B-spline of `n` coefficients, flat at the start.

    It suits a coefficient that varies along a discretised rod or cable.
    """

    points: int | None = eqx.field(static=True)

    def __init__(self, start: Any, n: int, points: int | None) -> None:
        n = checked_size(n, "n", 4, MOST_FUNCTIONS)
        self.entries = jax.tree.map(lambda leaf: leaf[None].repeat(n, 0), as_parameter(start))
        self.points = None if points is None else checked_size(points, "points", 1, 10**9)

    @property
    def units(self) -> Float[Array, " size"]:
        return jax.vmap(lambda entry: entry.units)(self.entries).ravel()

    @property
    def offsets(self) -> Float[Array, " size"]:
        return jax.vmap(lambda entry: entry.offsets)(self.entries).ravel()

    def moved(self, change: Float[Array, " size"]) -> Self:
        n = len(jax.tree.leaves(self.entries)[0])
        changes = change.reshape(n, self.size // n)
        return replace(self, entries=jax.vmap(lambda e, c: e.moved(c))(self.entries, changes))

    @property
    def value(self) -> Array:
        coefficients = jax.vmap(values)(self.entries)
        spline = Spline(len(coefficients))
        places = jnp.linspace(-1, 1, self.points or 1)
        return jnp.apply_along_axis(spline.evaluate, 0, coefficients, places)


class Varying(Curve):
    """A parameter that drifts: a cubic spline of `n` coefficients over the time of the record.

    The user's functions get its value at the present sample. Past the fitted record it holds.
    """

    def __init__(self, start: Any, n: int = 12) -> None:
        super().__init__(start, n, None)

    def spanning(self, samples: int) -> Self:
        return replace(self, points=samples)

    def at(self, value: Array, sample: Int[ArrayLike, ""]) -> Array:
        return value[jnp.minimum(sample, len(value) - 1)]
