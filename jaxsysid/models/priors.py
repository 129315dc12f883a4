"""Zero-mean Gaussian priors on a block's coefficients."""

import abc
from typing import Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxsysid._linalg import invert_lower
from jaxsysid._tools import replace, traced_once
from jaxsysid.data import as_floats

Rows = Float[Array, "*batch n"]


class Prior(eqx.Module):
    """A prior with hyperparameters, which the methods learn by differentiating `whiten`."""

    hyper: Float[Array, " k"]  # unconstrained, so that any step is valid; log scale first

    @abc.abstractmethod
    def whiten(self, coefficients: Rows) -> Rows:
        """The lower-triangular linear map that makes the coefficients standard normal."""

    @property
    def restraint(self) -> np.ndarray:
        """The precision of a zero-mean Gaussian prior on each hyperparameter. Zero is flat."""
        return np.zeros(self.hyper.shape[-1])

    def whitener(self, n: int) -> Float[Array, "n n"]:
        return self.whiten(jnp.eye(n)).T

    def colourer(self, n: int) -> Float[Array, "n n"]:
        """The covariance's lower Cholesky factor."""
        return invert_lower(self.whitener(n))

    def covariance(self, n: int) -> Float[Array, "n n"]:
        return self.colourer(n) @ self.colourer(n).T

    def with_scale(self, scale: ArrayLike) -> Self:
        """This prior, for coefficients of about that size."""
        return replace(self, hyper=jnp.asarray(self.hyper).at[0].set(jnp.log(scale)))

    def matched(self, coefficients: Float[Array, " n"]) -> Self:
        """This prior, with hyperparameters that roughly suit a guess at the coefficients."""
        return self


class Ridge(Prior):
    """Independent coefficients of a learned size, each in its own unit."""

    units: Float[Array, " n"]

    def __init__(self, n: int) -> None:
        self.hyper = as_floats(np.zeros(1), "hyper")
        self.units = as_floats(np.ones(n), "units")

    def whiten(self, coefficients: Rows) -> Rows:
        return coefficients / (jnp.exp(self.hyper[0]) * self.units)


class Smooth(Prior):
    """A line that bends. It learns how much it bends, how long the bends persist, and where.

    Persistent bends carry a parabola on past the data. Local ones let a saturation have sharp
    corners between parts that stay straight.
    """

    REGIONS = 9

    def __init__(self) -> None:
        self.hyper = as_floats([1.0, 1.0, 0.0] + [0.0] * self.REGIONS, "hyper")

    @property
    def restraint(self) -> np.ndarray:
        return np.array([0.1, 0.1, 0.1] + [1.0] * self.REGIONS)

    def with_scale(self, scale: ArrayLike) -> Self:
        return replace(self, hyper=jnp.zeros_like(self.hyper).at[:2].set(jnp.log(scale)))

    @traced_once
    def whiten(self, coefficients: Rows) -> Rows:
        n = coefficients.shape[-1]
        centres = np.arange(self.REGIONS)
        places = np.linspace(-1, self.REGIONS, n - 2).clip(0, centres[-1])
        local = 1.5 * np.exp(-((places[:, None] - centres) ** 2)) @ self.hyper[3:]
        # The powers of n keep the prior on the curve about the same for any number of knots.
        bends = innovations(jnp.diff(coefficients, 2), self.hyper[2], 0.0)
        bends *= n**1.5 / 4 * jnp.exp(-self.hyper[1] - local)
        line = jnp.diff(coefficients[..., :2], prepend=0) * np.array([1, n / 4])
        return jnp.concatenate([line * jnp.exp(-self.hyper[0]), bends], axis=-1)


def innovations(x: Rows, first: ArrayLike, second: ArrayLike) -> Rows:
    """Whiten a unit-variance AR(2) process, given the arctanh of its partial correlations."""
    k = np.arange(x.shape[-1])
    p1, p2 = jnp.tanh(first), jnp.tanh(second)
    gain = jnp.where(k > 0, jnp.cosh(first), 1) * jnp.where(k > 1, jnp.cosh(second), 1)
    earlier = jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(2, 0)])
    predicted = jnp.where(k > 1, p1 * (1 - p2), p1) * earlier[..., 1:-1] + p2 * earlier[..., :-2]
    return gain * (x - predicted)
