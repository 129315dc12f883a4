"""Experiments laid end to end, and the checks on their values."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxsysid._tools import epsilon, replace
from jaxsysid.data import Experiments, with_past
from jaxsysid.status import FitError, Status

MOST_ENTRIES = 250_000_000  # samples times unknowns: the Jacobian is held in memory


class Record(eqx.Module):
    """Any number of experiments as one signal, for a model that looks `memory` samples back.

    Each experiment follows its own past inputs, over which the output is unobserved.
    """

    u: Float[Array, "memory+time *inputs"]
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

    def excerpt(self, samples: int, memory: int) -> "Record":
        """The stretch of at most so many samples whose output moves most, for a shorter memory."""
        samples = min(samples, len(self.y))
        # Counting the large deviations gives no say to a few gross errors.
        away = jnp.abs(self.y - jnp.mean(self.y, where=self.observed))
        large = away > jnp.mean(away, where=self.observed) / 2
        moves = jnp.cumsum(jnp.pad(self.observed * (1 + 3 * large.astype(int)), (1, 0)))
        return self.window(jnp.argmax(moves[samples:] - moves[:-samples]), samples, memory)

    def window(self, start: Array, samples: int, memory: int) -> "Record":
        spare = len(self.u) - len(self.y) - memory
        outputs, inputs = (
            {"y": self.y, "observed": self.observed},
            {"u": self.u, "guessed": self.guessed},
        )
        cut = jax.lax.dynamic_slice_in_dim
        return replace(
            self,
            **jax.tree.map(lambda x: cut(x, start, samples), outputs),
            **jax.tree.map(lambda x: cut(x, start + spare, samples + memory), inputs),
        )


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
    inputs = [xp.asarray(x, dtype) for e in experiments for x in (e.past, e.u) if x is not None]
    y = xp.concatenate([xp.asarray(e.y, dtype) for e in experiments])

    def constant(x: Any) -> Any:
        """For each channel."""
        low = xp.where(xp.isnan(x), xp.inf, x).min(axis=0)
        high = xp.where(xp.isnan(x), -xp.inf, x).max(axis=0)
        return high - low <= 100 * epsilon() * xp.abs(high)

    def joined(parts: list[Any]) -> Any:
        """One number may be the past of every channel."""
        channels = experiments[0].inputs
        return xp.concatenate(
            [xp.broadcast_to(x.reshape(len(x), -1), (len(x), channels)) for x in parts]
        )

    return {
        Status.INPUT_NOT_FINITE: ~xp.stack([xp.isfinite(x).all() for x in inputs]).all(),
        Status.OUTPUT_INFINITE: xp.isinf(y).any(),
        Status.TOO_FEW_SAMPLES: xp.isfinite(y).sum() < fewest,
        Status.CONSTANT_INPUT: not steady and constant(joined(inputs)).any(),
        Status.CONSTANT_OUTPUT: constant(y.ravel()),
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
    elif found[0] == Status.CONSTANT_OUTPUT:
        detail = ", ".join(experiments[0].labels[1])
    elif found[0] == Status.CONSTANT_INPUT:
        u = np.concatenate([e.u.reshape(len(e.u), -1) for e in experiments])
        sizes = np.ptp(u, axis=0) / np.maximum(np.abs(u).max(axis=0), np.finfo(float).tiny)
        detail = experiments[0].labels[0][sizes.argmin()]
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
