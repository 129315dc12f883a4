"""Wiener plants with the nonlinearities that rigs really have."""

import dataclasses
from collections.abc import Callable

import numpy as np
import scipy

from jaxsysid.data import Data

# Each acts on a signal of unit variance.
NONLINEARITIES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "square": np.square,
    "rectifier": np.abs,
    "half-wave rectifier": lambda w: np.maximum(w, 0),
    "saturation": lambda w: np.clip(w, -0.8, 0.8),
    "dead zone": lambda w: w - np.clip(w, -0.7, 0.7),
    "titration": lambda w: np.arcsinh(15 * (w - 0.3)),
    "linear": lambda w: w,
}
_LONGEST = 4000


@dataclasses.dataclass(frozen=True)
class Plant:
    """`y = nonlinearity(taps * u)`, driven by a first-order process with the pole `colour`."""

    taps: np.ndarray
    nonlinearity: Callable[[np.ndarray], np.ndarray]
    colour: float = 0.0

    def record(
        self, samples: int = 1000, noise: float = 0.1, seed: int = 0
    ) -> tuple[Data, np.ndarray]:
        """A record that does not start at rest, and the inputs before it.

        `noise` is relative to the output's standard deviation.
        """
        rng = np.random.default_rng(seed)
        u = _coloured(rng.normal(size=_LONGEST + samples), self.colour)
        y = self.nonlinearity(scipy.signal.fftconvolve(u, self.taps)[_LONGEST : len(u)])
        return Data(u[_LONGEST:], y + rng.normal(0, noise * y.std(), samples)), u[:_LONGEST]


def plant(
    nonlinearity: str = "saturation",
    colour: float = 0.0,
    dead_time: int = 0,
    radius: tuple[float, float] = (0.7, 0.93),
    seed: int = 0,
) -> Plant:
    """A random third-order filter, its resonance of a radius in the range, and a nonlinearity."""
    rng = np.random.default_rng(seed)
    pole = rng.uniform(*radius) * np.exp(1j * rng.uniform(0.1, 1.0))
    denominator = np.poly([pole, pole.conjugate(), rng.uniform(0, radius[0])]).real
    impulse = np.eye(1, _LONGEST, dead_time + 1)[0]
    taps = scipy.signal.lfilter(np.poly(rng.uniform(-0.8, 0.8, 2)), denominator, impulse)
    return Plant(
        taps / np.linalg.norm(_coloured(taps, colour)), NONLINEARITIES[nonlinearity], colour
    )


def _coloured(x: np.ndarray, pole: float) -> np.ndarray:
    return scipy.signal.lfilter([np.sqrt(1 - pole**2)], [1, -pole], x)
