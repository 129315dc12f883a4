"""An estimate of a quantity, with an interval around each element."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtri
from jaxtyping import Array, ArrayLike, Float

from jaxsysid._tools import is_traced


class Band(NamedTuple):
    value: Float[Array, "*shape"]
    lower: Float[Array, "*shape"]
    upper: Float[Array, "*shape"]

    @classmethod
    def around(cls, value: Array, draws: Float[Array, "draws *shape"], level: ArrayLike) -> "Band":
        """The central interval of the draws, widened if need be to hold `value`."""
        deviations = jnp.moveaxis(draws - value, 0, -1)
        rank = (1 - jnp.asarray(level)) / 2 * (len(draws) - 1)
        below, above = jnp.maximum(_ranked(jnp.stack([-deviations, deviations]), rank), 0)
        return cls(value, value - below, value + above)

    @classmethod
    def sampled(cls, draws: Float[Array, "draws *shape"], level: ArrayLike) -> "Band":
        """Around the mean. Averaging differences keeps float32's precision on a large offset."""
        return cls.around(draws[0] + (draws - draws[0]).mean(axis=0), draws, level)

    @classmethod
    def normal(cls, value: Array, std: Array, level: ArrayLike) -> "Band":
        margin = ndtri((1 + jnp.asarray(level)) / 2) * std
        return cls(value, value - margin, value + margin)

    def widened(self, lower: ArrayLike, upper: ArrayLike) -> "Band":
        """With an independent error added, whose own interval has these ends."""
        below = jnp.hypot(self.lower - self.value, lower)
        return Band(
            self.value, self.value - below, self.value + jnp.hypot(self.upper - self.value, upper)
        )

    def within(self, low: ArrayLike, high: ArrayLike) -> "Band":
        """Cut back to these limits, as far as its value allows."""
        lower = jnp.clip(low, self.lower, self.value)
        return Band(self.value, lower, jnp.clip(high, self.value, self.upper))


def checked_level(level: float) -> float:
    if not is_traced(level) and not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level}.")
    return level


def _ranked(x: Float[Array, "*shape draws"], rank: Array) -> Float[Array, "*shape"]:
    """The value so many places below the greatest, interpolated.

    XLA sorts slowly, but picks the few greatest of some float32 numbers fast.
    """
    # A typical size, since one vast draw must not flush the others to zero.
    sizes = jax.lax.stop_gradient(jnp.abs(x[..., :4]))
    size = jnp.min(sizes, axis=-1, keepdims=True, where=sizes > 0, initial=jnp.inf)
    keys = jax.lax.stop_gradient(x / jnp.where(size < jnp.inf, size, 1)).astype(jnp.float32)

    def among(most: int) -> Array:
        places = jnp.minimum(rank.astype(int) + jnp.arange(2), most - 1)
        ends = jnp.take_along_axis(x, jax.lax.top_k(keys, most)[1][..., places], axis=-1)
        return ends[..., 0] + rank % 1 * (ends[..., 1] - ends[..., 0])

    few, half = (min(x.shape[-1] // n + 2, x.shape[-1]) for n in (36, 2))
    found = jax.lax.cond(rank < few - 1, lambda: among(few), lambda: among(half))
    return jnp.where(jnp.isnan(x).any(axis=-1), jnp.nan, found)
