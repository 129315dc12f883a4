"""Branches and loops that stay fast in a batch, and on a GPU."""

import contextvars
import os
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from jaxsysid._tools import choose, stack, take

T = TypeVar("T")

SHARE = 8  # one in so many members of a batch takes a step at a time
FILLS_A_GPU = 2**28  # numbers in a step: with fewer, launching its kernels takes the time


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def unrolled(times: int) -> int:
    """For a `scan` of small steps. A GPU pays for each step's launch, and a CPU for compiling."""
    return 1 if on_cpu() else times


def mapped(function: Callable[..., T]) -> Callable[..., T]:
    """`vmap`, except for a batch of one, whose branches and loops it would turn into selections."""

    def each(*arguments: Any) -> T:
        if len(jax.tree.leaves(arguments)[0]) > 1:
            return jax.vmap(function)(*arguments)
        return stack([function(*take(arguments, 0))])

    return each


def in_turns(function: Callable[[Array], Array], rows: Array, most: int) -> Array:
    """`vmap` over at most so many rows at a time. Turns are equal, so only one is compiled."""
    if len(rows) <= most:
        return jax.vmap(function)(rows)
    width = -(-len(rows) // -(-len(rows) // most))
    filled = jnp.concatenate([rows, rows[: -len(rows) % width]])
    return jax.lax.map(function, filled, batch_size=width)[: len(rows)]


def carrying(job: Callable[..., T], device: Any = None) -> Callable[..., T]:
    """For another thread: the job under this one's precision, device and context."""
    x64, device = jax.config.jax_enable_x64, device or jax.config.jax_default_device  # type: ignore[attr-defined]
    context = contextvars.copy_context()

    def carried(*arguments: Any) -> T:
        with jax.enable_x64(x64), jax.default_device(device):
            return context.copy().run(job, *arguments)

    return carried


def when(condition: Bool[Array, ""], compute: Callable[[], T], default: T) -> T:
    """`lax.cond`, except that under `vmap` it is skipped if no member of the batch needs it."""
    result = jax.lax.cond(_anywhere(condition), compute, lambda: default)
    return choose(condition, result, default)


@jax.custom_batching.custom_vmap
def _anywhere(condition: Bool[Array, ""]) -> Bool[Array, ""]:
    return condition


_anywhere.def_vmap(lambda size, batched, conditions: (_anywhere(conditions.any()), False))


def queued_loop(going: Callable[[T], Bool[Array, ""]], step: Callable[[T], T], state: T) -> T:
    """`lax.while_loop`, except that under `vmap` a member that is done gives up its place.

    The usual rule steps every member until the last is done. Here the unfinished ones queue for
    a few places, so the work follows the mean number of steps and not the greatest.
    """
    leaves, tree = jax.tree.flatten(state)
    (test, seen), (body, used) = _explicit(going, state), _explicit(step, state)

    def plain(leaves: list[Array], seen: list[Array], used: list[Array]) -> list[Array]:
        return jax.lax.while_loop(lambda x: test(x, seen)[0], lambda x: body(x, used), leaves)

    loop = jax.custom_batching.custom_vmap(plain)

    @loop.def_vmap
    def batched(size: int, mapped: list, *arguments: list[Array]) -> tuple[list[Array], list[bool]]:
        leaves, seen, used = arguments
        _, seen_axes, used_axes = axes = [[0 if m else None for m in part] for part in mapped]
        each = sum(
            jnp.size(x) for x, m in zip(leaves + used, mapped[0] + mapped[2], strict=True) if m
        )
        places = max(size // SHARE, 1 if on_cpu() else FILLS_A_GPU * size // max(each, 1))
        if 2 * places > size:
            return jax.vmap(plain, axes)(*arguments), [True] * len(leaves)

        def waiting(leaves: list[Array]) -> Bool[Array, " size"]:
            return jax.vmap(test, (0, seen_axes))(leaves, seen)[0]

        def serve(leaves: list[Array]) -> list[Array]:
            (rows,) = jnp.nonzero(waiting(leaves), size=places, fill_value=size)
            read = jnp.where(rows < size, rows, rows[0])
            own = [x[read] if m else x for x, m in zip(used, mapped[2], strict=True)]
            stepped = jax.vmap(body, (0, used_axes))([x[read] for x in leaves], own)
            return [
                x.at[rows].set(new, mode="drop") for x, new in zip(leaves, stepped, strict=True)
            ]

        pairs = zip(leaves, mapped[0], strict=True)
        leaves = [x if m else jnp.broadcast_to(x, (size, *jnp.shape(x))) for x, m in pairs]
        return jax.lax.while_loop(lambda x: waiting(x).any(), serve, leaves), [True] * len(leaves)

    return jax.tree.unflatten(tree, loop(leaves, seen, used))


def _explicit(function: Callable[[Any], Any], state: Any) -> tuple[Callable[..., list], list]:
    """A function of leaves, and of the arrays that it closed over, which are returned beside it."""
    closed = jax.make_jaxpr(function)(state)
    return lambda leaves, used: jax.core.eval_jaxpr(closed.jaxpr, used, *leaves), list(
        closed.consts
    )
