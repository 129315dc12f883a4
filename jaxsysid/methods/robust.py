"""Summaries of errors that outliers cannot spoil, in O(N). Each row is one channel."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxsysid._tools import Scalar, rms

Channels = Float[Array, "channels time"]
Known = Bool[Array, "channels time"]
Column = Float[Array, "channels 1"]

NORMAL_MAD = 0.6745


def total(x: Array) -> Array:
    return x.sum(axis=-1, keepdims=True)


def mean(x: Channels, weight: Array) -> Column:
    return total(x * weight) / positive(total(weight))


def quantile(x: Channels, known: Known, share: ArrayLike) -> Column:
    """By bisection on the bits of float32, since XLA sorts slowly. It is 0 if nothing is known."""

    bits = jax.lax.bitcast_convert_type(x.astype(jnp.float32), jnp.int32)
    keys = jnp.where(known, jnp.where(bits < 0, bits ^ 0x7FFFFFFF, bits), 0x7FFFFFFF)  # in order
    rank = share * total(known).astype(float)
    counter = jnp.float32 if x.shape[-1] < 2**24 else jnp.int32  # XLA sums floats faster

    def refine(bit: Array, key: Array) -> Array:
        trial = key + (jnp.int32(1) << jnp.asarray(31 - bit, jnp.int32))
        below = jnp.sum(keys < trial, axis=-1, keepdims=True, dtype=counter)
        return jnp.where(below < rank, trial, key)

    key = jax.lax.fori_loop(0, 32, refine, jnp.full(rank.shape, -(2**31), jnp.int32))
    # Taking the sample itself keeps all its digits, and its derivative.
    found = jnp.max(jnp.where(keys == key, x, -jnp.inf), axis=-1, keepdims=True)
    return jnp.where(rank > 0, found, 0)


def smoothed(x: Channels, known: Known, share: ArrayLike, rough: Column, width: Column) -> Column:
    """A `rough` quantile, moved to rest on all samples within `width` and not on one alone.

    Otherwise that one would have a large part in a fit's derivative.
    """
    t = jnp.clip((rough - x) / positive(width), -1, 1)
    below, slope = mean(0.5 + t * (0.75 - 0.25 * t**2), known), mean(0.75 * (1 - t**2), known)
    return rough + width * jnp.clip((share - below) / positive(slope), -0.5, 0.5)


def scale(deviations: Channels, known: Known, floor: ArrayLike, spent: ArrayLike = 0.0) -> Column:
    """The median deviation, as a standard deviation. Exact ties, as from quantising, are left out.

    If nearly all are ties, the rest are taken for outliers, and the scale is `floor`. `spent` is
    the share of the deviations that a fit may have set to zero.
    """
    size = jnp.abs(deviations)
    untied = known & (size > 0)
    known = jnp.where(total(untied) >= 0.15 * total(known), untied, known)
    # The last bound keeps the square of every standardised error finite.
    least = jnp.maximum(floor, 1e-15 * jnp.max(size, axis=-1, keepdims=True))
    share = jnp.minimum(1 + spent, 1.8) / 2
    rough = quantile(size, known, share)
    return positive(jnp.maximum(smoothed(size, known, share, rough, rough / 3) / NORMAL_MAD, least))


def spread(y: Channels, known: Known) -> Column:
    """The standard deviation, with the farthest hundredth at each end pulled in."""
    low, high = jax.vmap(quantile, (None, None, 0))(y, known, jnp.array([0.01, 0.99]))
    y = jnp.where(high > low, jnp.clip(y, low, high), y)
    return positive(rms(y - mean(y, known), known)[:, None])


def positive(size: Array) -> Array:
    """A size to divide by: where there is nothing to measure, any will do."""
    return jnp.where(size > 0, size, 1)


def extent(known: Known) -> Int[Array, ""]:
    """The length of the record, up to its last known sample."""
    return jnp.max(known * jnp.arange(1, known.shape[1] + 1))


def correlation_score(errors: Channels, known: Known) -> Scalar:
    """How clearly errors depend on their neighbours, near or far, in standard deviations."""

    def squared(a: Channels, b: Channels) -> Scalar:
        return jnp.max(total(a * b) ** 2 / positive(total((a * b) ** 2)))

    score = jnp.maximum(*(squared(errors[:, k:], errors[:, :-k]) for k in (1, 2)))
    length = extent(known)
    while errors.shape[1] >= 6 * 16:
        errors = jnp.pad(errors, ((0, 0), (0, -errors.shape[1] % 6)))
        errors, length = errors.reshape(len(errors), -1, 6).sum(axis=-1), -(-length // 6)
        score = jnp.maximum(score, (length > 16) * squared(errors[:, 1:], errors[:, :-1]))
    return jnp.sqrt(score)
