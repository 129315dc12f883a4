"""Factors and inverses. All that the library asks of LAPACK goes through here.

jaxlib spreads a large batch of matrices over its pool of threads, and blocks one of those threads
until they are done. A few such calls at once hold the whole pool, for ever.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import threadpoolctl
from jaxtyping import Array, ArrayLike, Float

from jaxsysid._control import in_turns
from jaxsysid._tools import epsilon, precise

Matrix = Float[Array, "n n"]
Stack = Float[Array, "*batch n n"]
UNSPREAD = 100_000  # the sum of n³ over a batch. jaxlib spreads one from twice that
_LOCK = threading.Lock()
_LIMITS: list = []


def _in_small_batches(function: Callable[[Matrix], Matrix]) -> Callable[[Stack], Stack]:
    @jax.custom_batching.custom_vmap
    def each(matrices: Stack) -> Stack:
        if matrices.ndim == 2:
            return function(matrices)
        n = matrices.shape[-1]
        found = jax.lax.platform_dependent(
            matrices.reshape(-1, n, n),
            cpu=lambda flat: in_turns(function, flat, max(UNSPREAD // n**3, 1)),
            default=jax.vmap(function),
        )
        return found.reshape(matrices.shape)

    each.def_vmap(lambda size, batched, matrices: (each(matrices), True))
    return each


def _inverse(function: Callable[[Matrix], Matrix]) -> Callable[[Matrix], Matrix]:
    invert = jax.custom_jvp(_in_small_batches(function))

    @invert.defjvp
    @precise
    def _(primals: tuple[Matrix], tangents: tuple[Matrix]) -> tuple[Matrix, Matrix]:
        inverse = invert(*primals)
        return inverse, -inverse @ tangents[0] @ inverse

    return jax.jit(invert)


def _lower_factor(function: Callable[[Matrix], Matrix]) -> Callable[[Matrix], Matrix]:
    factor = jax.custom_jvp(function)

    @factor.defjvp
    @precise
    def _(primals: tuple[Matrix], tangents: tuple[Matrix]) -> tuple[Matrix, Matrix]:
        lower = factor(*primals)
        inverse = invert_lower(lower)
        share = jnp.tri(len(lower)) - jnp.eye(len(lower)) / 2
        return lower, lower @ (share * (inverse @ tangents[0] @ inverse.T))

    return jax.jit(factor)


@_inverse
def invert(matrix: Matrix) -> Matrix:
    return jnp.linalg.inv(matrix)


@_inverse
def invert_lower(matrix: Matrix) -> Matrix:
    return jax.scipy.linalg.solve_triangular(matrix, jnp.eye(len(matrix)), lower=True)


@_lower_factor
@_in_small_batches
def _plain_cholesky(matrix: Matrix) -> Matrix:
    return jax.lax.linalg.cholesky(matrix, symmetrize_input=False)


def padded_cholesky(matrix: Matrix, times: ArrayLike = 1) -> Matrix:
    """The lower factor, with the usual size of rounding errors added to the diagonal."""
    padding = times * 4 * len(matrix) ** 0.5 * epsilon() * jnp.abs(matrix)
    return _plain_cholesky(matrix + padding * jnp.eye(len(matrix)))


@_lower_factor
def cholesky(matrix: Matrix) -> Matrix:
    """The same, padded further if need be: a stepped input makes rounding errors add up."""
    return jax.lax.while_loop(
        lambda state: jnp.isnan(state[1][-1, -1]) & (state[0] < 5e6),
        lambda state: (state[0] * 20, padded_cholesky(matrix, state[0] * 20)),
        (jnp.full((), 1 / 20, float), jnp.full_like(matrix, jnp.nan)),
    )[1]


def solve_factored(lower: Matrix, vector: Float[Array, " n"]) -> Float[Array, " n"]:
    inverse = invert_lower(lower)
    return inverse @ vector @ inverse


def solve_positive(matrix: Matrix, vector: Float[Array, " n"]) -> Float[Array, " n"]:
    return solve_factored(cholesky(matrix), vector)


def gram(rows: Float[Array, "n samples"]) -> Matrix:
    """`rows @ rows.T`. For a few rows, XLA's batched product is far slower than plain sums."""
    return rows @ rows.T if len(rows) > 6 else jnp.sum(rows[:, None] * rows, axis=-1)


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """Between its small jobs, LAPACK's own threads would spin on the cores that XLA needs."""
    # The limit is the whole process's, so of fits that overlap, the last to end restores it.
    with _LOCK:
        _LIMITS.append(_libraries().limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _LOCK:
            _LIMITS.pop().restore_original_limits()


@functools.cache
def _libraries() -> threadpoolctl.ThreadpoolController:
    """Finding them takes as long as a small fit."""
    return threadpoolctl.ThreadpoolController()
