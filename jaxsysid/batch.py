"""`fit_many`: one fit for each of many data sets."""

import collections
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Int, PRNGKeyArray

from jaxsysid import sizes
from jaxsysid._tools import is_traced, replace, take
from jaxsysid.data import Data, Experiments, as_experiments, unnamed
from jaxsysid.estimate import Estimate
from jaxsysid.fit import checked_arguments, fit_or_flag
from jaxsysid.methods.method import Method
from jaxsysid.models.block import Block
from jaxsysid.models.cascade import Cascade
from jaxsysid.status import Status

CHUNK_ENTRIES = 200_000_000  # samples times coefficients in one vectorised call: about 8 GB
IN_TURN = 32  # members in one call on a CPU, whatever the size of the batch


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
    if is_traced((key, members[:1])):
        raise ValueError("fit_many runs on the host. Inside a trace, use jax.vmap over fit.")
    if not model.open_blocks:
        return fit_stacks(model, members, method, key, vectorise=jax.default_backend() != "cpu")
    return Estimates(
        [
            _Member(fit_or_flag(model, member, method, jax.random.fold_in(key, i)), (), member)
            for i, member in enumerate(members)
        ]
    )


def fit_stacks(
    model: Cascade, members: list[Experiments], method: Method, key: PRNGKeyArray, vectorise: bool
) -> Estimates:
    """Fit members of one shape in one compiled call: together if `vectorise`, else in turn."""
    found: dict[int, _Member] = {}
    flat = [jax.tree.flatten(unnamed(member)) for member in members]
    groups = collections.defaultdict(list)
    for i, (leaves, structure) in enumerate(flat):
        groups[structure, tuple(leaf.shape for leaf in leaves)].append(i)
    for (structure, _), group in groups.items():
        size = _vector_size(model, members[group[0]], len(group)) if vectorise else IN_TURN
        for start in range(0, len(group), size):
            chunk = group[start : start + size]
            padded = np.resize(chunk, size)  # so that every chunk has the same compiled shape
            columns = zip(*(flat[i][0] for i in padded), strict=True)
            stacked = jax.tree.unflatten(structure, [np.stack(column) for column in columns])
            estimates = _fit_stack(model, stacked, method, key, padded, len(chunk), vectorise)
            estimates = jax.tree.map(np.array, take(jax.device_get(estimates), slice(len(chunk))))
            found |= {i: _Member(estimates, row, members[i]) for row, i in enumerate(chunk)}
    return Estimates([found[i] for i in range(len(members))])


def _vector_size(model: Cascade, member: Experiments, count: int) -> int:
    """The size of the fewest equal chunks that fit in memory."""
    entries = sizes.entries(model, member) + 8 * model.size**2
    return math.ceil(count / math.ceil(count * entries / CHUNK_ENTRIES))


@functools.partial(jax.jit, static_argnames="vectorise")
def _fit_stack(
    model: Cascade,
    stacked: Experiments,
    method: Method,
    key: PRNGKeyArray,
    indices: Int[Array, " rows"],
    count: int,
    vectorise: bool,
) -> Estimate:
    def one(row: ArrayLike) -> Estimate:
        experiments, index = take((stacked, indices), row)
        return fit_or_flag(model, experiments, method, jax.random.fold_in(key, index))

    rows = jnp.arange(len(indices))
    if vectorise:
        return jax.vmap(one)(rows)
    nothing = jax.tree.map(jnp.zeros_like, jax.eval_shape(one, rows[0]))
    return jax.lax.map(lambda row: jax.lax.cond(row < count, one, lambda _: nothing, row), rows)
