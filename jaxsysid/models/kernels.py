"""Gaussian-process priors on impulse responses.

Each is a stationary process under a decaying envelope. Keeping the two apart keeps the factors
finite in float32, however many decades the envelope spans.
"""

import math
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import toeplitz
from jaxtyping import Array, ArrayLike, Float

from jaxsysid._linalg import invert_lower, padded_cholesky
from jaxsysid._tools import Scalar, is_traced, replace, traced_once
from jaxsysid.models.priors import Prior, Rows, innovations

__all__ = ["DC", "TC", "Adaptive", "Kernel", "Resonant", "StableSpline"]


class Kernel(Prior):
    """Tap k, from 1, has variance `scale² · decay^k`. A subclass adds the `correlation`.

    `hyper` holds the logs of the scale and of the decay rate, then the subclass's own values.
    """

    def __init__(self, decay: ArrayLike = 0.8, scale: ArrayLike = 1.0, *own: ArrayLike) -> None:
        _require("decay", decay, 0, 1)
        _require("scale", scale, 0, np.inf)
        xp = jnp if is_traced((decay, scale, own)) else np
        self.hyper = xp.asarray([xp.log(scale), xp.log(-xp.log(decay) / 2), *own], float)

    @property
    def scale(self) -> Scalar:
        return jnp.exp(self.hyper[0])

    @property
    def rate(self) -> Scalar:
        """The envelope falls as `exp(-rate · k)`."""
        return jnp.exp(self.hyper[1])

    @property
    def decay(self) -> Scalar:
        return jnp.exp(-2 * self.rate)

    def with_decay(self, decay: ArrayLike) -> Self:
        return replace(self, hyper=jnp.asarray(self.hyper).at[1].set(jnp.log(-jnp.log(decay) / 2)))

    def correlation(self, distance: Float[Array, " n"]) -> Float[Array, " n"]:
        """The correlation of two taps that lie `distance` lags apart."""
        raise NotImplementedError(f"{type(self).__name__} must define correlation(distance).")

    def decorrelate(self, x: Rows) -> Rows:
        """Whiten the stationary process. Override this where a closed form exists."""
        matrix = toeplitz(self.correlation(jnp.arange(x.shape[-1], dtype=float)))
        return x @ invert_lower(padded_cholesky(matrix)).T

    def log_envelope(self, k: Float[Array, " n"]) -> Float[Array, " n"]:
        return -self.rate * k

    @traced_once
    def whiten(self, coefficients: Rows) -> Rows:
        floor = math.log(jnp.finfo(jnp.result_type(float)).tiny) / 4  # squares must not underflow
        envelope = self.log_envelope(jnp.arange(1.0, coefficients.shape[-1] + 1))
        return self.decorrelate(
            coefficients * jnp.exp(-self.hyper[0] - jnp.maximum(envelope, floor))
        )

    def matched(self, coefficients: Float[Array, " n"]) -> Self:
        _, end, peak = _extent(coefficients)
        return replace(
            self,
            hyper=jnp.asarray(self.hyper).at[:2].set(jnp.log(jnp.stack([peak, 1 / (end + 1)]))),
        )


class TC(Kernel):
    """The first-order stable spline of the paper: `scale² · decay^max(i, j)`."""

    def __init__(self, decay: ArrayLike = 0.8, scale: ArrayLike = 1.0) -> None:
        super().__init__(decay, scale)

    def decorrelate(self, x: Rows) -> Rows:
        return innovations(x, jnp.arctanh(jnp.exp(-self.rate)), 0.0)


class DC(Kernel):
    """`scale² · decay^((i + j)/2) · neighbour^|i − j|`: rough responses, and alternating ones."""

    def __init__(
        self, decay: ArrayLike = 0.8, scale: ArrayLike = 1.0, neighbour: ArrayLike = 0.7
    ) -> None:
        _require("neighbour", neighbour, -1, 1)
        super().__init__(decay, scale, jnp.arctanh(neighbour))

    def decorrelate(self, x: Rows) -> Rows:
        return innovations(x, self.hyper[2], 0.0)


class StableSpline(Kernel):
    """The second-order stable spline, for smooth responses.

    With `λ³ = decay`, it is `3 scale² · (λ^(i + j + max(i, j))/2 − λ^(3 max(i, j))/6)`.
    """

    def correlation(self, distance: Float[Array, " n"]) -> Float[Array, " n"]:
        return 1.5 * jnp.exp(-self.rate * distance / 3) - 0.5 * jnp.exp(-self.rate * distance)


class Resonant(Kernel):
    """For a response that rings: its taps follow one damped oscillation, which may drift.

    It learns the `frequency`, in cycles per sample, and how long the phase holds.
    """

    def __init__(
        self, decay: ArrayLike = 0.98, scale: ArrayLike = 1.0, frequency: ArrayLike = 0.05
    ) -> None:
        _require("frequency", frequency, 0, 0.5)
        super().__init__(decay, scale, jnp.arctanh(jnp.cos(2 * np.pi * frequency)), -2.0)

    @property
    def restraint(self) -> np.ndarray:
        return np.array([0.0, 0.1, 0.01, 0.1])

    @property
    def frequency(self) -> Scalar:
        return jnp.arccos(jnp.tanh(self.hyper[2])) / (2 * np.pi)

    def decorrelate(self, x: Rows) -> Rows:
        return innovations(x, self.hyper[2], self.hyper[3])

    def matched(self, coefficients: Float[Array, " n"]) -> Self:
        points = 4 * len(coefficients)
        peak = jnp.argmax(jnp.abs(jnp.fft.rfft(coefficients, points)[1:-1])) + 1
        own = jnp.arctanh(jnp.clip(jnp.cos(2 * np.pi * peak / points), -0.99999, 0.99999)), -1.0
        return replace(self, hyper=super().matched(coefficients).hyper.at[2:].set(jnp.array(own)))


class Adaptive(Kernel):
    """The default: a second-order autoregression, under an envelope with a learned dead time.

    It holds TC and DC, and comes close to the stable spline and to resonant responses, so that
    learning its hyperparameters chooses among them.
    """

    def __init__(self, decay: ArrayLike = 0.8, scale: ArrayLike = 1.0) -> None:
        super().__init__(decay, scale, 1.0, 0.0, 0.0)

    @property
    def restraint(self) -> np.ndarray:
        """Left free, the correlations lock on to one resonance, and the bands are too narrow."""
        return np.array([0.0, 0.1, 1.0, 3.0, 0.0])

    @property
    def onset(self) -> Scalar:
        """The tap, from 1, at which the envelope has half risen."""
        return self.hyper[4]

    def decorrelate(self, x: Rows) -> Rows:
        return innovations(x, self.hyper[2], self.hyper[3])

    def log_envelope(self, k: Float[Array, " n"]) -> Float[Array, " n"]:
        since = k - self.onset
        return jnp.log(jax.nn.sigmoid(2 * since) + 0.01) - self.rate * jax.nn.softplus(since)

    def matched(self, coefficients: Float[Array, " n"]) -> Self:
        start, end, peak = _extent(coefficients)
        hyper = jnp.stack([jnp.log(peak), -jnp.log(end - start + 2) - 0.5, 1.0, 0.0, start - 4])
        return replace(self, hyper=hyper)


def _extent(taps: Float[Array, " n"]) -> tuple[Scalar, Scalar, Scalar]:
    """Where a noisy response starts and ends, and its peak. Fourth powers ignore the noise."""
    peak = jnp.abs(taps).max()
    mass = jnp.cumsum((taps / peak) ** 4)
    return (
        jnp.sum(mass < 0.01 * mass[-1], dtype=float),
        jnp.sum(mass < 0.98 * mass[-1], dtype=float),
        peak,
    )


def _require(name: str, value: Any, low: float, high: float) -> None:
    if not is_traced(value) and not low < value < high:
        raise ValueError(f"{name} must lie strictly between {low} and {high}, not {value}.")
