"""Experiments laid end to end, and the checks on their values."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxsysid._tools import epsilon
from jaxsysid.data import Experiments, with_past
from jaxsysid.status import FitError, Status

MOST_ENTRIES = 250_000_000  # samples times unknowns: the Jacobian is held in memory


class Record(eqx.Module):
    """Any number of experiments as one signal, for a model that looks `memory` samples back.

    Each experiment follows its own past inputs, over which the output is unobserved.
    """

    u: Float[Array, " memory+time"]
    y: Float[Array, " time"]
    observed: Bool[Array, " time"]
    guessed: Bool[Array, " memory+time"] | None  # inputs that stand in for an unknown past
    starts: int = eqx.field(static=True)  # how many experiments have one

    def __init__(self, experiments: Experiments, memory: int) -> None:
        self.u = jnp.concatenate([with_past(e.u, e.past, memory) for e in experiments])
        y = jnp.concatenate(
            [jnp.pad(e.y, (memory, 0), constant_values=jnp.nan) for e in experiments]
        )[memory:]
        self.observed = ~jnp.isnan(y)
        self.y = jnp.where(self.observed, y, 0)
        guessed = np.concatenate(
            [np.arange(memory + len(e.u)) < memory * (e.past is None) for e in experiments]
        )
        self.guessed = jnp.asarray(guessed) if guessed.any() else None
        self.starts = sum(e.past is None for e in experiments)


def separate(
    signal: Float[Array, " time"], experiments: Experiments, memory: int
) -> tuple[Array, ...]:
    """Each experiment's part of a signal that lies along a record's output."""
    ends = np.cumsum([memory + len(e.y) for e in experiments]) - memory
    return tuple(signal[end - len(e.y) : end] for e, end in zip(experiments, ends, strict=True))


def faults(
    experiments: Experiments, fewest: int, xp: Any = jnp, steady: bool = False
) -> dict[Status, Any]:
    """What is wrong with the values, if anything, computed by `jax.numpy` or by `numpy`.

    `steady` allows an input that is constant, or absent.
    """
    dtype = jnp.result_type(float)
    inputs = [part for e in experiments for part in (e.past, e.u) if part is not None]
    u = xp.concatenate([xp.asarray(part, dtype).ravel() for part in inputs])
    y = xp.concatenate([xp.asarray(e.y, dtype) for e in experiments])

    def constant(x: Any) -> Any:
        low = xp.where(xp.isnan(x), xp.inf, x).min()
        high = xp.where(xp.isnan(x), -xp.inf, x).max()
        return high - low <= 100 * epsilon() * xp.abs(high)

    return {
        Status.INPUT_NOT_FINITE: ~xp.isfinite(u).all(),
        Status.OUTPUT_INFINITE: xp.isinf(y).any(),
        Status.TOO_FEW_SAMPLES: xp.isfinite(y).sum() < fewest,
        Status.CONSTANT_INPUT: not steady and constant(u),
        Status.CONSTANT_OUTPUT: constant(y),
    }


def check(experiments: Experiments, fewest: int, steady: bool = False) -> None:
    """Raise for the first fault, naming the row where there is one."""
    with np.errstate(all="ignore"):
        found = [status for status, bad in faults(experiments, fewest, np, steady).items() if bad]
    if not found:
        return
    detail = ""
    if found[0] == Status.TOO_FEW_SAMPLES:
        count = sum(np.isfinite(e.y).sum() for e in experiments)
        detail = f"{count} given, at least {fewest} needed"
    elif found[0] == Status.INPUT_NOT_FINITE:
        detail = _first_row(experiments, "u") or _first_row(experiments, "past")
    elif found[0] == Status.OUTPUT_INFINITE:
        detail = _first_row(experiments, "y")
    raise FitError(found[0], detail)


def check_size(entries: int, model: object) -> None:
    if entries > MOST_ENTRIES:
        raise ValueError(
            f"Samples times unknowns is {entries:,} for {model}, and the limit is "
            f"{MOST_ENTRIES:,}. Decimate or shorten the record, or use fewer unknowns."
        )


def _first_row(experiments: Experiments, field: str) -> str:
    for number, experiment in enumerate(experiments):
        if (values := getattr(experiment, field)) is None:
            continue
        rows = np.nonzero(np.isinf(values) if field == "y" else ~np.isfinite(values))[0]
        if len(rows):
            which = f" in experiment {number}" if len(experiments) > 1 else ""
            return f"first at row {rows[0]} of {field}{which}, counting from 0"
    return ""
