"""Static nonlinearities, each a weighted sum of basis functions."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxsysid._linalg import solve_positive
from jaxsysid._tools import by_precision, choose, replace, rms, traced_once
from jaxsysid.models.block import Block, Mask, Misfit, Signal, Units, checked_size
from jaxsysid.models.priors import Ridge, Smooth

MOST_FUNCTIONS = 512


class Static(Block):
    """A memoryless block. Unless it is rigid, the range of its input is mapped to [−1, 1]."""

    MARGIN: ClassVar[float] = 1.0  # how many times the data's range that interval covers

    def propagate(self, x: Signal, changes: Float[Array, "k time"]) -> Float[Array, "k time"]:
        _, slope = jax.jvp(self.apply, (x,), (jnp.ones_like(x),))
        slope = jnp.where(jnp.isfinite(slope), slope, 0)  # such as a square root's, at rest
        # Without the barrier, XLA recomputes the slope for every row.
        return jax.lax.optimization_barrier(slope) * changes

    def following(self, x: Signal, mask: Mask, slack: float) -> Self:
        if self.rigid:
            return replace(self, input_units=Units(jnp.zeros(()), jnp.ones(())))
        low = jnp.min(x, where=mask, initial=jnp.inf)
        high = jnp.max(x, where=mask, initial=-jnp.inf)
        ends = self.input_units.standardise(jnp.stack([low, high])) * self.MARGIN
        suits = jnp.all(jnp.abs(ends - jnp.array([-1, 1])) < slack)
        fresh = Units((low + high) / 2, self.MARGIN * (high - low) / 2)
        return replace(self, input_units=choose(suits, self.input_units, fresh))

    def traced(self, curve: Callable[[Signal], Signal]) -> Self:
        """This block fitted to a curve between standardised signals, if those have a range."""
        if self.rigid:
            return self
        grid = jnp.linspace(-1, 1, 2 * self.size)
        design = jax.vmap(self.evaluate, (0, None))(jnp.eye(self.size), grid)
        return self.with_coefficients(solve_positive(design @ design.T, design @ curve(grid)))

    def resembling(self, other: Block) -> Self:
        """This block with the curve of one that has other input units."""
        units = self.input_units.within(other.input_units)
        return self.traced(lambda x: other.evaluate(other.coefficients, units.restore(x)))

    def __str__(self) -> str:
        return f"{type(self).__name__}({self.size or 'open'})"


class Offset(Static):
    """A constant, to put in parallel with linear blocks."""

    def __init__(self) -> None:
        Block.__init__(self, 1, Ridge(1))

    def identity(self, size: int) -> np.ndarray:
        return np.zeros(1)

    def evaluate(self, coefficients: Float[Array, " 1"], x: Signal) -> Signal:
        return jnp.broadcast_to(coefficients[0], x.shape)

    def reach(self, marked: Signal) -> Signal:
        return 0 * marked

    def __str__(self) -> str:
        return "Offset()"


class _Global(Static):
    """Basis functions of very different sizes, so that each coefficient needs its own unit."""

    def following(self, x: Signal, mask: Mask, slack: float) -> Self:
        block = super().following(x, mask, slack)
        sizes = rms(block.design(x), mask)
        return replace(block, prior=replace(block.prior, units=1 / jnp.where(sizes > 0, sizes, 1)))


class Legendre(_Global):
    """A polynomial of the given degree.

    With `constant=False` it is the paper's basis, degrees 1 and up, and is evaluated on the
    unit-norm response in the user's units.
    """

    constant: bool = eqx.field(static=True)

    def __init__(self, degree: int, constant: bool = True) -> None:
        size = checked_size(degree, "degree", 1, 30) + bool(constant)
        self.constant = bool(constant)
        Block.__init__(self, size, Ridge(size))

    def identity(self, size: int) -> np.ndarray:
        return np.arange(size) == self.constant

    @property
    def rigid(self) -> bool:
        return not self.constant

    def evaluate(self, coefficients: Float[Array, " size"], x: Signal) -> Signal:
        degree = self.size - self.constant
        if degree > by_precision(0, 12):
            return sum(map(jnp.multiply, coefficients, _legendre(x, degree)[-self.size :]))  # type: ignore[return-value]
        # Horner's rule takes a quarter of the operations, where its cancellations are harmless.
        terms = _legendre(np.polynomial.Polynomial([0, 1]), degree)[-self.size :]
        powers = coefficients @ np.array([np.pad(p.coef, (0, degree - p.degree())) for p in terms])
        return functools.reduce(lambda total, power: total * x + power, powers[::-1])

    def __str__(self) -> str:
        return f"Legendre({self.size - self.constant}{'' if self.constant else ', constant=False'})"


def _legendre(x: Any, degree: int) -> list:
    terms = [0 * x + 1, x]
    for k in range(1, degree):
        terms.append((2 * k + 1) / (k + 1) * x * terms[k] - k / (k + 1) * terms[k - 1])
    return terms


class Basis(_Global):
    """The user's own functions of one number, such as `Basis([jnp.tanh, lambda w: w**2])`.

    They are evaluated on the unit-norm response in the user's units, with nothing centred.
    """

    functions: tuple[Callable[[Array], Array], ...] = eqx.field(static=True)

    def __init__(self, functions: Sequence[Callable[[Array], Array]]) -> None:
        if not isinstance(functions, Sequence) or not all(map(callable, functions)):
            raise TypeError("Basis takes a list of functions, each from a number to a number.")
        size = checked_size(len(functions), "The number of functions", 1, MOST_FUNCTIONS)
        Block.__init__(self, size, Ridge(size))
        self.functions = tuple(functions)

    @property
    def rigid(self) -> bool:
        return True

    @property
    def symmetric(self) -> bool:
        return False

    def evaluate(self, coefficients: Float[Array, " size"], x: Signal) -> Signal:
        columns = [jnp.asarray(jax.vmap(function)(x), x.dtype) for function in self.functions]
        if any(column.shape != x.shape for column in columns):
            raise ValueError("Each basis function must return one number.")
        return coefficients @ jnp.stack(columns)


class _BSpline(Static):
    """Uniform B-splines over the data's range, continued as straight lines past it."""

    # Row k holds the polynomial, constant first, that weighs the k-th coefficient of an interval.
    PIECES: ClassVar[tuple[tuple[float, ...], ...]]
    MARGIN: ClassVar = 1.3
    LADDER: ClassVar = (8, 12, 24, 48, 96, 192)

    def __init__(self, n: int | None = None) -> None:
        size = 0 if n is None else checked_size(n, "n", len(self.PIECES), MOST_FUNCTIONS)
        Block.__init__(self, size, Smooth())

    def identity(self, size: int) -> np.ndarray:
        return (2 * np.arange(size) - size + 1) / (size - len(self.PIECES) + 1)

    @traced_once
    def evaluate(self, coefficients: Float[Array, " size"], x: Signal) -> Signal:
        order = len(self.PIECES)
        intervals = self.size - order + 1
        position = (x + 1) * intervals / 2
        index = jnp.clip(jnp.floor(position).astype(jnp.int32), 0, intervals - 1)
        offset = position - index
        inside = jnp.where(offset < 0, 0, jnp.where(offset > 1, 1, offset))
        value = slope = jnp.zeros_like(x)
        windows = jnp.stack([coefficients[k : k + intervals] for k in range(order)])
        for row in (np.transpose(self.PIECES) @ windows)[::-1]:  # Horner's rule
            slope = slope * inside + value
            value = value * inside + row.at[index].get(mode="promise_in_bounds")
        return value + slope * (offset - inside)

    def first_size(self, samples: int) -> int:
        return max([self.LADDER[0]] + [n for n in self.LADDER if n <= min(48, samples / 6)])

    def next_size(self, misfit: Misfit) -> int:
        """Twice the size, if the errors stand out in some part of an interval between knots."""
        pull = misfit.pull * np.linalg.norm(misfit.residual) / (np.linalg.norm(misfit.pull) or 1)
        bins = np.clip(
            (misfit.input[-len(misfit.pull) :] + 1) * self.size, 0, 2 * self.size
        ).astype(int)
        sums, counts = np.bincount(bins, pull), np.bincount(bins, pull != 0)
        stands_out = np.any((sums**2 > 25 * counts) & (counts >= 3))
        return min(2 * self.size, self.LADDER[-1]) if stands_out else self.size


class Spline(_BSpline):
    """A cubic spline of `n` coefficients, its smoothness learned. With `n` open, `fit` chooses."""

    PIECES: ClassVar = (
        (1 / 6, -1 / 2, 1 / 2, -1 / 6),
        (2 / 3, 0, -1, 1 / 2),
        (1 / 6, 1 / 2, 1 / 2, -1 / 2),
        (0, 0, 0, 1 / 6),
    )

    def __init__(self, n: int | None = None) -> None:
        _BSpline.__init__(self, n)


class PiecewiseLinear(_BSpline):
    """Straight lines between `n` evenly spaced points. With `n` open, `fit` chooses."""

    PIECES: ClassVar = ((1, -1), (0, 1))
