"""Models of the measurement noise."""

import equinox as eqx
import jax.numpy as jnp
from jax.scipy.special import ndtri
from jaxtyping import Array, ArrayLike, Float

from jaxsysid._tools import Scalar
from jaxsysid.data import as_floats

__all__ = ["Gaussian"]


class Gaussian(eqx.Module):
    """White Gaussian noise, with its standard deviation in the output's units."""

    std: Scalar

    def __init__(self, std: ArrayLike = 1.0) -> None:
        self.std = as_floats(std, "std")

    def energy(self, error: Float[Array, " time"]) -> Float[Array, " time"]:
        """Minus each error's log density, up to a constant.

        The terms average zero, so their sum keeps its precision on long records in float32.
        """
        return ((error / self.std) ** 2 - 1) / 2

    def quantile(self, probability: ArrayLike) -> Scalar:
        return self.std * ndtri(jnp.asarray(probability))
