"""Factors and inverses against NumPy and JAX's own, and the size of their batches."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import threadpoolctl

import jaxsysid as sid
from jaxsysid import _linalg


def positive(*shape):
    rows = np.random.default_rng(0).normal(size=(*shape, 2 * shape[-1]))
    return rows @ rows.swapaxes(-1, -2)


def found(matrix):
    lower = _linalg.cholesky(matrix)
    solution = _linalg.solve_positive(matrix, matrix[0] ** 2)
    return lower, _linalg.invert_lower(lower), _linalg.invert(matrix + lower), solution


def expected(matrix):
    lower, inverse = jnp.linalg.cholesky(matrix), jnp.linalg.inv
    return lower, inverse(lower), inverse(matrix + lower), inverse(matrix) @ matrix[0] ** 2


def test_nested_batches_that_do_not_divide_evenly(float64):
    matrices = positive(7, 3, 23)
    results = jax.jit(jax.vmap(jax.vmap(found)))(matrices)
    for own, theirs in zip(results, jax.vmap(jax.vmap(expected))(matrices), strict=True):
        np.testing.assert_allclose(own, theirs, atol=1e-9)


def test_second_derivatives_are_those_of_jax(float64):
    def bend(function):
        def cost(x):
            return sum(jnp.sin(part).sum() for part in function(positive(3) + jnp.outer(x, x)))

        return jax.jit(jax.hessian(cost))(np.array([0.3, -0.5, 0.8]))

    np.testing.assert_allclose(bend(found), bend(expected), rtol=1e-8)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="only a CPU has the pool")
@pytest.mark.parametrize(
    "model",
    [
        sid.WienerHammerstein(sid.FIR(32), sid.Spline(24), sid.FIR(32)),
        sid.StateSpace(
            lambda x, u, p: p @ jnp.cos(u * jnp.arange(30)), lambda x, *_: x, [1.0] * 30, 0.0
        ),
    ],
    ids=str,
)
def test_no_batch_is_large_enough_for_jaxlib_to_spread_and_so_deadlock(model, key):
    fit = jax.jit(jax.vmap(lambda u, y: sid.fit(model, sid.Data(u, y), key=key).model))
    text = fit.lower(*np.ones((2, 16, 200))).as_text()
    shapes = re.findall(r"custom_call @lapack.*: \(tensor<([\dx]+)xf32>", text)
    assert len(shapes) > 2
    for *batch, _, n in (list(map(int, shape.split("x"))) for shape in shapes):
        assert np.prod(batch) == 1 or np.prod(batch) * n**3 < 200_000


def test_fits_that_overlap_leave_the_users_threads_as_they_were():
    def threads():
        return {
            x["num_threads"] for x in threadpoolctl.threadpool_info() if x["user_api"] == "blas"
        }

    first, second = _linalg.one_blas_thread(), _linalg.one_blas_thread()
    with threadpoolctl.threadpool_limits(2):
        first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
        assert 1 in threads()
        second.__exit__(None, None, None)
        assert threads() == {2}
