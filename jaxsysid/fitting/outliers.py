"""Gross errors in the output, such as a logger's −9999. This runs outside any trace.

A flexible nonlinearity would grow a spike to reach one. But a steep nonlinearity has true samples
just as far out, so only the evidence can tell the two apart.
"""

from collections.abc import Callable

import jax
import numpy as np

from jaxsysid.data import Experiments
from jaxsysid.fitting import sizes
from jaxsysid.fitting.running import free_run
from jaxsysid.methods.mode import Mode

VARIED = 8  # distinct values, that make a bulk
FAR = 5  # standard deviations of the noise


def left_out(best_mode: Callable[[Experiments], Mode], experiments: Experiments) -> Experiments:
    """The experiments, with any gross errors marked as missing."""
    y = np.concatenate([e.y for e in experiments])
    known = np.isfinite(y)
    if not known.any():
        return experiments
    suspect = _suspects(y, known)
    if not suspect.any():
        return experiments
    wary = jax.device_get(best_mode(_without(experiments, suspect)))
    predicted = np.concatenate([free_run(wary.model, e) for e in experiments])
    errors = (y - predicted)[suspect] / wary.model.noise.std
    wrong = np.abs(errors) > FAR
    if not wrong.any():
        return experiments
    # A gross error is rare, and may fall anywhere in the output's range.
    gross = np.log(wrong.sum() / known.sum() / np.ptp(y[known]))
    ordinary = -(errors**2) / 2 - np.log(np.sqrt(2 * np.pi) * wary.model.noise.std)
    trusting = sizes.examined(wary.model, experiments)[0]
    evidence = _evidence(wary, (known & ~suspect).sum()) + np.where(wrong, gross, ordinary).sum()
    if not evidence > np.nan_to_num(_evidence(trusting, known.sum()), nan=-np.inf):
        return experiments
    suspect[suspect] = wrong
    return _without(experiments, suspect)


def _suspects(y: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Those far outside the bulk. One extreme value, as a logger's mark, may fill a record."""
    rest = y[known & (y > np.nanmin(y)) & (y < np.nanmax(y))]
    bulks = [y[known]] + [rest] * (len(np.unique(rest)) >= VARIED)
    fences = (np.quantile(bulk, [0.05, 0.95]) for bulk in bulks)
    return known & np.any([(y < 2 * a - b) | (y > 2 * b - a) for a, b in fences], axis=0)


def _evidence(mode: Mode, samples: int) -> float:
    """In the user's units, since the standard ones depend on which samples count."""
    return float(mode.evidence) - samples * np.log(float(mode.model.units.spread))


def _without(experiments: Experiments, rows: np.ndarray) -> Experiments:
    parts = np.split(rows, np.cumsum([len(e.y) for e in experiments[:-1]], dtype=int))
    pairs = zip(experiments, parts, strict=True)
    return tuple(e.with_outputs(np.where(part, np.nan, e.y)) for e, part in pairs)
