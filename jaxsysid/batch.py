"""`fit_many`: one fit for each of many data sets."""

import collections
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Int, PRNGKeyArray

from jaxsysid import sizes
from jaxsysid._tools import take
from jaxsysid.data import Data, Experiments, as_experiments
from jaxsysid.estimate import Estimate
from jaxsysid.fit import checked_arguments, fit_or_flag
from jaxsysid.methods.method import Method
from jaxsysid.models.block import Block
from jaxsysid.models.cascade import Cascade
from jaxsysid.status import Status

CHUNK_ENTRIES = 200_000_000  # samples times coefficients in one vectorised call: about 8 GB


class Estimates(Sequence[Estimate]):
    """The estimates of a batch, in the order of its data sets."""

    def __init__(self, members: list[tuple[Estimate, int | None]]) -> None:
        self._members = members  # each an estimate, or a stack of them and a row

    def __len__(self) -> int:
        return len(self._members)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return Estimates(self._members[index])
        estimate, row = self._members[index]
        return estimate if row is None else take(estimate, row)

    @property
    def status(self) -> Int[np.ndarray, " members"]:
        return np.array([e.status if row is None else e.status[row] for e, row in self._members], int)

    @property
    def ok(self) -> Bool[np.ndarray, " members"]:
        return self.status == Status.OK

    def __repr__(self) -> str:
        counts = collections.Counter(Status(code).name for code in self.status)
        return f"Estimates({', '.join(f'{n} {name}' for name, n in counts.items())})"


def fit_many(
    model: Cascade | Block,
    datasets: Sequence[Data | Sequence[Data]],
    method: Method | None = None,
    *,
    key: PRNGKeyArray | None = None,
) -> Estimates:
    """Fit `model` to each data set on its own. A member that fails is flagged in `.ok`.

    Member `i` gets the key `jax.random.fold_in(key, i)`. On a GPU, members of one shape are fitted
    together if every size is given. On a CPU that is slower than fitting them in turn.
    """
    model, method, key = checked_arguments(model, method, key)
    if not isinstance(datasets, Sequence):
        raise TypeError("datasets must be a list, with one Data or list of Data for each system.")
    members = [as_experiments(data) for data in datasets]
    if model.open_blocks or jax.default_backend() == "cpu":
        fits = (fit_or_flag(model, m, method, jax.random.fold_in(key, i)) for i, m in enumerate(members))
        return Estimates([(estimate, None) for estimate in fits])
    return fit_vectorised(model, members, method, key)


def fit_vectorised(
    model: Cascade, members: list[Experiments], method: Method, key: PRNGKeyArray
) -> Estimates:
    found: dict[int, tuple[Estimate, int | None]] = {}
    for indices, stacked in _chunks(model, members):
        estimates = jax.device_get(_fit_stack(model, stacked, method, key, indices))
        found |= {index: (estimates, row) for row, index in enumerate(indices.tolist())}
    return Estimates([found[i] for i in range(len(members))])


def _chunks(model: Cascade, members: list[Experiments]) -> Iterator[tuple[np.ndarray, Experiments]]:
    """Stacks of members that share a shape. A group's stacks are equal, to compile only once."""
    groups = collections.defaultdict(list)
    flat = [jax.tree.flatten(member) for member in members]
    for i, (leaves, structure) in enumerate(flat):
        groups[structure, tuple(leaf.shape for leaf in leaves)].append(i)
    for (structure, _), group in groups.items():
        entries = sizes.entries(model, members[group[0]]) + 8 * model.size**2
        count = min(len(group), -(-len(group) * entries // CHUNK_ENTRIES))
        for indices in np.resize(group, (count, -(-len(group) // count))):
            columns = zip(*(flat[i][0] for i in indices), strict=True)
            yield indices, jax.tree.unflatten(structure, [np.stack(jax.device_get(c)) for c in columns])


@jax.jit
def _fit_stack(
    model: Cascade, stacked: Experiments, method: Method, key: PRNGKeyArray, indices: np.ndarray
) -> Estimate:
    def one(experiments: Experiments, index: jax.Array) -> Estimate:
        return fit_or_flag(model, experiments, method, jax.random.fold_in(key, index))

    return jax.vmap(one)(stacked, indices)
