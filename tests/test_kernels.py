import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxsysid import kernels
from jaxsysid._tools import replace

i, j = np.meshgrid(np.arange(1, 13), np.arange(1, 13))
later = np.maximum(i, j)
covariance = jax.jit(lambda kernel: kernel.covariance(12))


@given(st.floats(0.3, 0.95), st.floats(0.1, 10), st.floats(-0.9, 0.9))
def test_kernels_match_their_textbook_formulas(decay, scale, neighbour):
    root = decay ** (1 / 3)
    with jax.enable_x64(True):
        for kernel, expected in [
            (kernels.TC(decay, scale), decay**later),
            (kernels.DC(decay, scale, neighbour), decay ** ((i + j) / 2) * neighbour ** abs(i - j)),
            (kernels.StableSpline(decay, scale), 1.5 * root ** (i + j + later) - decay**later / 2),
        ]:
            np.testing.assert_allclose(covariance(kernel), scale**2 * expected, 1e-6, 1e-12)


def test_the_adaptive_kernel_has_the_correlation_of_yule_and_walker(float64):
    first, second = 0.8, -0.6
    hyper = jnp.array([0, -2, np.arctanh(first), np.arctanh(second), 3])
    matrix = covariance(replace(kernels.Adaptive(), hyper=hyper))
    expected = [1, first]
    for _ in range(10):
        expected.append(first * (1 - second) * expected[-1] + second * expected[-2])
    np.testing.assert_allclose(matrix[0] / np.sqrt(matrix[0, 0] * np.diag(matrix)), expected, 1e-8)


@pytest.mark.parametrize("kind", [kernels.TC, kernels.DC, kernels.StableSpline, kernels.Adaptive])
def test_factors_stay_finite_in_float32_for_long_responses(kind):
    factors = jax.jit(lambda kernel: (kernel.whitener(200), kernel.colourer(200)))
    for decay in (0.01, 0.5, 0.999):
        whitener, colourer = factors(kind(decay))
        assert whitener.dtype == jnp.float32
        np.testing.assert_allclose(
            np.float64(whitener) @ np.float64(colourer), np.eye(200), atol=2e-3
        )
