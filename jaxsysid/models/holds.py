"""The course of an input between two samples, as a polynomial in a time that runs from 0 to 1.

Coefficients come highest power first.
"""

import functools
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxsysid.data import with_past

Input = Float[Array, "time *inputs"]
Course = Float[Array, "time powers *inputs"]

REACH = 16  # samples on each side: the error is under 1e-4 up to 0.8 of the Nyquist frequency
DEGREE = 6


def held(u: Input, past: Array | None) -> Course:
    return u[:, None]


def linear(u: Input, past: Array | None) -> Course:
    return jnp.stack([jnp.diff(u, axis=0, append=u[-1:]), u], axis=1)


def band_limited(u: Input, past: Array | None) -> Course:
    """Windowed sinc interpolation. Where the input is unknown, its mirror image continues it."""
    others = [(0, 0)] * (u.ndim - 1)
    known = u if past is None else with_past(u, past, REACH - 1)
    widths = [((REACH - 1) * (past is None), REACH), *others]
    padded = jnp.pad(known, widths, mode="reflect", reflect_type="odd")
    windows = jnp.stack([padded[k : k + len(u)] for k in range(2 * REACH)], axis=-1)
    return jnp.moveaxis(windows @ _sinc_polynomials().T, -1, 1)


@functools.cache
def _sinc_polynomials() -> Float[np.ndarray, "powers taps"]:
    times = (1 - np.cos(np.linspace(0, np.pi, DEGREE + 1))) / 2  # Chebyshev's points, ends included
    lags = times[:, None] - np.arange(1 - REACH, REACH + 1)
    weights = np.sinc(lags) * np.i0(10 * np.sqrt(1 - (lags / REACH) ** 2))
    return np.linalg.solve(np.vander(times), weights / weights.sum(axis=1, keepdims=True))


HOLDS: dict[str, Callable[[Input, Array | None], Course]] = {
    "held": held,
    "linear": linear,
    "band-limited": band_limited,
}
