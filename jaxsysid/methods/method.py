"""What `fit` asks of a method."""

import abc
from typing import ClassVar, NamedTuple

import equinox as eqx
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxsysid.methods.mode import Mode
from jaxsysid.models.cascade import Cascade
from jaxsysid.record import Record


class Result(NamedTuple):
    model: Cascade
    draws: Float[Array, "chains draws size"]
    weight: Float[Array, " time"]
    freedom: Float[Array, ""]
    iterations: Int[Array, ""]
    stuck: Bool[Array, ""]


class Method(eqx.Module):
    """`tuned` methods start from the mode, which `fit` may have found while choosing sizes."""

    tuned: bool = eqx.field(static=True)

    SAMPLES: ClassVar[bool]  # whether it needs a key, and its estimate is the mean of its draws

    @property
    def name(self) -> str:
        return type(self).__name__ + ("" if self.tuned else " as published")

    @abc.abstractmethod
    def run(self, key: PRNGKeyArray, model: Cascade, record: Record, mode: Mode | None) -> Result:
        """Fit a model whose sizes are all given. `mode` is None unless the method is tuned."""
