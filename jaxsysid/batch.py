"""`fit_many`: one fit for each of many data sets."""

import collections
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Int, PRNGKeyArray

from jaxsysid._tools import blank, is_traced, replace, stack, take
from jaxsysid.data import Data, Experiments, unnamed
from jaxsysid.estimates.base import Estimate
from jaxsysid.fit import Model, checked_arguments, checked_data, family, fit_or_flag
from jaxsysid.methods.method import Method
from jaxsysid.status import Status

CHUNK_ENTRIES = 200_000_000  # samples times unknowns in one call: about 8 GB
MOST_TURNS = 32


class _Member(NamedTuple):
    estimates: Estimate  # one, or a stack
    row: int | tuple[()]
    data: Experiments


class Estimates(Sequence[Estimate]):
    """The estimates of a batch, in the order of its data sets."""

    def __init__(self, members: list[_Member]) -> None:
        self._members = members

    def __len__(self) -> int:
        return len(self._members)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return Estimates(self._members[index])
        estimates, row, data = self._members[index]
        return replace(take(estimates, row), data=data)

    @property
    def status(self) -> Int[np.ndarray, " members"]:
        return np.array([member.estimates.status[member.row] for member in self._members], int)

    @property
    def ok(self) -> Bool[np.ndarray, " members"]:
        return self.status == Status.OK

    def __repr__(self) -> str:
        counts = collections.Counter(Status(code).name for code in self.status)
        return f"Estimates({', '.join(f'{n} {name}' for name, n in counts.items())})"


def fit_many(
    model: Model,
    datasets: Sequence[Data | Sequence[Data]],
    method: Method | None = None,
    *,
    key: PRNGKeyArray | None = None,
) -> Estimates:
    """Fit `model` to each data set on its own. A member that fails is flagged in `.ok`.

    Member `i` gets the key `jax.random.fold_in(key, i)`. Members of one shape share a compiled
    call if every size is given, and are vectorised wherever that is faster.
    """
    model, method, key = checked_arguments(model, method, key)
    if not isinstance(datasets, Sequence):
        raise TypeError("datasets must be a list, with one Data or list of Data for each system.")
    members = [checked_data(model, data) for data in datasets]
    if is_traced((key, members[:1])):
        raise ValueError("fit_many runs on the host. Inside a trace, use jax.vmap over fit.")
    if not family(model).is_open(model):
        budget = family(model).CPU_ENTRIES if jax.default_backend() == "cpu" else CHUNK_ENTRIES
        found = fit_stacks(model, dict(enumerate(members)), method, key, budget)
        return Estimates([found[i] for i in range(len(members))])
    return Estimates(
        [
            _Member(fit_or_flag(model, member, method, jax.random.fold_in(key, i)), (), member)
            for i, member in enumerate(members)
        ]
    )


def fit_stacks(
    model: Model, members: dict[int, Experiments], method: Method, key: PRNGKeyArray, budget: int
) -> dict[int, _Member]:
    """Fit members of one shape by one program, vectorised as far as `budget` entries allow."""
    kind = family(model)
    found: dict[int, _Member] = {}
    flat = {i: jax.tree.flatten(unnamed(member)) for i, member in members.items()}
    groups = collections.defaultdict(list)
    for i, (leaves, structure) in flat.items():
        groups[structure, tuple(leaf.shape for leaf in leaves)].append(i)
    remedies, retries = {}, collections.defaultdict[Any, dict](dict)
    for (structure, _), group in groups.items():
        turns, width = _layout(kind.entries(model, members[group[0]], method), len(group), budget)
        for start in range(0, len(group), turns * width):
            chunk = group[start : start + turns * width]
            padded = np.resize(chunk, (turns, width))  # so that every chunk has the same shape
            columns = zip(*(flat[i][0] for i in padded.flat), strict=True)
            stacked = jax.tree.unflatten(structure, [np.stack(column) for column in columns])
            estimates = _fit_stack(model, stacked, method, key, padded, len(chunk))
            estimates = jax.tree.map(np.array, take(jax.device_get(estimates), slice(len(chunk))))
            found |= {i: _Member(estimates, row, members[i]) for row, i in enumerate(chunk)}
            for row in np.flatnonzero(kind.troubled(estimates)):
                member = members[chunk[row]]
                if remedy := kind.remedy(model, unnamed(member), method, take(estimates, row)):
                    remedies[settings := jax.tree.structure(remedy)] = remedy
                    retries[settings][chunk[row]] = member
    for settings, (mended, mending) in remedies.items():
        found |= fit_stacks(mended, retries[settings], mending, key, budget)
    return found


def _layout(entries: int, count: int, budget: int) -> tuple[int, int]:
    """How many turns one call takes, and how many members are fitted together in each.

    Turns share their working memory, which a CPU is slow to hand out afresh.
    """
    if not budget:
        return MOST_TURNS, 1
    needed = min(math.ceil(count * entries / budget), count)
    most = np.clip(CHUNK_ENTRIES // max(budget, entries), 1, MOST_TURNS)
    return math.ceil(needed / math.ceil(needed / most)), math.ceil(count / needed)


@jax.jit
def _fit_stack(
    model: Model,
    stacked: Experiments,
    method: Method,
    key: PRNGKeyArray,
    indices: Int[Array, "turns width"],
    count: int,
) -> Estimate:
    def one(row: ArrayLike) -> Estimate:
        experiments, index = take((stacked, indices.ravel()), row)
        return fit_or_flag(model, experiments, method, jax.random.fold_in(key, index))

    def turn(rows: Int[Array, " width"]) -> Estimate:
        return jax.vmap(one)(rows) if len(rows) > 1 else stack([one(rows[0])])

    rows = jnp.arange(indices.size).reshape(indices.shape)
    nothing = blank(turn, rows[0])
    results = jax.lax.map(lambda r: jax.lax.cond(r[0] < count, turn, lambda _: nothing, r), rows)
    return jax.tree.map(lambda leaf: leaf.reshape(indices.size, *leaf.shape[2:]), results)
