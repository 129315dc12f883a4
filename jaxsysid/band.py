"""An estimate of a quantity, with a credible interval around each element."""

from typing import NamedTuple

import jax.numpy as jnp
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

    def widened(self, margin: ArrayLike) -> "Band":
        """With an independent error added, whose own interval is `±margin`."""
        below, above = (jnp.hypot(end - self.value, margin) for end in (self.lower, self.upper))
        return Band(self.value, self.value - below, self.value + above)


def checked_level(level: float) -> float:
    if not is_traced(level) and not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level}.")
    return level
