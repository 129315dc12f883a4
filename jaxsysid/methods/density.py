"""Gaussian kernel densities of errors, and the quadratic entropy that follows from them."""

import functools
import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array, ArrayLike, Float

from jaxsysid._control import when
from jaxsysid._tools import Scalar, is_traced, precise
from jaxsysid.data import as_channels, as_floats, as_rows
from jaxsysid.methods import robust
from jaxsysid.models.static import Spline

Vector = Float[Array, " time"]

BINS = 3  # to one standard deviation of the kernel
REACH = 16  # bins, past which the kernel is taken as zero
FEW = 256  # samples whose exact sum costs no more than the grid


def information_potential(errors: Any, bandwidth: ArrayLike, *, exact: bool = False) -> Scalar:
    """The integral of the squared kernel density of `errors`. It is differentiable.

    That is the mean, over all pairs, of a normal density of width `√2 · bandwidth` at their
    difference. Errors of shape `(samples, channels)` give the joint potential, and may have a
    bandwidth for each channel. Samples with a NaN are left out. One channel takes O(N) time,
    unless `exact`, or unless the errors are spread over thousands of bandwidths.
    """
    return jnp.exp(-renyi_entropy(errors, bandwidth, exact=exact))


def renyi_entropy(errors: Any, bandwidth: ArrayLike, *, exact: bool = False) -> Scalar:
    """Rényi's quadratic entropy: minus the logarithm of `information_potential`."""
    rows = as_rows(as_channels(errors, "errors"))
    known = ~jnp.isnan(rows)
    bandwidth = checked_bandwidth(bandwidth)
    return quadratic_entropy(jnp.where(known, rows, 0), known.all(axis=0), bandwidth, exact)


def checked_bandwidth(bandwidth: ArrayLike) -> Array:
    width = as_floats(bandwidth, "bandwidth")
    if width.ndim > 1 or not (is_traced(width) or np.all((width > 0) & np.isfinite(width))):
        raise ValueError(f"bandwidth must be positive, or one for each channel, not {bandwidth}.")
    return width


@functools.partial(jax.jit, static_argnames="exact")
@precise
def quadratic_entropy(
    errors: robust.Channels, weight: Array, bandwidth: Array, exact: bool = False
) -> Scalar:
    if bandwidth.size not in (1, len(errors)):
        raise ValueError(f"There are {bandwidth.size} bandwidths for {len(errors)} channels.")
    width = 2**0.5 * jnp.broadcast_to(bandwidth.reshape(-1, 1), (len(errors), 1))
    x, weight = errors / width, weight.astype(float)
    if exact or len(x) > 1 or x.size <= FEW:
        pairs = _exact_pairs(x, weight)
    else:
        pairs = _binned_pairs(x, weight)
    return jnp.log(jnp.sqrt(2 * jnp.pi) * width).sum() - jnp.log(pairs / weight.sum() ** 2)


def _exact_pairs(x: robust.Channels, weight: Vector) -> Scalar:
    @jax.checkpoint  # so that the gradient too takes O(N) memory
    def row(point: Array) -> Scalar:
        distances = jnp.clip(x - point[:, None], -40, 40)
        return jnp.exp(-jnp.sum(distances**2, axis=0) / 2) @ weight

    return jax.lax.map(row, x.T, batch_size=max(2**18 // x.size, 1)) @ weight


def _binned_pairs(x: robust.Channels, weight: Vector) -> Scalar:
    """The same from a grid about the bulk, provided that what falls off it cannot matter."""
    # A few hundred samples place the grid well enough.
    every = slice(None, None, x.size // FEW)
    centre = robust.quantile(jax.lax.stop_gradient(x[:, every]), weight[None, every] > 0, 0.5)
    bins = int(np.clip(x.size // REACH * REACH, 4096, 2**17))
    centred = x[0] - centre[0]
    pairs = weight @ (neighbours(centred, weight, bins) + weight)
    strays = jnp.where(_inside(centred, bins), 0, weight)
    harmless = strays.sum() ** 2 - strays @ strays <= 2e-4 * pairs
    return when(~harmless, jax.checkpoint(lambda: _exact_pairs(x, weight)), pairs)


@functools.partial(jax.custom_jvp, nondiff_argnums=(2, 3))
def neighbours(x: Vector, weight: Vector, bins: int, order: int = 0) -> Vector:
    """For each point, the weighted sum of `exp(−distance² / 2)` over all the others, in O(N).

    `order` takes a derivative of that kernel. The grid is centred on zero, and a point that falls
    off it has no neighbours.
    """
    return _through_grid(x, weight, bins, order)


def _neighbours_jvp(
    bins: int, order: int, primals: tuple[Vector, Vector], tangents: tuple[Any, Any]
) -> tuple[Vector, Vector]:
    """By the kernel's own derivative, at a fraction of the cost of differentiating the binning."""
    (x, weight), (dx, dweight) = primals, tangents
    change = jnp.zeros_like(x)
    if not isinstance(dx, SymbolicZero):
        change += neighbours(x, weight, bins, order + 1) * dx
        change -= neighbours(x, weight * dx, bins, order + 1)
    if not isinstance(dweight, SymbolicZero):
        change += neighbours(x, dweight, bins, order)
    return neighbours(x, weight, bins, order), change


neighbours.defjvp(_neighbours_jvp, symbolic_zeros=True)


def _inside(x: Vector, bins: int) -> Array:
    return jnp.abs(BINS * x) < bins // 2 - 3


def _through_grid(x: Vector, weight: Vector, bins: int, order: int) -> Vector:
    """Share each point among four bins by a cubic B-spline, convolve, and read back likewise."""
    inside = _inside(x, bins)
    position = jnp.where(inside, BINS * x, 0)
    first = jnp.floor(position).astype(jnp.int32) + bins // 2 - 1
    t = position - jnp.floor(position)
    shares = [inside * (a + t * (b + t * (c + t * d))) for a, b, c, d in Spline.PIECES]
    unchecked: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}
    counts = sum(
        jnp.roll(jnp.zeros(bins).at[first].add(share * weight, **unchecked), k)
        for k, share in enumerate(shares)
    )
    # A banded product is faster than XLA's convolution, and an FFT drowns a tiny density in noise.
    blocks, band = jnp.pad(counts, REACH).reshape(-1, REACH), _kernel(order)
    smooth = (jnp.hstack([blocks[:-2], blocks[1:-1], blocks[2:]]) @ band).ravel()
    sums = sum(share * smooth[k:].at[first].get(**unchecked) for k, share in enumerate(shares))
    if order % 2:
        return jnp.asarray(sums)
    # A point's own part is taken as the grid has it, so that an isolated one is left with none.
    pairs = itertools.product(enumerate(shares), repeat=2)
    return sums - weight * sum(float(band[REACH + j, k]) * a * b for (j, a), (k, b) in pairs)


@functools.cache
def _kernel(order: int) -> Float[np.ndarray, "3*reach reach"]:
    """The Gaussian or its derivative, from three blocks of bins to the middle one.

    The blur of the two B-splines is taken out of it.
    """
    cycles = np.fft.rfftfreq(256)
    angle = 2 * np.pi * BINS * cycles
    gaussian = np.sqrt(2 * np.pi) * BINS * np.exp(-(angle**2) / 2) * (1j * angle) ** order
    lags = np.arange(REACH) - np.arange(-REACH, 2 * REACH)[:, None]
    return np.fft.irfft(gaussian / np.sinc(cycles) ** 8)[lags] * (np.abs(lags) <= REACH)
