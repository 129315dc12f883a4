"""Whether a simulation stays where the data have been."""

from typing import Any

import numpy as np

LEEWAY = 0.15  # of a range: fresh data of the same kind stray about so far


class ExtrapolationWarning(UserWarning):
    """A simulation leaves the range that the fitted data covered."""


def of(signal: Any) -> np.ndarray:
    """The least and the greatest value of each channel, less any NaN."""
    rows = np.asarray(signal, float).reshape(len(signal), -1)
    return np.column_stack([np.fmin.reduce(rows), np.fmax.reduce(rows)])


def beyond(names: list[str], reached: Any, covered: Any) -> list[str]:
    """A statement on the first of some signals that goes too far, if any does."""
    for name, (least, most), (low, high) in zip(names, reached, covered, strict=True):
        if max(low - least, most - high) > LEEWAY * (high - low) + 1e-6 * abs(high):
            value = least if low - least > most - high else most
            return [
                f"the simulation leaves the range that the data covered: {name} reaches "
                f"{value:.4g}, and the data spanned {low:.4g} to {high:.4g}. There the model and "
                "its band are an extrapolation."
            ]
    return []
