"""Outputs that are counts."""

import abc
from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.special import gammaincc, gammaln, ndtri, xlogy
from jaxtyping import Array

from jaxsysid._tools import Scalar
from jaxsysid.band import Band
from jaxsysid.data import as_floats
from jaxsysid.models.block import Mask, Signal, Units
from jaxsysid.models.likelihood import Noise, Rescale
from jaxsysid.models.weighting import Weighting


class _Counts(Noise):
    """Independent counts, whose natural parameter is the model's signal."""

    def __init__(self) -> None:
        self.std = as_floats(1, "std")

    @abc.abstractmethod
    def link(self, mean: Scalar) -> Scalar: ...

    @abc.abstractmethod
    def cumulant(self, f: Signal) -> Signal:
        """Its derivatives are the mean and the variance."""

    def energy(self, y: Signal, f: Signal, weigh: Weighting) -> Signal:
        return weigh.each**2 * (self.cumulant(f) - y * f + self._least(y))

    def log_constant(self, y: Signal, unit: Scalar) -> Array:
        return self._least(y) - gammaln(y + 1)

    def linearised(self, y: Signal, f: Signal, weigh: Weighting) -> tuple[Signal, Rescale]:
        mean, variance = jax.jvp(self.mean, (f,), (jnp.ones_like(f),))
        size = jnp.sqrt(variance + 1e-9)
        return weigh.each * (y - mean) / size, lambda x: weigh.each * size * x

    def units(self, y: Signal, mask: Mask, centred: bool) -> Units:
        return Units(centred * self.link(jnp.mean(y, where=mask)), jnp.ones(()))

    def _least(self, y: Signal) -> Signal:
        return 0 * y

    def __str__(self) -> str:
        return type(self).__name__


class Poisson(_Counts):
    """Counts in each sample. The blocks give the logarithm of their mean."""

    def mean(self, f: Signal) -> Signal:
        return jnp.exp(jnp.minimum(f, 40))

    def link(self, mean: Scalar) -> Scalar:
        return jnp.log(mean)

    def cumulant(self, f: Signal) -> Signal:
        return jnp.exp(f)

    def impossible(self, y: Any) -> Any:
        return (y < 0) | (y % 1 > 0)

    def measured(self, band: Band, level: float) -> Band:
        lower, upper = (_poisson_quantile(band.value, (1 + s * level) / 2) for s in (-1, 1))
        wide = band.widened(jnp.minimum(lower - band.value, 0), jnp.maximum(upper - band.value, 0))
        return _holding(band.value, jnp.round(jnp.maximum(wide.lower, 0)), jnp.round(wide.upper))

    def _least(self, y: Signal) -> Signal:
        return xlogy(y, y) - y


class Bernoulli(_Counts):
    """Zeros and ones. The blocks give the log odds of a one."""

    def mean(self, f: Signal) -> Signal:
        return jax.nn.sigmoid(f)

    def link(self, mean: Scalar) -> Scalar:
        return jax.scipy.special.logit(mean)

    def cumulant(self, f: Signal) -> Signal:
        return jax.nn.softplus(f)

    def impossible(self, y: Any) -> Any:
        return (y < 0) | (y > 1) | (y % 1 > 0)

    def measured(self, band: Band, level: float) -> Band:
        lower, upper = (band.value > (1 + s * level) / 2 for s in (1, -1))
        return _holding(band.value, lower.astype(float), upper.astype(float))


def _holding(value: Array, lower: Array, upper: Array) -> Band:
    return Band(value, jnp.minimum(lower, value), jnp.maximum(upper, value))


def _poisson_quantile(mean: Signal, probability: float) -> Signal:
    """The normal approximation with its skew, then corrected by a count either way."""
    z = ndtri(probability)
    guess = jnp.round(mean + z * jnp.sqrt(mean) + (z**2 - 1) / 6)
    counts = jnp.maximum(guess - 2, 0) + jnp.arange(4)[:, None]
    return counts[0] + jnp.sum(gammaincc(counts + 1, mean) < probability, axis=0)
