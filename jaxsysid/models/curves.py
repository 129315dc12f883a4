"""Splines under other assumptions: a Gaussian process, and a curve that never turns back."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxsysid._linalg import invert_lower, padded_cholesky
from jaxsysid._tools import Scalar, precise, replace
from jaxsysid.data import as_floats
from jaxsysid.models.block import Block, Signal
from jaxsysid.models.priors import Prior, Rows
from jaxsysid.models.static import Spline

STRICT = 1e-4  # the least slope, relative to their mean
FLATTEST = 0.02  # of a start's slopes, relative to their mean


class _Matern(Prior):
    """A line, plus a Matérn process of order 5/2. It learns their sizes, and the length scale."""

    def __init__(self) -> None:
        self.hyper = as_floats([0.5, 0.0, -0.7], "hyper")

    @property
    def restraint(self) -> np.ndarray:
        return np.array([0.1, 0.1, 0.3])

    def with_scale(self, scale: Any) -> Self:
        return replace(self, hyper=jnp.zeros(3).at[:2].set(jnp.log(scale)))

    def whiten(self, coefficients: Rows) -> Rows:
        x = np.linspace(-1, 1, coefficients.shape[-1])
        line, size, length = jnp.exp(self.hyper)
        r = 5**0.5 * np.abs(x[:, None] - x) / length
        covariance = line**2 * (1 + np.outer(x, x)) + size**2 * (1 + r + r**2 / 3) * jnp.exp(-r)
        return coefficients @ invert_lower(padded_cholesky(covariance, 4)).T


class GaussianProcess(Spline):
    """A Matérn process about a line, held at `n` knots. With `n` open, `fit` chooses."""

    def __init__(self, n: int | None = None) -> None:
        super().__init__(n)
        self.prior = _Matern()


class _Slopes(Prior):
    """A vague level and first slope. The root of the slope then wanders, by a learned amount."""

    def __init__(self) -> None:
        self.hyper = as_floats([0.5], "hyper")

    @property
    def restraint(self) -> np.ndarray:
        return np.array([0.3])

    def whiten(self, coefficients: Rows) -> Rows:
        steps = jnp.diff(coefficients[..., 1:]) * coefficients.shape[-1] ** 0.5
        return jnp.concatenate([coefficients[..., :2] / 3, steps * jnp.exp(-self.hyper[0])], -1)


class Monotone(Spline):
    """A cubic spline that strictly rises, or strictly falls, and so has an `inverse`.

    Its coefficients are a level, and the square root of each slope.
    """

    direction: Scalar

    LINEAR: ClassVar = False

    def __init__(self, n: int | None = None) -> None:
        super().__init__(n)
        self.prior, self.direction = _Slopes(), as_floats(1, "direction")

    def identity(self, size: int) -> np.ndarray:
        return np.arange(size) > 0

    def evaluate(self, coefficients: Float[Array, " size"], x: Signal) -> Signal:
        slopes = coefficients[1:] ** 2
        rises = jnp.pad(jnp.cumsum(slopes + STRICT * slopes.mean()), (1, 0)) * 2 / (self.size - 3)
        middle = (rises[self.size // 2] + rises[(self.size - 1) // 2]) / 2
        return super().evaluate(coefficients[0] + self.direction * (rises - middle), x)

    @precise
    def inverse(self, y: Any) -> Array:
        """The input that gives the output `y`. It can be differentiated."""
        y, grid = jnp.asarray(as_floats(y, "y")), jnp.linspace(-1, 1, 32 * self.size)
        target = self.output_units.standardise(y).ravel()
        table = self.direction * self.evaluate(self.coefficients, grid)
        x = jax.lax.stop_gradient(jnp.interp(self.direction * target, table, grid))
        for _ in range(3):  # past the knots it is a line, which one of Newton's steps solves
            value, slope = jax.jvp(
                lambda x: self.evaluate(self.coefficients, x), (x,), (0 * x + 1,)
            )
            x += jnp.where(slope == 0, 0, (target - value) / jnp.where(slope == 0, 1, slope))
        return self.input_units.restore(x).reshape(y.shape)

    @property
    def growth(self) -> Float[Array, " size"]:
        return (jnp.asarray(self.coefficients) / 2).at[0].set(self.coefficients[0])

    def scaled(self, gain: Scalar) -> Self:
        level, slopes = self.coefficients[:1], self.coefficients[1:]
        return self.with_coefficients(jnp.append(gain * level, slopes * jnp.sqrt(gain)))

    def traced(self, curve: Callable[[Signal], Signal]) -> Self:
        values = curve(jnp.asarray(Spline.identity(self, self.size), float))
        slopes = jnp.diff(values) * (self.size - 3) / 2
        direction = jnp.where(slopes[self.size // 6 : -self.size // 6].sum() < 0, -1.0, 1.0)
        slopes = jnp.maximum(direction * slopes, FLATTEST * jnp.abs(slopes).mean() + 1e-6)
        coefficients = jnp.append(curve(jnp.zeros(1)), jnp.sqrt(slopes))
        return replace(self, coefficients=coefficients, direction=direction.astype(float))

    def stand_in(self) -> Block:
        return Spline(self.size)

    def imitating(self, fitted: Block) -> Self:
        return self.in_units_of(fitted).resembling(fitted)
