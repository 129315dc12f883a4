"""What turns a record's errors into independent ones of one size."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxsysid._tools import Scalar, safe_sqrt

Signal = Float[Array, " time"]
# Row m gives an error's innovation, at the errors' own size, from it and the m before it.
Predictors = Float[Array, "order+1 order+1"]

WHITE_SHARE = 0.01  # of the variance: so no frequency counts for over a hundred times the mean
SIGNIFICANT = 3.0  # standard errors, for a partial correlation


class Weighting(NamedTuple):
    each: Signal  # multiplies each error: 0 where missing, below 1 where the past is felt
    lags: Float[Array, "order+1 time"] | None = None  # then a filter, which forgets at a gap

    @classmethod
    def of(cls, each: Signal, predictors: Predictors, usable: Bool[Array, " time"]) -> "Weighting":
        if len(predictors) == 1:
            return cls(each)
        run, lags = each > 0, predictors[0, :, None] * (each > 0)
        for k in range(1, len(predictors)):
            run &= _delayed(usable, k)
            lags = jnp.where(run, predictors[k, :, None], lags)
        return cls(each, lags)

    def __call__(self, x: Float[Array, "*k time"]) -> Float[Array, "*k time"]:
        if self.lags is None:
            return self.each * x
        # Without the barrier, XLA recomputes the signal for every lag.
        x = jax.lax.optimization_barrier(_delayed(self.each * x, len(self.lags) - 1, whole=True))
        end, length = x.shape[-1], len(self.each)
        return sum(row * x[..., end - k - length : end - k] for k, row in enumerate(self.lags))  # type: ignore[return-value]

    @property
    def order(self) -> int:
        return 0 if self.lags is None else len(self.lags) - 1

    @property
    def samples(self) -> Scalar:
        """How many whole samples the weighted ones amount to."""
        return self.each @ self.each

    @property
    def trusted(self) -> Bool[Array, " time"]:
        """The samples whose inner signals are not thrown far out by an unknown past."""
        return self.each > 0.1 * self.each.max()

    def only(self, kept: Bool[Array, " time"]) -> "Weighting":
        """With the other errors left out, though these may still be predicted from them."""
        if self.lags is None:
            return Weighting(self.each * kept)
        return Weighting(self.each, self.lags * kept)

    @property
    def log_gain(self) -> Scalar:
        """The log determinant of the map, over the samples that count."""
        gain = self.each if self.lags is None else self.each * self.lags[0]
        return jnp.log(jnp.where(gain > 0, gain, 1)).sum()


def predictors(errors: Signal, usable: Bool[Array, " time"], order: int) -> Predictors:
    """By Levinson's recursion, with each partial correlation shrunk to zero unless it is clear."""
    errors, known = jnp.where(usable, errors, 0), usable.astype(float)
    errors /= jnp.maximum(jnp.abs(errors).max(), jnp.finfo(errors.dtype).tiny ** 0.25)
    both = jnp.stack([errors, known])
    sums, pairs = jnp.stack([jnp.sum(both * _delayed(both, k), 1) for k in range(order + 1)], 1)
    covariances = sums / jnp.maximum(pairs, 1)
    correlations = (1 - WHITE_SHARE) * covariances / jnp.maximum(covariances[0], 1e-12)
    lags = jnp.arange(order + 1)
    matrix = correlations.at[0].set(1)[jnp.abs(lags[:, None] - lags)]

    def extend(last: tuple[Array, Scalar], m: Array) -> tuple[tuple[Array, Scalar], Array]:
        forward, variance = last
        backward = jnp.roll(forward[::-1], m + 1)
        partial = jnp.clip(forward @ matrix @ backward / variance, -0.995, 0.995)
        kept = partial * (1 - SIGNIFICANT**2 / jnp.maximum(pairs[m] * partial**2, SIGNIFICANT**2))
        forward, variance = forward - kept * backward, variance * (1 - kept * (2 * partial - kept))
        return (forward, variance), forward / safe_sqrt(variance)

    first = (lags == 0).astype(float)
    return jnp.vstack([first, jax.lax.scan(extend, (first, jnp.ones(())), lags[1:])[1]])


def _delayed(x: Array, k: int, whole: bool = False) -> Array:
    padded = jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(k, 0)])
    return padded if whole else padded[..., : x.shape[-1]]
