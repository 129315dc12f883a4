"""What makes a set of errors small: their squares, a robust loss, or the paper's entropy."""

import abc
from typing import Any, ClassVar, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxsysid._tools import Scalar, precise, replace, rms
from jaxsysid.data import as_channels, as_number, as_rows
from jaxsysid.methods import density, robust
from jaxsysid.methods.robust import Channels, Column, Known, mean, positive, total


class Context(NamedTuple):
    """What a fit knows of its errors, besides their values."""

    floor: ArrayLike = 0.0  # smaller errors are rounding
    active: Known | None = None  # where the prediction moves, and so says most about the model
    unknowns: ArrayLike = 0.0  # how many errors the fit could set to zero
    repeats: ArrayLike = 0.0  # the share of measurements that equal the last, as if quantised

    def scales(self, deviations: Channels, known: Known) -> tuple[Column, Column]:
        """A robust scale, and how many times that of all the errors it had to be raised.

        On a record that mostly rests, the errors that matter would otherwise pass for outliers.
        """
        active = known if self.active is None else known & self.active
        masks = jnp.stack([known, jnp.where(total(active) >= 8, active, known)])
        spent = self.unknowns / positive(known.sum())
        whole, moving = jax.vmap(lambda on: robust.scale(deviations, on, self.floor, spent))(masks)
        raised = jnp.maximum(moving / whole / 1.4, 1)
        return whole * raised, raised


class Criterion(eqx.Module):
    """A cost of errors. It is first `adapted` to some, and then holds its scales while they change.

    Each row of `errors` is an output, and is zero where `weight` is.
    """

    mixing: Any  # the matrix that standardises errors, once adapted

    # Whether it is a convex function of each error alone. If not, it starts from a Huber fit.
    SIMPLE: ClassVar[bool] = True

    @precise
    def __call__(self, errors: Any) -> Scalar:
        """The value for errors of shape `(samples,)` or `(samples, outputs)`, less any NaN."""
        rows = as_rows(as_channels(errors, "errors"))
        weight = 1.0 - jnp.isnan(rows)
        rows = jnp.where(weight > 0, rows, 0)
        return self.adapted(jax.lax.stop_gradient(rows), weight, Context()).value(rows, weight)

    @abc.abstractmethod
    def adapted(self, errors: Channels, weight: Channels, context: Context) -> Self:
        """With its scales taken from these errors."""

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
        """Roughly that of a trusted error's cost: across a shift of them all, and along it."""
        return 1.0, 1.0

    def standardise(self, errors: Float[Array, "*k channels time"]) -> Array:
        return self.mixing @ errors if len(self.mixing) > 1 else self.mixing * errors

    def value(self, errors: Channels, weight: Channels) -> Scalar:
        """The mean cost of a sample, which the paper's learning law descends."""
        terms = self.terms(self.standardise(errors), weight)
        return jnp.sum(terms.sum(1) / positive(weight.sum(1)) - jnp.log(jnp.diag(self.mixing)))


class Squared(Criterion):
    """The mean squared error. The tuned solver weighs several outputs by their own errors."""

    def __init__(self) -> None:
        self.mixing = None

    def adapted(self, errors: Channels, weight: Channels, context: Context) -> Self:
        size = positive(jnp.maximum(rms(errors, weight > 0)[:, None], context.floor))
        return replace(self, mixing=jnp.eye(len(size)) / size)

    def terms(self, standard: Channels, weight: Channels) -> Channels:
        return weight * standard**2 / 2

    def value(self, errors: Channels, weight: Channels) -> Scalar:
        return mean(errors**2, weight).sum()


class Huber(Criterion):
    """Squared up to `threshold` robust standard deviations, and linear past it."""

    threshold: Scalar

    def __init__(self, threshold: ArrayLike = 1.345) -> None:
        self.mixing, self.threshold = None, as_number(threshold, "threshold")

    def adapted(self, errors: Channels, weight: Channels, context: Context) -> Self:
        return replace(self, mixing=jnp.eye(len(errors)) / context.scales(errors, weight > 0)[0])

    def terms(self, standard: Channels, weight: Channels) -> Channels:
        inner = jnp.clip(standard, -self.threshold, self.threshold)
        return weight * inner * (standard - inner / 2)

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

    def adapted(self, errors: Channels, weight: Channels, context: Context) -> Self:
        size = positive(jnp.maximum(rms(errors, weight > 0)[:, None], context.floor).max())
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
        size = 1 / self.mixing[0, 0]
        entropy = size**2 / (size**2 + jnp.mean(self.bandwidth**2))
        return size, 2 * size**2 + (0 if self.printed else entropy)

    def value(self, errors: Channels, weight: Channels) -> Scalar:
        entropy = density.quadratic_entropy(errors, weight.min(axis=0), self.bandwidth)
        return mean(errors**2, weight).sum() + (jnp.exp(-entropy) if self.printed else entropy)
