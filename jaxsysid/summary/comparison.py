"""A model's output beside the measured one."""

import weakref
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxsysid.band import Band
from jaxsysid.data import Experiments, joined
from jaxsysid.estimates.base import Estimate

if TYPE_CHECKING:
    from jaxsysid.validation import Validation

_KEPT: dict[int, "Comparison"] = {}


class Comparison(NamedTuple):
    """The experiments end to end, with a row for each output."""

    title: str
    data: Experiments
    counted: np.ndarray  # the samples that were relied on
    band: Band  # for measurements

    @classmethod
    def of(cls, estimate: Estimate) -> "Comparison":
        """It is kept for as long as the estimate, whose summary, figure and report all need it."""
        if id(estimate) not in _KEPT:
            weights = joined(estimate.weights)
            kind = "One-step prediction" if estimate.filtered else "Free-run simulation"
            band = Band(*map(joined, zip(*estimate.predictions(), strict=True)))
            counted = weights > weights.max() / 2
            _KEPT[id(estimate)] = cls(f"{kind} of the fitted data", estimate.data, counted, band)
            weakref.finalize(estimate, _KEPT.pop, id(estimate), None)
        return _KEPT[id(estimate)]

    @classmethod
    def validated(cls, validation: "Validation") -> "Comparison":
        data, band = validation.data, Band(*map(joined, zip(*validation.runs, strict=True)))
        title = f"Free-run simulation of {'held-out' if validation.held_out else 'fitted'} data"
        return cls(title, data, np.isfinite(joined([e.y for e in data])), band)

    @property
    def u(self) -> np.ndarray:
        return joined([e.u for e in self.data])

    @property
    def y(self) -> np.ndarray:
        return joined([e.y for e in self.data])

    @property
    def time(self) -> np.ndarray:
        return np.arange(self.counted.shape[1]) * float(self.data[0].dt)

    @property
    def errors(self) -> np.ndarray:
        """NaN where a sample did not count."""
        return np.where(self.counted, self.y - np.asarray(self.band.value), np.nan)
