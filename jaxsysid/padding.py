"""Records padded to common lengths, so that they share a compilation. It changes no result."""

from typing import Any

import jax
import numpy as np

from jaxsysid._tools import replace, take
from jaxsysid.data import NAMES, Data, Experiments

SHORTEST = 512  # samples, for a block model


def rung(length: int, least: int = 1) -> int:
    """The length to pad to. The longer a record, the more its padding costs beside compiling."""
    steps = 1 if length <= 4096 else 2 if length <= 32_768 else 8  # in an octave
    step = max(2 ** (length - 1).bit_length() // 2 // steps, 1)
    return max(-(-length // step) * step, least)


def padded(experiments: Experiments, least: int) -> Experiments:
    """Each on its rung, and with `least` samples among them."""
    least = rung(max(least // len(experiments), 1))
    return tuple(
        take(stacked([e], rung(len(e.y), least), 0 if e.past is None else rung(len(e.past))), 0)
        for e in experiments
    )


def stacked(column: list[Data] | Experiments, samples: int, lags: int) -> Data:
    """An output is continued by missing samples, and an input holds its first and last value."""
    first, pasts = column[0], [np.asarray(e.past)[::-1] for e in column if lags]
    return replace(
        first,
        u=rows([e.u for e in column], samples),
        y=rows([e.y for e in column], samples, np.nan),
        past=rows(pasts, lags)[:, ::-1] if lags else None,
        dt=np.array([e.dt for e in column]),
        x0=first.x0 if first.x0 is None else jax.tree.map(_listed, *(e.x0 for e in column)),
        names=NAMES,
        units=(),
    )


def rows(signals: list[Any], length: int, fill: float | None = None) -> np.ndarray:
    found = np.empty((len(signals), length, *signals[0].shape[1:]), jax.numpy.result_type(float))
    with np.errstate(over="ignore"):  # the fit flags an infinity
        for row, signal in zip(found, signals, strict=True):
            row[: len(signal)] = signal
            if len(signal) < length:
                row[len(signal) :] = row[len(signal) - 1] if fill is None else fill
    return found


def _listed(*leaves: Any) -> np.ndarray:
    return np.array(leaves)
