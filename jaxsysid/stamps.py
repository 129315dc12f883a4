"""The sampling interval that time stamps show."""

from collections.abc import Callable
from typing import Any

import numpy as np

Place = Callable[[int], str]  # names a sample, as the user would find it

JITTER = 0.5  # of a step: a stamp further out is nearer to another sample's time
DRIFT = 0.02  # of the record's duration


def as_array(values: Any) -> np.ndarray:
    """Of a column or an index. Times with a zone become UTC."""
    kind = getattr(getattr(values, "dtype", None), "kind", None)
    return np.asarray(values, f"{kind}8[ns]" if kind in ("m", "M") else None)


def as_times(stamps: np.ndarray) -> np.ndarray:
    """In float64, and from zero. Dates and durations become seconds."""
    if stamps.dtype.kind in "mM":
        return (stamps - stamps[0]) / np.timedelta64(1, "s")
    return (stamps - stamps[0]).astype(float)


def interval(stamps: np.ndarray, place: Place, remedy: str) -> float:
    """The time between samples. Gaps, repeats and disorder are refused, and named."""
    times = as_times(stamps)
    if fault := _first_fault(times):
        raise ValueError(f"{place(fault[0])}: {fault[1]}. Samples must be evenly spaced. {remedy}")
    mean = float(times[-1] / (len(times) - 1))
    # The roundest number that the stamps allow, so that files from one logger agree.
    doubt = np.abs(times - mean * np.arange(len(times))).max() / (len(times) - 1) + 1e-14 * mean
    roundings = (float(f"{mean:.{digits}g}") for digits in range(1, 18))
    return next(dt for dt in roundings if abs(dt - mean) <= 2 * doubt)


def evenness(stamps: np.ndarray) -> float:
    """The share of the steps that are the usual one, forwards."""
    steps = np.diff(as_times(stamps))
    return float(np.mean(np.abs(steps - _usual(steps)) < JITTER * _usual(steps)))


def _usual(steps: np.ndarray) -> float:
    forward = steps[steps > 0]
    return float(np.quantile(forward, 0.5, method="lower")) if len(forward) else 0.0


def _first_fault(times: np.ndarray) -> tuple[int, str] | None:
    for row in np.flatnonzero(~np.isfinite(times))[:1]:
        return row, "the time stamp is missing"
    steps = np.diff(times)
    # A row out of place leaves a gap too, so disorder is looked for first.
    for row in np.flatnonzero(steps < 0)[:1]:
        return row + 1, f"the time stamps are out of order, going back by {-steps[row]:.6g}"
    for row in np.flatnonzero(steps == 0)[:1]:
        return row + 1, "the time stamp repeats the one before"
    usual, mean = _usual(steps), steps.mean()
    # Rounded stamps alternate between two steps, and their mean lies between.
    strays = np.minimum(
        np.abs(steps - usual), np.abs(steps - np.clip(mean, usual / 1.2, usual * 1.2))
    )
    for row in np.flatnonzero(strays > JITTER * usual)[:1]:
        kind = "a gap" if steps[row] > usual else "a step"
        return (
            row + 1,
            f"the time stamps have {kind} of {steps[row]:.6g}, where {usual:.6g} is usual",
        )
    drift = np.abs(times - mean * np.arange(len(times)))
    if drift.max() > max(mean, DRIFT * times[-1]):
        return int(drift.argmax()), "the time stamps change their pace"
    return None
