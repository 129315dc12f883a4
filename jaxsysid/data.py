"""Measured data, as the user gives it."""

from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxsysid._tools import Scalar, is_traced, replace

NAMES = ("u", "y")
_HINTS = {"Band": ".value", "Data": ".u or .y"}


def as_floats(values: Any, name: str) -> Any:
    """Any array-like as floats. Host data stays on the host, where large batches stack fast."""
    if hint := _HINTS.get(type(values).__name__):
        raise TypeError(f"{name} must be an array, not a {type(values).__name__}: pass its {hint}.")
    if isinstance(values, np.ma.MaskedArray):
        values = np.ma.filled(values.astype(float), np.nan)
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


def as_signal(values: Any, name: str) -> Float[Array, " time"]:
    """One channel, time first. A single column counts as a vector."""
    array = as_floats(values, name)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise ValueError(f"{name} must have shape (samples,) or (samples, 1), not {array.shape}.")
    if len(array) == 0:
        raise ValueError(f"{name} is empty.")
    return array


def as_past(past: Any) -> Float[Array, " lags"] | None:
    if past is None:
        return None
    array = as_floats(past, "past")
    return as_signal(array.reshape(1) if array.ndim == 0 else array, "past")


def with_past(
    u: Float[Array, " time"], past: Float[Array, " lags"] | None, memory: int
) -> Float[Array, " memory+time"]:
    """`u` after exactly `memory` earlier inputs. The earliest known input has held for ever."""
    known = u if past is None else jnp.concatenate([past, u])
    return jnp.concatenate([jnp.full(memory, known[0]), known])[len(known) - len(u) :]


class Data(eqx.Module):
    """One experiment: the input `u` and the output `y`, sampled every `dt`.

    NaN in `y` is a missing sample. `past` is the input before the record: a number that it had
    held, an array that ends just before `u[0]`, or None if unknown. `names` label plots.
    """

    u: Float[Array, " time"]
    y: Float[Array, " time"]
    dt: Scalar
    past: Float[Array, " lags"] | None
    names: tuple[str, str] = eqx.field(static=True)

    def __init__(
        self,
        u: Any,
        y: Any,
        dt: Any = 1.0,
        past: Any = None,
        names: Sequence[str] = NAMES,
    ) -> None:
        self.u, self.y = as_signal(u, "u"), as_signal(y, "y")
        self.dt, self.past = as_floats(dt, "dt"), as_past(past)
        input_name, output_name = names
        self.names = (input_name, output_name)
        if len(self.u) != len(self.y):
            raise ValueError(f"u and y differ in length: {len(self.u)} and {len(self.y)} samples.")
        if self.dt.ndim or not (is_traced(self.dt) or 0 < float(self.dt) < np.inf):
            raise ValueError(f"dt must be one positive number, not {dt!r}.")


Experiments = tuple[Data, ...]


def as_experiments(data: Data | Sequence[Data]) -> Experiments:
    experiments = tuple(data) if isinstance(data, Sequence) else (data,)
    if not experiments or not all(isinstance(item, Data) for item in experiments):
        raise TypeError("data must be a Data(u, y), or a non-empty list of them.")
    steps = [item.dt for item in experiments]
    if len(steps) > 1 and not is_traced(steps) and not np.allclose(steps, steps[0], 1e-4, 0):
        raise ValueError(f"Experiments must share one dt, not {[float(dt) for dt in steps]}.")
    return experiments


def unnamed(experiments: Experiments) -> Experiments:
    """Names are static, so each pair of them would force a compilation of its own."""
    return tuple(replace(experiment, names=NAMES) for experiment in experiments)
