"""What makes a set of errors small: their squares, a robust loss, or their entropy."""

import abc
from collections.abc import Callable
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxsysid._tools import Scalar, invert_lower, is_traced, padded_cholesky, precise, replace, rms
from jaxsysid.data import as_channels, as_floats, as_rows
from jaxsysid.methods import density, robust
from jaxsysid.methods.robust import Channels, Column, mean, positive, total

__all__ = ["Criterion", "Entropy", "Huber", "Renyi", "Squared"]


class Criterion(eqx.Module):
    """A cost of errors. It is first `adapted` to some, and then holds its scales while they change.

    Each row of `errors` is an output, and is zero where `weight` is.
    """

    mixing: Float[Array, "channels channels"] | None  # from errors to standardised ones

    # Whether it is a convex function of each error alone. If not, it starts from a Huber fit.
    SIMPLE: ClassVar[bool] = True

    @precise
    def __call__(self, errors: Any) -> Scalar:
        """The value for errors of shape `(samples,)` or `(samples, outputs)`, less any NaN."""
        rows = as_rows(as_channels(errors, "errors"))
        weight = 1.0 - jnp.isnan(rows)
        rows = jnp.where(weight > 0, rows, 0)
        return self.adapted(jax.lax.stop_gradient(rows), weight, 0.0).value(rows, weight)

    @abc.abstractmethod
    def adapted(self, errors: Channels, weight: Channels, floor: ArrayLike) -> Self:
        """With its scales taken from these errors. Those below `floor` are rounding."""

    @abc.abstractmethod
    def terms(self, standard: Channels, weight: Channels) -> Channels:
        """Each standardised error's weighted cost, roughly in nats."""

    def trust(self, standard: Channels) -> Channels:
        """How far each sample still pulls on the fit, from 1 down to 0 for a gross error."""
        return jnp.ones_like(standard)

    def anchor(self, standard: Channels) -> Channels:
        """Each error's pull towards zero. A shift of all the errors is resisted by these alone."""
        return standard * self.trust(standard)

    def curvature(self, slope: Channels, trust: Channels) -> tuple[ArrayLike, ArrayLike]:
        """Roughly that of a trusted error's cost: across a shift of all the errors, and along it."""
        return 1.0, 1.0

    def standardise(self, errors: Float[Array, "*k channels time"]) -> Array:
        assert self.mixing is not None
        return self.mixing @ errors if len(self.mixing) > 1 else self.mixing * errors

    def value(self, errors: Channels, weight: Channels) -> Scalar:
        """The mean cost of a sample, which the paper's learning law descends."""
        assert self.mixing is not None
        terms = self.terms(self.standardise(errors), weight)
        return jnp.sum(terms.sum(1) / positive(weight.sum(1)) - jnp.log(jnp.diag(self.mixing)))


class Squared(Criterion):
    """The mean squared error. The tuned solver weighs several outputs by their own errors."""

    def __init__(self) -> None:
        self.mixing = None

    def adapted(self, errors: Channels, weight: Channels, floor: ArrayLike) -> Self:
        size = positive(jnp.maximum(rms(errors, weight > 0)[:, None], floor))
        return replace(self, mixing=jnp.eye(len(size)) / size)

    def terms(self, standard: Channels, weight: Channels) -> Channels:
        return weight * standard**2 / 2

    def value(self, errors: Channels, weight: Channels) -> Scalar:
        return mean(errors**2, weight).sum()


class Huber(Criterion):
    """Squared up to `threshold` robust standard deviations, and linear past it."""

    threshold: Scalar

    def __init__(self, threshold: ArrayLike = 1.345) -> None:
        self.mixing, self.threshold = None, as_floats(threshold, "threshold")
        if self.threshold.ndim or not (is_traced(self) or 0 < self.threshold < np.inf):
            raise ValueError(f"threshold must be one positive number, not {threshold}.")

    def adapted(self, errors: Channels, weight: Channels, floor: ArrayLike) -> Self:
        return replace(self, mixing=jnp.eye(len(errors)) / robust.scale(errors, weight > 0, floor))

    def terms(self, standard: Channels, weight: Channels) -> Channels:
        return weight * _huber(standard, self.threshold)

    def trust(self, standard: Channels) -> Channels:
        return self.threshold / jnp.maximum(jnp.abs(standard), self.threshold)


class Renyi(Criterion):
    """The paper's criterion: the mean squared error, plus Rényi's entropy of the errors.

    `bandwidth` is in the output's units, so the result depends on them. Several outputs have one
    joint entropy, which takes O(N²) time.
    """

    bandwidth: Array
    printed: bool = eqx.field(static=True)

    SIMPLE: ClassVar = False

    def __init__(self, bandwidth: ArrayLike = 1.0, *, printed: bool = False) -> None:
        self.mixing, self.printed = None, printed
        self.bandwidth = density.checked_bandwidth(bandwidth)

    @classmethod
    def as_printed(cls, bandwidth: ArrayLike = 1.0) -> "Renyi":
        """Eq. 12, which adds the information potential, and so rewards a high entropy."""
        return cls(bandwidth, printed=True)

    def adapted(self, errors: Channels, weight: Channels, floor: ArrayLike) -> Self:
        size = positive(jnp.maximum(rms(errors, weight > 0)[:, None], floor).max())
        return replace(self, mixing=jnp.eye(len(errors)) / size)

    def terms(self, standard: Channels, weight: Channels) -> Channels:
        size, nat = self._units
        return weight * self.value(size * standard, weight) / nat / len(standard)

    def anchor(self, standard: Channels) -> Channels:
        size, nat = self._units
        return 2 * size**2 / nat * standard

    def curvature(self, slope: Channels, trust: Channels) -> tuple[ArrayLike, ArrayLike]:
        return jnp.maximum(mean(slope**2, trust), 1), self.anchor(jnp.ones(()))

    @property
    def _units(self) -> tuple[Scalar, Scalar]:
        """The errors' size, and the change of the value that is one nat if they are Gaussian."""
        assert self.mixing is not None
        size = 1 / self.mixing[0, 0]
        entropy = size**2 / (size**2 + jnp.mean(self.bandwidth**2))
        return size, 2 * size**2 + (0 if self.printed else entropy)

    def value(self, errors: Channels, weight: Channels) -> Scalar:
        entropy = density.quadratic_entropy(errors, weight.min(axis=0), self.bandwidth)
        return mean(errors**2, weight).sum() + (jnp.exp(-entropy) if self.printed else entropy)


class Entropy(Criterion):
    """The Shannon entropy of the errors, under a density learned from them. This is the default.

    It comes close to maximum likelihood without being told the noise, in any units and O(N) time.
    """

    kept: Channels | None  # the weight of each error in the mean, which is 0 for a gross one
    centre: Column | None  # the median, less that mean
    variance: Column | None
    bandwidth: Column | None

    SIMPLE: ClassVar = False
    KNEE: ClassVar = 3.0  # standard deviations, past which errors are compressed
    GROSS: ClassVar = 30.0
    BANDWIDTHS: ClassVar = (0.03, 0.06, 0.12, 0.24, 0.48, 0.96)

    def __init__(self) -> None:
        self.mixing = self.kept = self.centre = self.variance = self.bandwidth = None

    def adapted(self, errors: Channels, weight: Channels, floor: ArrayLike) -> Self:
        known = weight > 0
        mixing = _decorrelation(errors, known, floor)
        errors, floor = mixing @ errors, jnp.diag(mixing)[:, None] * floor
        median = robust.quantile(errors, known, 0.5)
        scale = robust.scale(errors - median, known, floor)
        v = (errors - median) / scale
        kept = weight * (jnp.abs(v) < self.GROSS)
        level = mean(v, kept)
        variance = jnp.maximum(mean((v - level) ** 2, kept), 0.25)
        widths = jnp.asarray(self.BANDWIDTHS)
        surprise = self._surprise(v, weight)
        costs = jax.lax.map(lambda width: total(surprise(width)), widths)
        # The width that suits the density is too rough for its slope, which is what steers a fit.
        bandwidth = 2 * widths[0] * 2 ** _lowest(costs)
        fields = {"kept": kept, "centre": -level, "variance": variance, "bandwidth": bandwidth}
        return replace(self, mixing=mixing / scale, **fields)

    def terms(self, standard: Channels, weight: Channels) -> Channels:
        level = mean(standard, weight * (self.kept > 0))
        surprise = self._surprise(standard - level - self.centre, weight)(self.bandwidth)
        # Entropy is blind to a shift, so the mean is tied to zero.
        return surprise + weight * level**2 / (2 * self.variance)

    def trust(self, standard: Channels) -> Channels:
        return 1 / (1 + (standard / (2 * self.KNEE)) ** 4)

    def anchor(self, standard: Channels) -> Channels:
        return jnp.where(self.kept > 0, standard / self.variance, 0)

    def curvature(self, slope: Channels, trust: Channels) -> tuple[ArrayLike, ArrayLike]:
        return jnp.maximum(mean(slope**2, trust), 0.3), 1 / self.variance  # Fisher's information

    def _surprise(self, v: Channels, weight: Channels) -> Callable[[Array], Channels]:
        """For a bandwidth, minus the log density of each error as estimated from all the others."""
        v = jnp.clip(v / self.KNEE, -1e4, 1e4)
        z, stretch = self.KNEE * jnp.arcsinh(v), jnp.sqrt(1 + v**2)
        alone = 1 / (np.pi * (1 + (self.KNEE * v) ** 2))  # one more sample, spread as Cauchy's law
        bins = 512 * min(1 + v.shape[1] // 4000, 4)

        def surprise(bandwidth: Array) -> Channels:
            near = jax.vmap(density.neighbours, (0, 0, None))(z / bandwidth, weight, bins)
            kernel = jnp.maximum(near, 0) / (np.sqrt(2 * np.pi) * bandwidth * stretch)
            return -weight * jnp.log((kernel + alone) / positive(total(weight)))

        return surprise


def _lowest(costs: Float[Array, "grid *shape"]) -> Float[Array, "*shape"]:
    """The position of the minimum along the first axis, refined by a parabola."""
    middle = jnp.clip(jnp.argmin(costs, axis=0), 1, len(costs) - 2)
    a, b, c = (jnp.take_along_axis(costs, middle[None] + k, axis=0)[0] for k in (-1, 0, 1))
    return middle + jnp.clip((a - c) / (2 * jnp.maximum(a - 2 * b + c, 1e-6)), -1, 1)


def _huber(v: Channels, threshold: ArrayLike) -> Channels:
    inner = jnp.where(jnp.abs(v) < threshold, v, threshold * jnp.sign(v))
    return inner * (v - inner / 2)


def _decorrelation(errors: Channels, known: Array, floor: ArrayLike) -> Array:
    """Takes from each output's error what the earlier ones predict of it.

    By the chain rule, the entropies of what remains add up to the joint entropy.
    """
    if len(errors) == 1:
        return jnp.ones((1, 1))
    scale = robust.scale(errors, known, floor)
    clipped = jnp.clip(errors / scale, -2.5, 2.5)
    clipped = (clipped - mean(clipped, known)) * known
    clipped /= positive(jnp.linalg.norm(clipped, axis=1, keepdims=True))
    identity = jnp.eye(len(errors))
    shared = clipped @ clipped.T * (1 - identity)
    # Shrinking by what chance would give keeps independent sensors from spoiling each other.
    chance = 3 * len(errors) * (len(errors) - 1) / positive(known.sum() / len(errors))
    shrunk = jnp.clip(1 - chance / positive(jnp.sum(shared**2)), 0, 0.999) * shared
    return invert_lower(padded_cholesky(identity + shrunk)) / scale.T
