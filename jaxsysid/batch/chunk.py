"""Fitting one chunk of a batch."""

from typing import NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, ArrayLike, Int, PRNGKeyArray

from jaxsysid._compiling import EMITTERS, compiled
from jaxsysid._control import mapped
from jaxsysid._tools import blank, replace, take
from jaxsysid.batch.groups import Group, Indices
from jaxsysid.batch.hardware import Layout
from jaxsysid.data import Experiments
from jaxsysid.estimates.base import Estimate
from jaxsysid.fit import Model, family, fit_or_flag
from jaxsysid.methods.method import Method

SPLIT, WHOLE = PartitionSpec(None, "members"), PartitionSpec()
# Each core has its own chunk, so splitting an operation among them would only add waits.
ONE_CORE = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
# Only the new emitters vectorise well across members, and a simulation's loop needs few copies.
SIDE_BY_SIDE = ONE_CORE | {EMITTERS: True, "xla_cpu_copy_insertion_use_region_analysis": True}


class Settings(NamedTuple):
    model: Model
    method: Method
    key: PRNGKeyArray

    def fit(self, experiments: Experiments, index: Int[Array, ""] | int) -> Estimate:
        key = jax.random.fold_in(self.key, index) if self.method.SAMPLES else self.key
        return fit_or_flag(self.model, experiments, self.method, key)


class Chunk(NamedTuple):
    group: Group  # with the indices of these members alone
    estimates: Estimate  # stacked, on the host, and without their data


def fit_chunk(
    settings: Settings,
    members: list[Experiments],
    group: Group,
    mesh: Mesh,
    layout: Layout,
    indices: Indices,
) -> Chunk:
    group = group._replace(indices=indices)
    if family(settings.model).is_open(settings.model):
        (index,) = indices
        experiments = group.padded(members[index])
        estimate = replace(settings.fit(experiments, index).with_data(experiments), data=())
        return Chunk(group, jax.tree.map(lambda leaf: np.array(leaf)[None], estimate))

    shape = layout.turns, layout.width * mesh.size

    def spread(rows: np.ndarray) -> Array:
        """Repeats fill the spare places, so that every chunk has the same shape."""
        if len(rows) < shape[0] * shape[1]:
            rows = rows[np.arange(shape[0] * shape[1]) % len(rows)]
        rows = rows.reshape(shape + rows.shape[1:])
        return jax.make_array_from_callback(
            rows.shape, NamedSharding(mesh, SPLIT), rows.__getitem__
        )

    def trimmed(leaf: np.ndarray) -> np.ndarray:
        rows = leaf.reshape(shape[0] * shape[1], *leaf.shape[2:])
        return rows if len(rows) == len(indices) else rows[: len(indices)].copy()

    work = jax.tree.map(spread, (group.stacked([members[i] for i in indices]), indices))
    estimates = _PROGRAMS[layout.width > 1](settings, work, -(-len(indices) // shape[1]), mesh)
    return Chunk(group, jax.tree.map(trimmed, jax.device_get(estimates)))


def _fit_stack(settings: Settings, work: tuple, turns: ArrayLike, mesh: Mesh) -> Estimate:
    """`work` holds the experiments and the indices, with the axes of turns and members first."""

    @jax.shard_map(mesh=mesh, in_specs=(WHOLE, SPLIT, WHOLE), out_specs=SPLIT, check_vma=False)
    def on_each_device(settings: Settings, work: tuple, turns: ArrayLike) -> Estimate:
        def fitted(turn: Array) -> Estimate:
            return mapped(settings.fit)(*take(work, turn))

        every = jax.numpy.arange(len(work[1]))
        nothing = blank(fitted, every[0])
        return jax.lax.map(lambda t: jax.lax.cond(t < turns, fitted, lambda _: nothing, t), every)

    estimates = on_each_device(settings, work, turns)
    if mesh.is_multi_process:  # each process needs every result
        return jax.lax.with_sharding_constraint(estimates, NamedSharding(mesh, WHOLE))
    return estimates


_PROGRAMS = [compiled(own, static_argnames="mesh")(_fit_stack) for own in (ONE_CORE, SIDE_BY_SIDE)]
