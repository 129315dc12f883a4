"""Loops and branches with batching rules of their own, against JAX's."""

import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from jaxsysid._control import queued_loop, when


def collatz(loop, start, limit):
    def step(state):
        return jnp.where(state[0] % 2, 3 * state[0] + 1, state[0] // 2), state[1] + 1

    return loop(lambda state: (state[0] > 1) & (state[1] < limit), step, (start, 0))


@jax.jit
def both(starts, limits):
    """With limits of each member's own, with one for all, and in a batch of batches."""

    def run(loop):
        def one(start, limit):
            return collatz(loop, start, limit)

        shared = jax.vmap(one, (0, None))
        nested = jax.vmap(shared, (None, 0))(starts, limits[:3])
        return jax.vmap(one)(starts, limits), shared(starts, limits[0]), nested

    return run(queued_loop), run(jax.lax.while_loop)


@given(st.integers(0, 2**31))
def test_a_queue_gives_each_member_what_a_plain_loop_does(seed):
    rng = np.random.default_rng(seed)
    queued, plain = both(rng.integers(1, 200, 37), rng.integers(0, 120, 37))
    jax.tree.map(np.testing.assert_array_equal, queued, plain)


def test_a_branch_is_skipped_when_no_member_needs_it():
    calls = []

    def compute(x):
        jax.debug.callback(lambda: calls.append(1))
        return -x

    flip = jax.jit(jax.vmap(lambda x: when(x < 0, lambda: compute(x), x)))
    assert flip(jnp.array([1.0, 2.0])).tolist() == [1, 2] and not calls
    assert flip(jnp.array([1.0, -2.0])).tolist() == [1, 2]
    jax.effects_barrier()
    assert calls
