"""What every block shares, and what it tells the methods about itself."""

import abc
from typing import Any, ClassVar, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxsysid._tools import Scalar, bound, precise, replace, rms
from jaxsysid.data import as_channels, as_floats, as_past, with_past
from jaxsysid.models.priors import Prior

Signal = Float[Array, " time"]
Mask = Bool[Array, " time"]
State = Any  # the latest inputs of each block


class Units(NamedTuple):
    """A signal in the user's units is `level + spread · standardised`."""

    level: Scalar
    spread: Scalar

    @classmethod
    def of(cls, x: Signal, mask: Mask, centred: bool) -> "Units":
        level = jnp.mean(x, where=mask) if centred else jnp.zeros(())
        return cls(level, rms(x - level, mask))

    def standardise(self, x: Array) -> Array:
        return (x - self.level) * (1 / self.spread)  # one division, and not one for each sample

    def restore(self, x: Array) -> Array:
        return self.level + self.spread * x

    def within(self, other: "Units") -> "Units":
        """These units, for a signal that `other` has standardised. `through` undoes it."""
        return Units(other.standardise(self.level), self.spread / other.spread)

    def through(self, other: "Units") -> "Units":
        return Units(other.restore(self.level), self.spread * other.spread)


class Misfit(NamedTuple):
    """What a fit shows about one of its blocks, for judging whether the block is large enough."""

    input: np.ndarray  # the block's standardised input
    residual: np.ndarray  # the model's errors, in standard deviations
    pull: np.ndarray  # the log likelihood's gradient with respect to the block's output
    information: np.ndarray  # what the data alone say about the coefficients, as a precision

    def until_last(self, observed: np.ndarray) -> "Misfit":
        """Without the missing samples at the record's end."""
        end = -np.argmax(observed[::-1]) or None
        return Misfit(self.input[:end], self.residual[:end], self.pull[:end], self.information)


class System(eqx.Module):
    """A map from an input record to an output record."""

    @property
    @abc.abstractmethod
    def memory(self) -> int:
        """How many samples back the output looks."""

    @property
    def inputs(self) -> int:
        return 1

    def as_input(self, u: Any) -> Float[Array, "time *inputs"]:
        u = as_channels(u, "u")
        if u.size != self.inputs * len(u):
            shape = f"(samples, {self.inputs})" if self.inputs > 1 else "(samples,) or (samples, 1)"
            raise ValueError(f"u must have shape {shape}, not {u.shape}.")
        return u

    @abc.abstractmethod
    def apply(self, x: Float[Array, " memory+time"]) -> Signal:
        """The output for an input that begins with `memory` past samples."""

    @precise
    def __call__(self, u: Any, past: Any = None) -> Signal:
        """Simulate. `past` is a number, an array of earlier inputs, or None: steady at `u[0]`."""
        return self.apply(with_past(self.as_input(u), as_past(past), self.memory))

    def initial_state(self, past: Any = 0.0) -> State:
        """The state for `step`, after an input that had held at `past`, or an array of inputs."""
        if past is None:
            raise ValueError("past must be a number, or an array of earlier inputs.")
        return self.state_after(
            with_past(jnp.zeros((1, *self._sample)), as_past(past), self.memory)
        )

    @bound
    @precise
    def step(self, state: State, u: ArrayLike) -> tuple[State, Scalar]:
        """The next state and this sample's output, as `lax.scan` expects."""
        if jnp.size(u) != self.inputs:
            raise ValueError(f"step takes one sample, not an array of shape {jnp.shape(u)}.")
        return self.advance(state, jnp.asarray(u, float).reshape(self._sample))

    @property
    def _sample(self) -> tuple[int, ...]:
        return (self.inputs,) if self.inputs > 1 else ()

    def state_after(self, x: Float[Array, " memory+1"]) -> State:
        """The state in which the last of these inputs finds it."""
        return x[len(x) - 1 - self.memory : -1]

    def advance(self, state: State, u: Scalar) -> tuple[State, Scalar]:
        window = jnp.append(state, u)
        return window[1:], self.apply(window)[0]


class Block(System):
    """One stage of a model.

    It works on standardised signals, between the units of its input and those of its output.
    A block whose size is open has no coefficients until `fit` has chosen a size from `LADDER`.
    """

    coefficients: Float[Array, " size"]
    prior: Prior
    input_units: Units
    output_units: Units

    LADDER: ClassVar[tuple[int, ...]] = ()
    LINEAR: ClassVar[bool] = True  # in its coefficients
    DYNAMIC: ClassVar[bool] = False  # whether it is a filter

    def __init__(self, size: int, prior: Prior) -> None:
        self.coefficients = as_floats(self.identity(size), "coefficients")
        self.prior = prior
        self.input_units = self.output_units = Units(as_floats(0, "level"), as_floats(1, "spread"))

    @abc.abstractmethod
    def evaluate(
        self, coefficients: Float[Array, " size"], x: Float[Array, " memory+time"]
    ) -> Signal:
        """The standardised output for a standardised input."""

    def placed(self, u: Signal, mask: Mask, centred: bool) -> Self:
        """This block as a model's first, with units that suit the measured input."""
        return self.following(u, mask, slack=0.0)

    def following(self, x: Signal, mask: Mask, slack: float) -> Self:
        """This block adapted to its input where `mask` holds. Inner signals move during a fit.

        Within `slack` of its range it stays put, which lets the search for the mode settle.
        """
        return self

    @property
    def size(self) -> int:
        return self.coefficients.shape[-1]

    @property
    def memory(self) -> int:
        return 0

    def identity(self, size: int) -> np.ndarray:
        """The coefficients of a new block, which pass the standardised input through."""
        return np.arange(size) == 0

    @property
    def rigid(self) -> bool:
        """Whether shifting or rescaling its signals would change what this block can express."""
        return False

    @property
    def symmetric(self) -> bool:
        """Whether it can express the same functions when its input changes sign."""
        return True

    def apply(self, x: Float[Array, " memory+time"]) -> Signal:
        if not self.size:
            raise ValueError(f"{type(self).__name__}() has no size yet: give it one, or fit it.")
        standard = self.evaluate(self.coefficients, self.input_units.standardise(x))
        return self.output_units.restore(standard)

    def design(self, x: Float[Array, " memory+time"]) -> Float[Array, "size time"]:
        """The standardised output's derivative with respect to the coefficients."""
        standard = self.input_units.standardise(x)
        if not self.LINEAR:
            return jax.jacfwd(self.evaluate)(self.coefficients, standard).T
        return jax.vmap(self.evaluate, (0, None))(jnp.eye(self.size), standard)

    def propagate(
        self, x: Float[Array, " memory+time"], changes: Float[Array, "k memory+time"]
    ) -> Float[Array, "k time"]:
        """The output's response to small changes of the input."""
        return jax.vmap(lambda change: jax.jvp(self.apply, (x,), (change,))[1])(changes)

    def reach(self, marked: Float[Array, " memory+time"]) -> Signal:
        """The share of each output sample's variance that comes from marked input samples."""
        return marked

    def scaled(self, gain: Scalar) -> Self:
        """This block with its standardised output multiplied by a positive number."""
        return self.with_coefficients(gain * self.coefficients)

    @property
    def growth(self) -> Float[Array, " size"]:
        """The derivative of its coefficients with respect to that number."""
        return self.coefficients

    def started(self, guess: Float[Array, " size"]) -> Self:
        """This block at a guess, with a prior to suit it."""
        return replace(self, coefficients=guess, prior=self.prior.matched(guess))

    @property
    def weights(self) -> Float[Array, " weights"]:
        """Numbers that it is not linear in. They are trained by gradient steps, and not sampled."""
        return jnp.zeros(0)

    def with_weights(self, weights: Float[Array, " weights"]) -> Self:
        return self

    def stand_in(self) -> "Block":
        """A linear block with no weights, to search for the mode with."""
        return self

    def imitating(self, fitted: "Block") -> "Block":
        """This block, started from its fitted stand-in."""
        return fitted

    @property
    def cut_off(self) -> Bool[ArrayLike, ""]:
        """Whether it can tell by itself that its memory is too short."""
        return False

    def in_units_of(self, other: "Block") -> Self:
        return replace(self, input_units=other.input_units, output_units=other.output_units)

    def resized(self, size: int) -> Self:
        """The same kind of block with a size from its ladder."""
        return self.with_coefficients(as_floats(self.identity(size), "coefficients"))

    def first_size(self, samples: int) -> int:
        """The size to try first, on a record of so many samples."""
        raise NotImplementedError

    def next_size(self, misfit: Misfit) -> int:
        """The size that a fit calls for, which may be the present one or lie past the ladder."""
        return self.size

    def with_coefficients(self, coefficients: Float[ArrayLike, " size"]) -> Self:
        return replace(self, coefficients=coefficients)


def checked_size(size: Any, name: str, least: int, most: int) -> int:
    whole = isinstance(size, int | np.integer) and not isinstance(size, bool)
    if not (whole and least <= size <= most):
        raise ValueError(f"{name} must be a whole number from {least} to {most}, not {size!r}.")
    return int(size)
