"""Random keys for one slice step, which takes a few uniform numbers from each.

JAX's own keys go through Threefry at every use, which on a CPU is half of a step's operations.
These come from the user's key all at once, and each use is then one pass of MurmurHash3's mixer.
"""

import math

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, UInt32

Word = UInt32[Array, "1"]
GOLDEN = np.uint32(0x9E3779B9)  # 2³² over the golden ratio


def light_keys(key: PRNGKeyArray, shape: tuple[int, ...]) -> PRNGKeyArray:
    return jax.random.wrap_key_data(jax.random.bits(key, (*shape, 1), jnp.uint32), impl=_LIGHT)  # type: ignore[arg-type]


def _folded(word: Word, counts: UInt32[Array, "*shape"]) -> UInt32[Array, "*shape 1"]:
    x = word + GOLDEN * (counts[..., None] + np.uint32(1))
    x = (x ^ x >> 16) * np.uint32(0x85EBCA6B)
    x = (x ^ x >> 13) * np.uint32(0xC2B2AE35)
    return x ^ x >> 16


def _split(word: Word, shape: tuple[int, ...]) -> UInt32[Array, "*shape 1"]:
    return _folded(word, jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape))


def _bits(word: Word, width: int, shape: tuple[int, ...]) -> Array:
    high = _split(word, shape)[..., 0]
    if width <= 32:
        return high.astype(f"uint{width}")
    return high.astype(jnp.uint64) << 32 | _split(~word, shape)[..., 0].astype(jnp.uint64)


_LIGHT = jax.extend.random.define_prng_impl(
    key_shape=(1,),
    seed=lambda seed: seed.astype(jnp.uint32)[None],
    split=_split,
    random_bits=_bits,
    fold_in=_folded,  # type: ignore[arg-type]
    name="light",
    tag="light",
)
