"""What the solver of a criterion sees of a model and its data."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxsysid._tools import epsilon
from jaxsysid.methods.criterion import Context, Criterion
from jaxsysid.methods.robust import Channels, Known, mean, total

Vector = Float[Array, " size"]
Rows = Float[Array, "size channels time"]


class Pull(NamedTuple):
    """Independent Gaussian priors on the changes. A precision may be zero."""

    mean: Vector
    precision: Vector


class Task(eqx.Module):
    """Measured outputs, laid end to end, and their prediction for any change of the unknowns."""

    y: Channels  # zero where not observed
    observed: Known
    pull: Pull
    sized: Vector  # 1 where a change of 1 is a large one, and 0 where that is not known
    limited: Bool[Array, " size"]  # the unknowns that near a limit as their change runs off
    lengths: tuple[int, ...] = eqx.field(static=True)
    differences: bool = eqx.field(static=True)

    def measure(self, outputs: list[Channels], differences: bool) -> None:
        """For a constructor: take each experiment's outputs, in which NaN is a missing sample."""
        y = jnp.concatenate(outputs, axis=1)
        self.observed, self.y = ~jnp.isnan(y), jnp.where(jnp.isnan(y), 0, y)
        self.lengths, self.differences = tuple(part.shape[1] for part in outputs), differences

    @abc.abstractmethod
    def predict(self, change: Vector) -> Channels: ...

    def moved(self, change: Vector) -> Any:
        """The model after a change."""
        raise NotImplementedError

    @property
    def log_weight(self) -> ArrayLike:
        """Of all the factors by which samples were scaled to make their noise alike."""
        return 0.0

    def linearise(self, change: Vector) -> tuple[Channels, Rows]:
        return linearised(self.predict, change, self.differences)

    @property
    def time(self) -> Int[Array, " time"]:
        """Each sample's place in its own experiment."""
        return jnp.concatenate([jnp.arange(length) for length in self.lengths])

    @property
    def unknowns(self) -> ArrayLike:
        """How many the data have to determine."""
        return len(self.sized)

    @property
    def thin(self) -> Bool[Array, "channels 1"]:
        """The outputs with too few samples to show their noise, which is then put at a tenth."""
        count = total(self.observed)
        return (count < jnp.minimum(self.unknowns, 8) + 2) & (count < count.max())

    def separate(self, signal: Channels) -> list[Float[Array, "time *outputs"]]:
        """Each experiment's part, shaped as its `y`."""
        signal = signal[0] if len(signal) == 1 else signal.T
        return jnp.split(signal, np.cumsum(self.lengths[:-1], dtype=int))

    def errors(self, predicted: Channels, weight: Array) -> Channels:
        """Zero at the samples that do not count, where a prediction may be NaN."""
        return jnp.where(weight > 0, self.y - predicted, 0)

    def adapted(self, criterion: Criterion, predicted: Channels, weight: Channels) -> Criterion:
        # Sizes are judged by the prediction, which no gross error in the data can raise.
        level = mean(jnp.where(weight > 0, jnp.abs(predicted), 0), weight)
        pace = jnp.abs(jnp.diff(predicted, axis=1, prepend=predicted[:, :1]))
        pace = jnp.where((weight > 0) & jnp.isfinite(pace), pace, 0)
        floor = level * jnp.where(self.thin, 0.1, 8 * epsilon())
        repeats = mean(self.y[:, 1:] == self.y[:, :-1], weight[:, 1:] * weight[:, :-1])
        context = Context(floor, pace > mean(pace, weight) / 2, self.unknowns, repeats)
        return criterion.adapted(self.errors(predicted, weight), weight, context)


def linearised(
    function: Callable[[Vector], Array], x: Vector, differences: bool
) -> tuple[Array, Array]:
    """A function's value, and its derivative along each axis, in forward mode or by differences."""
    axes = jnp.eye(len(x))
    if not differences:
        return jax.vmap(lambda axis: jax.jvp(function, (x,), (axis,)), out_axes=(None, 0))(axes)
    step = epsilon() ** (1 / 3)
    values = jax.vmap(function)(x + step * jnp.vstack([0 * x, axes, -axes]))
    ahead, behind = jnp.split(values[1:], 2)
    return values[0], (ahead - behind) / (2 * step)
