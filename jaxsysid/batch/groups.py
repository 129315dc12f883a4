"""Which members of a batch share a compiled program, and their data in one stack."""

import collections
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Int

from jaxsysid._tools import replace, take
from jaxsysid.data import NAMES, Data, Experiments

Indices = Int[np.ndarray, " members"]


class Group(NamedTuple):
    """Members whose records are padded to common lengths. Padding changes no result."""

    indices: Indices
    lengths: Int[np.ndarray, "experiments 2"]  # of each record, and of its past

    def stacked(self, members: list[Experiments]) -> Experiments:
        """The members' experiments, each array with a new first axis."""
        pairs = zip(zip(*members, strict=True), self.lengths, strict=True)
        return tuple(_stacked(column, *lengths) for column, lengths in pairs)

    def padded(self, member: Experiments) -> Experiments:
        return take(self.stacked([member]), 0)


def grouped(
    members: list[Experiments], indices: Iterable[int], spare: Callable[[Experiments], float]
) -> list[Group]:
    """Short records join longer ones, unless parting them saves more than `spare` samples."""
    forms = collections.defaultdict(list)
    for i in indices:
        forms[tuple(map(_form, members[i]))].append(i)
    groups = []
    for alike in forms.values():
        lengths = np.array([[_lengths(e) for e in members[i]] for i in alike])
        order = np.lexsort(-np.vstack([lengths[..., 0].T, lengths[..., 0].sum(axis=1)]))
        rest, lengths = np.array(alike)[order], lengths[order]
        worthwhile = spare(members[rest[0]])
        while len(rest):
            # Were a group to start at each member: its lengths, and the samples that would save.
            longest = np.maximum.accumulate(lengths[::-1, :, 0])[::-1].sum(axis=1)
            saved = (longest[0] - longest) * np.arange(len(rest), 0, -1)
            if not worthwhile:
                saved = np.any(lengths[..., 0] != lengths[0, :, 0], axis=1)
            end = np.argmax(np.append(saved > worthwhile, True))
            groups.append(Group(rest[:end], lengths[:end].max(axis=0)))
            rest, lengths = rest[end:], lengths[end:]
    return groups


def _form(e: Data) -> tuple:
    """All of an experiment's shape that padding cannot change."""
    x0 = e.x0 is not None and (jax.tree.structure(e.x0), *map(np.shape, jax.tree.leaves(e.x0)))
    return e.u.shape[1:], e.y.shape[1:], None if e.past is None else e.past.shape[1:], x0


def _lengths(e: Data) -> tuple[int, int]:
    return len(e.y), 0 if e.past is None else len(e.past)


def _stacked(column: tuple[Data, ...], samples: int, lags: int) -> Data:
    """An output is continued by missing samples, and an input holds its first and last value."""
    first = column[0]
    return replace(
        first,
        u=_rows([e.u for e in column], samples),
        y=_rows([e.y for e in column], samples, np.nan),
        past=_rows([e.past[::-1] for e in column], lags)[:, ::-1] if lags else None,  # type: ignore[index]
        dt=np.array([e.dt for e in column]),
        x0=first.x0 if first.x0 is None else jax.tree.map(_listed, *(e.x0 for e in column)),
        names=NAMES,
    )


def _listed(*leaves: Any) -> np.ndarray:
    return np.array(leaves)


def _rows(signals: list[Any], length: int, fill: float | None = None) -> np.ndarray:
    rows = np.empty((len(signals), length, *signals[0].shape[1:]), jax.numpy.result_type(float))
    with np.errstate(over="ignore"):  # the fit flags an infinity
        for row, signal in zip(rows, signals, strict=True):
            row[: len(signal)] = signal
            if len(signal) < length:
                row[len(signal) :] = row[len(signal) - 1] if fill is None else fill
    return rows
