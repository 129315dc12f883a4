"""The estimates of a batch."""

import collections
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Int, PyTree

from jaxsysid._tools import replace, take
from jaxsysid.batch.chunk import Chunk
from jaxsysid.data import Experiments
from jaxsysid.estimates.base import Estimate
from jaxsysid.status import FitError, Status

MAPPED = 32  # members at a time: a band takes hundreds of simulations of each


class Estimates(Sequence[Estimate]):
    """In the order of the data sets. A slice, a mask or a list of indices selects several."""

    def __init__(
        self, chunks: list[Chunk], members: list[Experiments], places: np.ndarray | None = None
    ) -> None:
        if places is None:
            places = np.zeros((len(members), 4), int)  # member, chunk, row, status
            for number, (group, estimates) in enumerate(chunks):  # a refit comes later, and stays
                columns = group.indices, number, np.arange(len(group.indices)), estimates.status
                places[group.indices] = np.column_stack(np.broadcast_arrays(*columns))
        self._chunks, self._members, self._places = chunks, members, places

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: Any) -> Any:
        if (places := self._places[index]).ndim > 1:
            return Estimates(self._chunks, self._members, places)
        member, chunk, row, _ = places
        return take(self._chunks[chunk].estimates, row).with_data(self._members[member])

    @property
    def status(self) -> Int[np.ndarray, " members"]:
        return self._places[:, 3].copy()

    @property
    def ok(self) -> Bool[np.ndarray, " members"]:
        return self.status == Status.OK

    def map(self, function: Callable[[Estimate], PyTree]) -> PyTree[np.ndarray]:
        """A JAX function of each estimate, compiled, with the results stacked along a first axis.

        It sees `data` as it was fitted, so a short record may end in missing samples.
        """
        if not len(self):
            raise ValueError("There are no estimates to map over.")
        if not self.ok.all():
            member, *_, status = self._places[np.argmin(self.ok)]
            raise FitError(Status(status), f"member {member}; select estimates[estimates.ok]")
        mapped, results = jax.jit(jax.vmap(function)), []
        order = np.argsort(self._places[:, 1], kind="stable")
        width = min(np.bincount(self._places[:, 1]).max(), MAPPED)
        for own in np.split(order, np.flatnonzero(np.diff(self._places[order, 1])) + 1):
            for start in range(0, len(own), width):
                part = own[start : start + width]
                members, chunks, rows, _ = self._places[np.resize(part, width)].T
                group, estimates = self._chunks[chunks[0]]
                data = group.stacked([self._members[i] for i in members])
                result = mapped(replace(take(estimates, rows), data=data))
                results.append(take(jax.device_get(result), slice(len(part))))
        return jax.tree.map(lambda *parts: _joined(parts)[np.argsort(order)], *results)

    def __repr__(self) -> str:
        counts = collections.Counter(Status(code).name for code in self.status)
        return f"Estimates({', '.join(f'{n} {name}' for name, n in counts.items())})"


def _joined(parts: tuple[np.ndarray, ...]) -> np.ndarray:
    if len(shapes := {part.shape[1:] for part in parts}) > 1:
        raise ValueError(f"The function must give one shape for every member, not {shapes}.")
    return np.concatenate(parts)
