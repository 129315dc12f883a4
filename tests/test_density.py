"""Kernel densities and criteria, against plain sums in NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

import jaxsysid as sid
from jaxsysid.methods import density, robust

N = 2000
RNG = np.random.default_rng(0)
SAMPLES = {
    "Gaussian": RNG.normal(size=N),
    "Cauchy": RNG.standard_cauchy(N),
    "one gross error": np.append(RNG.normal(size=N - 1), 1e6),
    "quantised": np.repeat([0.0, 1.0], [1600, 400]),
    "two far clusters": RNG.normal(size=N) + 1e4 * (np.arange(N) % 3 == 0),
    "far wider than the kernel": 1e3 * RNG.normal(size=N),
}
slope_of_potential = jax.jit(jax.value_and_grad(sid.information_potential))


def plain_potential(errors, bandwidth):
    differences = errors[:, None] - errors
    kernel = stats.norm.pdf(differences, scale=2**0.5 * bandwidth)
    return kernel.mean(), -(kernel * differences).sum(axis=1) / (bandwidth * len(errors)) ** 2


@pytest.mark.parametrize("name", SAMPLES)
def test_the_binned_potential_and_its_gradient_match_the_exact_sum(name):
    errors = SAMPLES[name].astype(np.float32)
    value, gradient = slope_of_potential(errors, 0.2)
    expected, slope = plain_potential(errors.astype(float), 0.2)
    assert value == pytest.approx(expected, rel=3e-4)
    assert np.linalg.norm(gradient - slope) < 1e-3 * np.linalg.norm(slope)


@given(st.floats(-9, 9), st.floats(0.02, 3))
def test_the_potential_scales_with_the_units(exponent, bandwidth):
    errors, unit = SAMPLES["Cauchy"].astype(np.float32), np.float32(10**exponent)
    scaled, plain = (slope_of_potential(k * errors, float(k * bandwidth))[0] for k in (unit, 1))
    assert float(scaled * unit) == pytest.approx(float(plain), rel=1e-3)


def test_the_potential_is_the_integral_of_the_squared_density():
    errors = SAMPLES["Gaussian"][:20]
    squared = integrate.quad(lambda x: stats.norm.pdf(x, errors, 0.3).mean() ** 2, -9, 9)[0]
    with_a_gap = np.append(errors, np.nan)
    assert sid.information_potential(with_a_gap, 0.3) == pytest.approx(squared, rel=1e-5)
    assert sid.renyi_entropy(with_a_gap, 0.3) == pytest.approx(-np.log(squared), rel=1e-5)


def test_the_joint_entropy_sees_dependence():
    covariance = np.array([[1, 0.9], [0.9, 1]])
    errors = RNG.multivariate_normal([0, 0], covariance, N)
    smoothed = covariance + np.diag([0.3, 0.5]) ** 2
    expected = np.log(4 * np.pi) + np.linalg.slogdet(smoothed)[1] / 2
    assert sid.renyi_entropy(errors, [0.3, 0.5]) == pytest.approx(expected, abs=0.04)


def test_leave_one_out_sums_and_their_derivatives_match_the_exact_ones(float64):
    x, weight = 4 * SAMPLES["Gaussian"][:300], RNG.random(300)

    def exact(x, weight):
        return (jnp.exp(-((x[:, None] - x) ** 2) / 2) * (1 - jnp.eye(300))) @ weight

    def slopes(sums):
        cost = jax.value_and_grad(lambda *both: jnp.log(sums(*both) + 0.1).sum(), (0, 1))
        return jax.tree.leaves(jax.jit(cost)(x, weight))

    binned = slopes(lambda x, weight: density.neighbours(x, weight, 512))
    for found, expected in zip(binned, slopes(exact), strict=True):
        assert np.linalg.norm(found - expected) < 1e-3 * np.linalg.norm(expected)


quantile = jax.jit(robust.quantile)


@given(st.integers(0, 2**32 - 1), st.floats(0.01, 0.99))
def test_quantiles_by_bisection_are_order_statistics(seed, share):
    rng = np.random.default_rng(seed)
    x, known = rng.standard_cauchy((1, 101)).astype(np.float32), rng.random((1, 101)) < 0.7
    found = quantile(x, known, share).item()
    assert np.mean(x[known] < found) < share + 1e-6 and np.mean(x[known] <= found) > share - 1e-6


def test_the_criteria_have_their_textbook_values():
    errors = 3 * SAMPLES["Gaussian"]
    potential, square = plain_potential(errors, 0.5)[0], np.mean(errors**2)
    assert sid.criteria.Squared()(errors) == pytest.approx(square, rel=1e-5)
    assert sid.criteria.Renyi(0.5)(errors) == pytest.approx(square - np.log(potential), rel=1e-5)
    assert sid.criteria.Renyi.as_printed(0.5)(errors) == pytest.approx(square + potential, rel=1e-5)


def test_the_adaptive_entropy_is_near_the_true_one_and_survives_degenerate_errors():
    entropy = jax.jit(jax.value_and_grad(lambda errors: sid.criteria.Entropy()(errors)))
    for law in (stats.norm(0, 3), stats.laplace(0, 1e-6), stats.t(2)):
        assert entropy(law.rvs(N, random_state=1))[0] == pytest.approx(law.entropy(), abs=0.08)
    for errors in (RNG.permutation(SAMPLES["quantised"]), np.zeros(N), SAMPLES["one gross error"]):
        assert all(np.isfinite(part).all() for part in entropy(errors))


def test_a_bad_bandwidth_is_named():
    with pytest.raises(ValueError, match="bandwidth must be positive"):
        sid.renyi_entropy([1, 2], 0.0)
    with pytest.raises(ValueError, match="3 bandwidths for 2 channels"):
        sid.renyi_entropy(np.ones((5, 2)), [1, 1, 1])
