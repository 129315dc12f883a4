"""The unknowns of a grey-box model: numbers and arrays, with their limits and their priors.

A fit moves each parameter from its start by an unconstrained change. Changes add up: two moves in
turn are one move by their sum.
"""

import abc
from typing import Any, Self, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PyTree

from jaxsysid._tools import is_traced, replace
from jaxsysid.data import as_floats, is_array_like

T = TypeVar("T")


class Parameter(eqx.Module):
    @property
    @abc.abstractmethod
    def value(self) -> Array:
        """What the user's functions are given."""

    @property
    @abc.abstractmethod
    def units(self) -> Float[Array, " size"]:
        """The size of a large change of each free number, or zero where the start gives no hint."""

    @property
    @abc.abstractmethod
    def size(self) -> int:
        """How many free numbers it has."""

    @abc.abstractmethod
    def moved(self, change: Float[Array, " size"]) -> Self: ...

    @property
    def limits(self) -> tuple[ArrayLike, ArrayLike]:
        return -np.inf, np.inf

    @property
    def limited(self) -> bool:
        """Whether changes pass through a curved map, which keeps the value within its limits."""
        return False

    @property
    def has_prior(self) -> bool:
        """Whether its changes have a Gaussian prior, whose standard deviations are its `units`."""
        return False

    @property
    def offsets(self) -> Float[Array, " size"]:
        """The change that leads to that prior's mean, in those units."""
        return jnp.zeros(self.size)

    def spanning(self, samples: int) -> Self:
        """This parameter for a record of so many samples."""
        return self

    def at(self, value: Array, sample: Int[ArrayLike, ""]) -> Array:
        """The part of its value that holds at one sample."""
        return value


class Free(Parameter):
    """Any real number or array. A plain number in `params` is the same."""

    number: Array

    def __init__(self, start: Any) -> None:
        self.number = as_floats(start, "A parameter")
        require(np.isfinite, self.number, "A parameter must be finite")

    @property
    def value(self) -> Array:
        return jnp.asarray(self.number)

    @property
    def units(self) -> Float[Array, " size"]:
        return jnp.abs(self.value).ravel()[: self.size]

    @property
    def size(self) -> int:
        return self.number.size

    def moved(self, change: Float[Array, " size"]) -> Self:
        return replace(self, number=self._shifted(change.reshape(self.number.shape)))

    def _shifted(self, change: Array) -> Array:
        return self.number + change


class Fixed(Free):
    """A known value, which a fit leaves alone."""

    @property
    def size(self) -> int:
        return 0

    def moved(self, change: Float[Array, " size"]) -> Self:
        return self


class Positive(Free):
    """Above zero. It moves by factors, so a start within a few of them is enough."""

    def __init__(self, start: Any) -> None:
        super().__init__(start)
        require(lambda x: x > 0, self.number, "A Positive parameter must start above zero")

    @property
    def units(self) -> Float[Array, " size"]:
        return jnp.ones(self.number.size)

    @property
    def limits(self) -> tuple[ArrayLike, ArrayLike]:
        return 0.0, np.inf

    @property
    def limited(self) -> bool:
        return True

    def _shifted(self, change: Array) -> Array:
        return self.number * jnp.exp(change)


class Normal(Free):
    """With a Gaussian prior. It starts at the mean."""

    mean: Array
    std: Array

    def __init__(self, mean: Any, std: Any) -> None:
        super().__init__(mean)
        self.mean, self.std = self.number, as_floats(std, "std") + 0 * self.number
        if self.std.shape != self.mean.shape:
            raise ValueError(f"std must be a number, or have the shape {self.mean.shape}.")
        require(lambda x: (x > 0) & np.isfinite(x), self.std, "std must be positive and finite")

    @property
    def units(self) -> Float[Array, " size"]:
        return jnp.ravel(self.std)

    @property
    def has_prior(self) -> bool:
        return True

    @property
    def offsets(self) -> Float[Array, " size"]:
        return jnp.ravel((self.mean - self.number) / self.std)


class LogNormal(Normal, Positive):
    """Above zero, with a Gaussian prior on its logarithm: `std=0.1` is about ±10%."""

    def __init__(self, median: Any, std: Any) -> None:
        super().__init__(median, std)

    @property
    def offsets(self) -> Float[Array, " size"]:
        return jnp.ravel(jnp.log(self.mean / self.number) / self.std)


class Bounded(Positive):
    """Between `low` and `high`, either of which may be infinite."""

    low: Array
    high: Array
    room: tuple[Array, Array]  # down to `low` and up to `high`, finer than the value could show

    def __init__(self, start: Any, low: Any, high: Any) -> None:
        Free.__init__(self, start)
        zeros = 0 * self.number
        self.low, self.high = as_floats(low, "low") + zeros, as_floats(high, "high") + zeros
        if self.low.shape != zeros.shape or self.high.shape != zeros.shape:
            raise ValueError(f"The limits must be numbers, or have the shape {zeros.shape}.")
        self.room = self.number - self.low, self.high - self.number
        if is_traced(self):
            return
        if not np.all((self.low < self.number) & (self.number < self.high)):
            raise ValueError(f"The start {start} must lie strictly between {low} and {high}.")
        if np.any(np.isinf(self.low) & np.isinf(self.high)):
            raise ValueError("One limit must be finite. With none, give a plain number.")

    @property
    def limits(self) -> tuple[ArrayLike, ArrayLike]:
        return self.low, self.high

    def moved(self, change: Float[Array, " size"]) -> Self:
        """The odds of the two distances grow by `exp(change)`."""
        change = jnp.clip(change.reshape(self.number.shape), -60, 60)
        (down, up), odds = self.room, jnp.exp(change)
        # Inverses keep an infinite distance harmless.
        per_down, per_up = (jnp.where(jnp.isinf(d), 0, 1 / _finite(d)) for d in self.room)
        below = (1 + _finite(down) * per_up) / (per_up + per_down / odds)
        above = (1 + _finite(up) * per_down) / (per_down + per_up * odds)
        room = jnp.where(jnp.isinf(down), down, below), jnp.where(jnp.isinf(up), up, above)
        # The value is measured from whichever is nearest: the start, or a limit.
        far = jnp.where(room[0] < room[1], _finite(self.low) + below, _finite(self.high) - above)
        near = self.number + jnp.expm1(change) / (per_down + per_up * odds)
        return replace(self, number=jnp.where(jnp.abs(change) < 1, near, far), room=room)


def _finite(x: Array) -> Array:
    return jnp.where(jnp.isinf(x), 1, x)


def as_parameter(start: Any) -> Parameter:
    return start if isinstance(start, Parameter) else Free(start)


def is_parameter(node: Any) -> bool:
    return isinstance(node, Parameter)


def as_parameters(tree: PyTree) -> PyTree[Parameter]:
    return jax.tree.map(as_parameter, tree, is_leaf=lambda x: is_parameter(x) or is_array_like(x))


def each(function: Any, tree: PyTree[Parameter], *others: PyTree) -> PyTree:
    """`jax.tree.map` with parameters for leaves."""
    return jax.tree.map(function, tree, *others, is_leaf=is_parameter)


def listed(tree: PyTree[Parameter]) -> list[Parameter]:
    return jax.tree.leaves(tree, is_leaf=is_parameter)


def named(tree: PyTree[Parameter]) -> list[tuple[str, Parameter]]:
    pairs = jax.tree.leaves_with_path(tree, is_leaf=is_parameter)
    return [(jax.tree_util.keystr(path, simple=True, separator=".") or "p", p) for path, p in pairs]


def values(tree: PyTree[Parameter]) -> PyTree[Array]:
    return each(lambda parameter: parameter.value, tree)


def sizes(tree: PyTree[Parameter]) -> list[int]:
    return [parameter.size for parameter in listed(tree)]


def units(tree: PyTree[Parameter]) -> Float[Array, " size"]:
    return jnp.concatenate([jnp.zeros(0), *(parameter.units for parameter in listed(tree))])


def offsets(tree: PyTree[Parameter]) -> Float[Array, " size"]:
    return jnp.concatenate([jnp.zeros(0), *(parameter.offsets for parameter in listed(tree))])


def moved(tree: T, change: Float[Array, " size"]) -> T:
    """All the parameters of a tree, moved by one flat vector."""
    parts = iter(jnp.split(change, np.cumsum(sizes(tree), dtype=int)))
    return each(lambda parameter: parameter.moved(next(parts)), tree)


def require(holds: Any, array: Any, message: str) -> None:
    if not is_traced(array) and not np.all(holds(np.asarray(array))):
        raise ValueError(f"{message}, but is {array}.")
