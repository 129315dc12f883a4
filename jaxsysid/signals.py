"""Inputs for an experiment. Frequencies are in cycles per unit of time."""

import numpy as np
import scipy
from jaxtyping import Float

from jaxsysid.models.block import checked_size

__all__ = ["chirp", "multisine", "prbs"]

Signal = Float[np.ndarray, " samples"]

MOST_SAMPLES = 100_000_000
TRIES = 20  # sets of phases, of which the one with the lowest peak is kept


def prbs(
    samples: int, hold: int = 1, low: float = -1.0, high: float = 1.0, seed: int = 0
) -> Signal:
    """A maximum-length binary sequence that does not repeat, each bit held for `hold` samples."""
    bits = -(-_checked(samples, low, high) // checked_size(hold, "hold", 1, samples))
    order = max(bits.bit_length(), 2)
    state = np.random.default_rng(seed).integers(1, 2**order) >> np.arange(order) & 1
    sequence = scipy.signal.max_len_seq(order, state, bits)[0]
    return np.where(sequence.repeat(hold)[:samples], float(high), float(low))


def multisine(
    samples: int,
    band: tuple[float, float] | None = None,
    dt: float = 1.0,
    low: float = -1.0,
    high: float = 1.0,
    seed: int = 0,
) -> Signal:
    """One period of equal sines with random phases, at each multiple of its frequency in `band`."""
    frequencies = np.fft.rfftfreq(_checked(samples, low, high), dt)
    first, last = _band(band, dt)
    lines = (first - 1e-9 / dt <= frequencies) & (frequencies <= last + 1e-9 / dt)
    lines &= (frequencies > 0) & (2 * np.arange(len(lines)) < samples)
    if not lines.any():
        raise ValueError(
            f"No multiple of {1 / (samples * dt):g} lies in the band. Use more samples."
        )
    rng = np.random.default_rng(seed)
    phases = (np.exp(2j * np.pi * rng.random(len(lines))) for _ in range(TRIES))
    signal = min((np.fft.irfft(lines * own, samples) for own in phases), key=lambda x: abs(x).max())
    return _between(signal / np.abs(signal).max(), low, high)


def chirp(
    samples: int,
    band: tuple[float, float] | None = None,
    dt: float = 1.0,
    low: float = -1.0,
    high: float = 1.0,
    logarithmic: bool = False,
) -> Signal:
    """A sine that starts midway, and sweeps up through `band`."""
    time, (first, last) = np.arange(_checked(samples, low, high)) * dt, _band(band, dt)
    if logarithmic and not first:
        raise ValueError("A logarithmic sweep needs a band that starts above zero.")
    method = "logarithmic" if logarithmic else "linear"
    return _between(scipy.signal.chirp(time, first, time[-1], last, method, -90), low, high)


def _checked(samples: int, low: float, high: float) -> int:
    if not -np.inf < low < high < np.inf:
        raise ValueError(f"low must lie below high, but they are {low} and {high}.")
    return checked_size(samples, "samples", 2, MOST_SAMPLES)


def _band(band: tuple[float, float] | None, dt: float) -> tuple[float, float]:
    if not 0 < dt < np.inf:
        raise ValueError(f"dt must be one positive number, not {dt}.")
    first, last = band or (0.0, 0.5 / dt)
    if not 0 <= first <= last <= (0.5 + 1e-9) / dt:
        raise ValueError(f"band must rise within 0 and 0.5 / dt = {0.5 / dt:g}, not {band}.")
    return first, last


def _between(signal: Signal, low: float, high: float) -> Signal:
    return (low + high) / 2 + (high - low) / 2 * signal
