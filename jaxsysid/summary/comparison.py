"""A fit beside its data, and how to list things."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxsysid.band import Band
from jaxsysid.estimates.base import Estimate

MOST_LISTED = 10

Rows = list[tuple[str, str]]


class Comparison(NamedTuple):
    """The experiments end to end, with a row for each output."""

    y: np.ndarray
    counted: np.ndarray  # the samples that the fit relied on
    predicted: Band
    runs: list[Band]  # the same, by experiment

    @classmethod
    def of(cls, estimate: Estimate) -> "Comparison":
        weights, runs = _joined(estimate.weights), estimate.predictions()
        band = Band(*map(_joined, zip(*runs, strict=True)))
        return cls(_joined([e.y for e in estimate.data]), weights > weights.max() / 2, band, runs)


def _joined(parts: Sequence[Any]) -> Any:
    return np.atleast_2d(np.concatenate(parts).T)


def listed(items: Sequence[Any]) -> str:
    return ", ".join(map(str, items[:MOST_LISTED])) + ", ..." * (len(items) > MOST_LISTED)
