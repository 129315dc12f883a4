"""What `fit` asks of a method."""

import abc
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import equinox as eqx
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxsysid._tools import is_traced
from jaxsysid.data import Data, as_experiments
from jaxsysid.methods.mode import Mode
from jaxsysid.models.cascade import Cascade
from jaxsysid.record import Record, check

DRAWS = 256  # that stand for a Gaussian approximation


class Result(NamedTuple):
    model: Cascade
    draws: Float[Array, "chains draws size"]
    weight: Float[Array, " time"]
    freedom: Float[Array, ""]
    iterations: Int[Array, ""]
    stuck: Bool[Array, ""]
    linearised: Bool[Array, ""]  # the draws are a Laplace fit's, about `model`


class Method(eqx.Module):
    """One that is not `tuned` follows its paper."""

    tuned: bool = eqx.field(static=True)

    SAMPLES: ClassVar[bool]  # whether it needs a key, and its estimate is the mean of its draws

    @property
    def name(self) -> str:
        return type(self).__name__ + ("" if self.tuned else " as published")

    @property
    def from_mode(self) -> bool:
        """Whether it starts from the mode, which `fit` may have found while choosing sizes."""
        return self.tuned

    def entries(self, size: int, samples: int) -> int:
        """How many numbers it holds for its draws."""
        return DRAWS * size

    @abc.abstractmethod
    def no_gradient(self, model: Cascade) -> str | None:
        """Why its fit of a block model cannot be differentiated, if it cannot."""

    @abc.abstractmethod
    def run(self, key: PRNGKeyArray, model: Cascade, record: Record, mode: Mode | None) -> Result:
        """Fit a block model whose sizes are all given. `mode` is None unless it starts from one."""


def prepared(model: Cascade, data: Data | Sequence[Data]) -> tuple[Cascade, Record]:
    """For a method's `init`: the model for the data's inputs, and their checked record."""
    experiments = as_experiments(data)
    model = model.widened(experiments[0].inputs)
    if model.open_blocks or model.inputs != experiments[0].inputs or experiments[0].outputs > 1:
        raise ValueError(f"init needs every size of {model}, data with its inputs, and one output.")
    if not is_traced(experiments):
        check(experiments, 1)
    return model, Record(experiments, model.memory)
