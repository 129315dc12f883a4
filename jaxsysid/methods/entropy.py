"""The default criterion: the entropy of the errors, under a density that is learned from them."""

from collections.abc import Callable
from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxsysid._linalg import invert_lower, padded_cholesky
from jaxsysid._tools import replace
from jaxsysid.methods import density, robust
from jaxsysid.methods.criterion import Context, Criterion
from jaxsysid.methods.robust import Channels, Column, Known, mean, positive, total

# In robust standard deviations of the errors.
KNEE = 3.0  # past this, errors are compressed
GROSS = 30.0  # past this, they are always left out of the mean
BANDWIDTHS = (0.03, 0.06, 0.12, 0.24, 0.48, 0.96)


class _Shape(NamedTuple):
    """What was learned of each output's standardised errors."""

    kept: Known  # those that count in the mean
    centre: Column  # their median, less that mean
    variance: Column
    bandwidth: Column
    mismatch: Column  # from 0 for independent errors to 1 for a model that is not exact
    width: Column  # up to which errors of such a model count as their squares


class Entropy(Criterion):
    """Close to maximum likelihood without being told the noise, in any units and O(N) time.

    Errors that follow each other are no sample of a noise: they are what the model cannot express.
    As their correlation rises, it turns into a squared error that only gross errors escape.
    """

    shape: _Shape

    SIMPLE: ClassVar = False

    def __init__(self) -> None:
        self.mixing = self.shape = None  # type: ignore[assignment]

    def adapted(self, errors: Channels, weight: Channels, context: Context) -> Self:
        known = weight > 0
        mixing = _decorrelation(errors, known, context.floor)
        errors, floor = mixing @ errors, jnp.diag(mixing)[:, None] * context.floor
        median = robust.quantile(errors, known, 0.5)
        scale, raised = context._replace(floor=floor).scales(errors - median, known)
        median = robust.smoothed(errors, known, 0.5, median, scale / 3)
        v = jnp.where(known, errors - median, 0) / scale
        # There is no density to learn if errors follow each other, swell, or are few.
        crowding = (12 - known.sum() / jnp.maximum(context.unknowns, 1)) / 8
        mismatch = jnp.clip(
            jnp.maximum(jnp.maximum(_following(v, known), raised - 1), crowding), 0, 1
        )
        mismatch = jnp.where(scale > 2 * floor, mismatch, 1)  # nor are rounding errors a noise
        lasting = (
            jnp.minimum(jnp.abs(errors), jnp.abs(jnp.pad(errors, ((0, 0), (1, 0)))[:, :-1])) / scale
        )
        width = 5 * jnp.maximum(robust.quantile(lasting, known, 0.95), KNEE)
        kept = known & ((jnp.abs(v) < mismatch * width) | ~_apart(v, known))
        level = mean(v, weight * kept)
        variance = jnp.maximum(mean((v - level) ** 2, weight * kept), 0.25)
        surprise = _surprise(v, weight)
        costs = jax.lax.map(lambda bandwidth: total(surprise(bandwidth)), jnp.array(BANDWIDTHS))
        # The width that suits the density is too rough for its slope, which is what steers a fit.
        bandwidth = 2 * BANDWIDTHS[0] * 2 ** _lowest(costs)
        # A narrow kernel would lock on to the steps of a quantiser.
        bandwidth = jnp.maximum(bandwidth, jnp.minimum(10 * context.repeats, 1.5))
        shape = _Shape(kept, -level, variance, bandwidth, mismatch, width)
        return replace(self, mixing=mixing / scale, shape=shape)

    def terms(self, standard: Channels, weight: Channels) -> Channels:
        kept, centre, variance, bandwidth, mismatch, _ = self.shape
        level = mean(standard, weight * kept)
        entropy = _surprise(standard - level - centre, weight)(bandwidth)
        # Entropy is blind to a shift, so the mean is tied to zero.
        entropy += weight * level**2 / (2 * variance)
        squares = standard**2 * self._fade(standard) / (2 * variance)
        return (1 - mismatch) * entropy + mismatch * weight * squares

    def trust(self, standard: Channels) -> Channels:
        independent = 1 / (1 + (standard / (2 * KNEE)) ** 4)
        return independent + self.shape.mismatch * (self._fade(standard) ** 2 - independent)

    def anchor(self, standard: Channels) -> Channels:
        kept, _, variance, _, mismatch, _ = self.shape
        return standard / variance * ((1 - mismatch) * kept + mismatch * self._fade(standard) ** 2)

    def curvature(self, slope: Channels, trust: Channels) -> tuple[ArrayLike, ArrayLike]:
        gaussian = 1 / self.shape.variance
        return jnp.maximum(mean(slope**2, trust), gaussian), gaussian  # Fisher's information

    def _fade(self, standard: Channels) -> Channels:
        return 1 / (1 + (standard / self.shape.width) ** 2)


def _surprise(v: Channels, weight: Channels) -> Callable[[Array], Channels]:
    """For a bandwidth, minus the log density of each error as estimated from all the others."""
    v = jnp.clip(v / KNEE, -1e4, 1e4)
    sign, stretch = jnp.where(v < 0, -1, 1), jnp.sqrt(1 + v**2)
    z = KNEE * sign * jnp.log(sign * v + stretch)  # arcsinh, at a third of its cost
    alone = 1 / (np.pi * (1 + (KNEE * v) ** 2))  # one more sample, spread as Cauchy's law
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


def _apart(v: Channels, known: Known) -> Known:
    """Gross errors: those very far out, and a few that an empty stretch parts from the rest."""
    edges = np.array([4.5, 7, 10, 15])[:, None, None]
    limits = []
    for side in (v, -v):
        beyond, far = (total(side > k * edges) for k in (1, 2))
        gap = (beyond == far) & (far < 0.15 * total(known))
        limits.append(jnp.where(gap, edges, GROSS).min(axis=0))
    return (v > limits[0]) | (-v > limits[1])


def _following(centred: Channels, known: Known) -> Column:
    """How far the errors follow each other, from 0 to 1."""
    # The bulk alone is judged, so that a sensor stuck for a while still counts as outliers.
    bulk = known & (jnp.abs(centred) < KNEE)
    v = jnp.where(bulk, centred - mean(centred, bulk), 0)
    near, far = (mean(v[:, k:] * v[:, :-k], bulk[:, k:] & bulk[:, :-k]) for k in (1, 2))
    correlation = jnp.maximum(jnp.abs(near), jnp.abs(far)) / positive(mean(v**2, bulk))
    return jnp.clip((correlation - 0.25) / 0.3, 0, 1)


def _decorrelation(errors: Channels, known: Known, floor: ArrayLike) -> Array:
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
    share = jnp.clip(1 - chance / positive(jnp.sum(shared**2)), 0, 0.999)
    # Under mismatch the outputs' errors are alike too, but their differences are no more exact.
    share *= 1 - _following(errors / scale, known).max()
    return invert_lower(padded_cholesky(identity + share * shared)) / scale.T
