"""What the methods ask of a noise model."""

import abc
from collections.abc import Callable
from typing import Any, ClassVar, Self

import equinox as eqx
import numpy as np
from jaxtyping import Array

from jaxsysid._tools import Scalar
from jaxsysid.band import Band
from jaxsysid.models.block import Mask, Signal, Units
from jaxsysid.models.weighting import Weighting

Rescale = Callable[[Array], Array]  # of the signal's changes, to match the residuals


class Noise(eqx.Module):
    """`std` is in the units of the model's signal, and stays at 1 where there is none to learn."""

    std: Scalar

    QUADRATIC: ClassVar[bool] = False  # whether `energy` is, in the signal

    @abc.abstractmethod
    def energy(self, y: Signal, f: Signal, weigh: Weighting) -> Signal:
        """Minus each output's log density, given the signal `f`, up to `log_constant`.

        The terms are near zero, so their sum keeps its precision on long records in float32.
        """

    @abc.abstractmethod
    def log_constant(self, y: Signal, unit: Scalar) -> Array:
        """The rest of each log density, for outputs measured in this unit."""

    @abc.abstractmethod
    def linearised(self, y: Signal, f: Signal, weigh: Weighting) -> tuple[Signal, Rescale]:
        """Residuals whose sum of squares has the energy's slope, and its usual curvature."""

    @abc.abstractmethod
    def measured(self, band: Band, level: float) -> Band:
        """The band for new measurements, from that of their mean."""

    def mean(self, f: Signal) -> Signal:
        return f

    def impossible(self, y: Any) -> Any:
        """Which outputs it cannot give."""
        return np.zeros(y.shape, bool)

    def typical(self, y: Signal, mask: Mask) -> Signal:
        """The outputs to take units and first guesses from."""
        return y

    def units(self, y: Signal, mask: Mask, centred: bool) -> Units:
        return Units.of(self.typical(y, mask), mask, centred)

    def afresh(self, std: Scalar) -> Self:
        """With nothing learned but this size."""
        return self.with_std(std)

    def with_std(self, std: Scalar) -> Self:
        return self

    def deviations(self, errors: Signal, weigh: Weighting) -> Signal:
        """Their mean square is the next estimate of the variance."""
        return weigh.each * errors

    def trust(self, errors: Signal, weigh: Weighting) -> Signal:
        """How far each sample counts, from 0 to 1."""
        return weigh.each

    def shaped(self, errors: Signal, each: Signal) -> Self:
        """With all but its size learned from these errors."""
        return self

    def weighting(self, errors: Signal, each: Signal) -> Weighting:
        return Weighting(each)
