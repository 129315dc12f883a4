"""An estimate of a quantity, with an interval around each element."""

from typing import NamedTuple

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
        lower, upper = jnp.quantile(draws, (1 + jnp.array([-1, 1]) * level) / 2, axis=0)
        return cls(value, jnp.minimum(lower, value), jnp.maximum(upper, value))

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
