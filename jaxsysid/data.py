"""Measured data, as the user gives it."""

from collections.abc import Mapping, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from jaxsysid import stamps
from jaxsysid._tools import Scalar, is_traced, replace

Names = str | tuple[str, ...]
NAMES = ("u", "y")
SAME_STEP = 1e-3  # relative: two logs by one clock differ a little
_HINTS = {"Band": ".value", "Data": ".u or .y"}


def as_floats(values: Any, name: str) -> Any:
    """Any array-like as floats. Host data stays on the host, where large batches stack fast."""
    if hint := _HINTS.get(type(values).__name__):
        raise TypeError(f"{name} must be an array, not a {type(values).__name__}: pass its {hint}.")
    if isinstance(values, np.ma.MaskedArray):
        values = np.ma.filled(values.astype(float), np.nan)
    if hasattr(values, "fillna") and np.asarray(values).dtype == object:  # it may hold pandas.NA
        values = np.where(values.isna(), np.nan, np.asarray(values))
    if isinstance(values, jax.Array) or is_traced(values):
        array, convert = jnp.asarray(values), jnp.asarray
    else:
        array, convert = np.asarray(values), np.array  # type: ignore[assignment]
    if array.dtype.kind in "cmM":
        raise ValueError(f"{name} must hold real numbers, not {array.dtype}.")
    try:
        return convert(array, dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers: {error}") from None


def as_number(value: Any, name: str, zero: bool = False) -> Scalar:
    """One finite number, which is positive, or may be `zero`."""
    number = as_floats(value, name)
    size = 1.0 if number.ndim or is_traced(number) else float(number)
    if number.ndim or not (0 < size < np.inf or (zero and size == 0)):
        given = f"an array of shape {number.shape}" if number.ndim else value
        raise ValueError(f"{name} must be one positive number{', or 0' * zero}, not {given}.")
    return number


def is_array_like(node: Any) -> bool:
    """Whether a node of a pytree is a list of numbers, which users mean as one array."""
    return isinstance(node, list) and all(
        isinstance(item, int | float | np.number) or is_array_like(item) for item in node
    )


def as_arrays(tree: PyTree, name: str) -> PyTree[Array]:
    return jax.tree.map(lambda leaf: as_floats(leaf, name), tree, is_leaf=is_array_like)


def as_channels(values: Any, name: str) -> Float[Array, "time *channels"]:
    """One or more channels, time first. A single column counts as a vector."""
    array = as_floats(values, name)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim not in (1, 2):
        shapes = "(samples,) or (samples, channels)"
        raise ValueError(f"{name} must have shape {shapes}, not {array.shape}.")
    if len(array) == 0:
        raise ValueError(f"{name} is empty.")
    return array


def as_signal(values: Any, name: str) -> Float[Array, " time"]:
    """Exactly one channel."""
    array = as_channels(values, name)
    if array.ndim != 1:
        raise ValueError(f"{name} must have shape (samples,) or (samples, 1), not {array.shape}.")
    return array


def as_input(u: Any) -> Float[Array, "time *inputs"]:
    """The input to a simulation. A whole number asks for so many samples with no input."""
    return as_channels(np.zeros((max(u, 0), 0)) if isinstance(u, int | np.integer) else u, "u")


def as_rows(signal: Float[Array, "time *channels"]) -> Float[Array, "channels time"]:
    return signal.reshape(len(signal), -1).T


def joined(signals: Sequence[Any]) -> Any:
    """End to end on the host, in float64, with a row for each channel."""
    return np.atleast_2d(np.concatenate(signals, dtype=float).T)


def as_past(past: Any) -> Float[Array, "lags *inputs"] | None:
    if past is None:
        return None
    array = as_floats(past, "past")
    return as_channels(array.reshape(1) if array.ndim == 0 else array, "past")


def with_past(
    u: Any, past: Float[Array, "lags *inputs"] | None, memory: int, xp: Any = jnp
) -> Float[Array, "memory+time *inputs"]:
    """`u` after exactly `memory` earlier inputs. The earliest known input has held for ever."""
    if past is not None and past.shape[1:] != u.shape[1:]:
        if past.size != 1:
            raise ValueError(
                f"past has shape {past.shape}, which does not continue {u.shape}. "
                "Time is its first axis too, so one row is [[a, b]]."
            )
        past = xp.full((1, *u.shape[1:]), past[0])
    known = u if past is None else xp.concatenate([past, u])
    return xp.concatenate([xp.repeat(known[:1], memory, axis=0), known])[len(known) - len(u) :]


class Data(eqx.Module):
    """One experiment: the input `u` and the output `y`, sampled every `dt`.

    Time is the first axis, and `u` is None for a system with no input. NaN in `y` is a missing
    sample. `past` is the input before the record: a number that it had held, an array that ends
    just before `u[0]`, or None if unknown. `x0` is a known state at the first sample, which takes
    the place of a grey-box model's own.

    `names` label the input and the output, or each channel, and `units` gives the unit of any of
    those names, or of "time". Data frames bring their column names, and an index of times gives
    `dt` in seconds. Otherwise it is 1.
    """

    u: Float[Array, "time *inputs"]
    y: Float[Array, "time *outputs"]
    dt: Scalar
    past: Float[Array, "lags *inputs"] | None
    x0: PyTree[Array]
    names: tuple[Names, Names] = eqx.field(static=True)
    units: tuple[tuple[str, str], ...] = eqx.field(static=True)

    def __init__(
        self,
        u: Any,
        y: Any,
        dt: Any = None,
        past: Any = None,
        names: Sequence[str | Sequence[str]] | None = None,
        x0: PyTree = None,
        units: Mapping[str, str] | None = None,
    ) -> None:
        self.y = as_channels(y, "y")
        self.u = as_input(len(self.y)) if u is None else as_channels(u, "u")
        if dt is None and (dt := _indexed_step(y)) is not None:
            units = {"time": "s"} | dict(units or {})
        self.dt = as_number(1.0 if dt is None else dt, "dt")
        self.past, self.x0 = as_past(past), as_arrays(x0, "x0")
        names = names or [_own_names(*pair) for pair in zip((u, y), NAMES, strict=True)]
        if isinstance(names, str) or len(names) != 2:
            raise ValueError(f'names must be a pair, such as ("u", ["y1", "y2"]), not {names}.')
        inputs, outputs = (name if isinstance(name, str) else tuple(name) for name in names)
        self.names, self.units = (inputs, outputs), tuple(sorted(dict(units or {}).items()))
        if len(self.u) != len(self.y):
            raise ValueError(
                f"u and y differ in length: {len(self.u)} and {len(self.y)} samples. Their shapes "
                f"are {self.u.shape} and {self.y.shape}, and time must be the first axis."
            )
        if not self.y.size:
            raise ValueError("y has no channels.")
        if tuple(map(len, self.labels)) != (self.inputs, self.outputs):
            raise ValueError(f"names must be two texts, or hold one for each channel, not {names}.")

    @property
    def inputs(self) -> int:
        return self.u.size // len(self.u)

    @property
    def outputs(self) -> int:
        return self.y.size // len(self.y)

    def with_outputs(self, y: Any) -> "Data":
        return replace(self, y=y)

    def with_unit(self, name: str) -> str:
        """A name as it stands on an axis."""
        unit = dict(self.units).get(name)
        shown = not unit or name.rstrip().endswith((f"({unit})", f"[{unit}]"))
        return name if shown else f"{name} ({unit})"

    @property
    def labels(self) -> tuple[list[str], list[str]]:
        """The name of each input, and of each output."""
        return _labels(self.names[0], self.u), _labels(self.names[1], self.y)


def _own_names(values: Any, default: str) -> Names:
    """Those of a data frame's columns, or of a series."""
    found = list(getattr(values, "columns", [getattr(values, "name", None)]))
    if not (found and all(isinstance(name, str) and name for name in found)):
        return default
    return found[0] if len(found) == 1 else tuple(found)


def _indexed_step(values: Any) -> float | None:
    index = stamps.as_array(getattr(values, "index", None))
    if index.dtype.kind not in "mM" or index.size < 2:
        return None
    return stamps.interval(
        index, "Row {} of the index, from 0".format, "To ignore the index, give dt."
    )


def _labels(names: Names, signal: Array) -> list[str]:
    if not isinstance(names, str):
        return list(names)
    return [names] if signal.ndim == 1 else [f"{names}[{i}]" for i in range(signal.shape[1])]


Experiments = tuple[Data, ...]


def as_experiments(data: Data | Sequence[Data]) -> Experiments:
    experiments = tuple(data) if isinstance(data, Sequence) else (data,)
    if not experiments or not all(isinstance(item, Data) for item in experiments):
        raise TypeError("data must be a Data(u, y), or a non-empty list of them.")
    if len(experiments) == 1:
        return experiments
    steps = [item.dt for item in experiments]
    if not is_traced(steps) and not np.allclose(steps, steps[0], SAME_STEP, 0):
        raise ValueError(f"Experiments must share one dt, not {[float(dt) for dt in steps]}.")
    if len({(e.u.shape[1:], e.y.shape[1:]) for e in experiments}) > 1:
        shapes = [(e.u.shape, e.y.shape) for e in experiments]
        raise ValueError(f"Experiments must have the same channels, but u and y are {shapes}.")
    for other in experiments[1:]:
        require_labels_agree(experiments[0], other)
    return experiments


def require_labels_agree(first: Data, other: Data) -> None:
    """Two records of one system may name their channels differently, but not in another order."""
    ours, theirs = ([*e.labels[0], *e.labels[1], "time"] for e in (first, other))
    require_order(ours[:-1], theirs[:-1])
    for a, b in zip(ours, theirs, strict=True):
        units = dict(first.units).get(a), dict(other.units).get(b)
        if all(units) and units[0] != units[1]:
            raise ValueError(f"{b} is in {units[1]} here, but {a} was in {units[0]}. Convert one.")


def require_order(expected: Sequence[str], given: Sequence[str]) -> None:
    if list(given) != list(expected) and sorted(given) == sorted(expected):
        raise ValueError(f"The channels are {list(given)}, but must be in the order {expected}.")


def unnamed(experiments: Experiments) -> Experiments:
    """Names are static, so each pair of them would force a compilation of its own."""
    return tuple(replace(e, names=NAMES, units=()) for e in experiments)


def each_output(experiments: Experiments) -> list[Experiments]:
    """The same experiments, once for each output alone."""
    if experiments[0].y.ndim == 1:
        return [experiments]
    return [
        tuple(replace(e, y=e.y[:, k], names=(e.names[0], e.labels[1][k])) for e in experiments)
        for k in range(experiments[0].y.shape[1])
    ]


def split(data: Data | Sequence[Data], held_out: float = 0.25) -> tuple[Any, Any]:
    """Data to fit, and data to validate on: the last share of each record's measured samples.

    Both are whole records, with the other's outputs marked as missing. So a free run reaches the
    held-out part with its true history.
    """
    if not 0 < held_out < 1:
        raise ValueError(f"The share to hold out must lie between 0 and 1, not {held_out}.")
    parts = []
    for e in as_experiments(data):
        count = np.cumsum(np.isfinite(as_rows(e.y)).any(axis=0))
        late = (count > (1 - held_out) * count[-1]).reshape(-1, *[1] * (e.y.ndim - 1))
        parts.append([e.with_outputs(np.where(hidden, np.nan, e.y)) for hidden in (late, ~late)])
    early, later = parts[0] if isinstance(data, Data) else zip(*parts, strict=True)
    return early, later


def require_finite(**trees: PyTree) -> None:
    for name, tree in trees.items():
        for array in jax.tree.leaves(tree):
            if not is_traced(array) and not np.isfinite(array).all():
                row = np.argwhere(~np.isfinite(np.atleast_1d(array)))[0, 0]
                raise ValueError(
                    f"{name} holds NaN or infinity, first at row {row}, counting from 0."
                )
