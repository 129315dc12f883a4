"""Which members of a batch share a compiled program, and their data in one stack."""

import collections
from collections.abc import Callable, Iterable
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Int

from jaxsysid._tools import take
from jaxsysid.data import Data, Experiments
from jaxsysid.padding import stacked

Indices = Int[np.ndarray, " members"]


class Group(NamedTuple):
    """Members whose records are padded to common lengths. Padding changes no result."""

    indices: Indices
    lengths: Int[np.ndarray, "experiments 2"]  # of each record, and of its past

    def stacked(self, members: list[Experiments]) -> Experiments:
        """The members' experiments, each array with a new first axis."""
        pairs = zip(zip(*members, strict=True), self.lengths, strict=True)
        return tuple(stacked(column, *lengths) for column, lengths in pairs)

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
