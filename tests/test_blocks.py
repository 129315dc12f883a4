import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.interpolate
import scipy.signal
from hypothesis import given
from hypothesis import strategies as st
from numpy.polynomial.legendre import legval

import jaxsysid as sid
from jaxsysid.models import scales

pytestmark = pytest.mark.usefixtures("float64")
seeds = st.integers(0, 2**16)


def test_an_impulse_gives_the_taps_in_order():
    assert sid.FIR.from_taps([0, 1, 0.5])([1, 0, 0, 0, 0], past=0).tolist() == [0, 1, 0.5, 0, 0]


@given(seeds, st.sampled_from([0, 3]), st.sampled_from([1, 2, 20]))
def test_fir_matches_scipy_with_any_length_of_past(seed, delay, known):
    rng = np.random.default_rng(seed)
    taps, u, past = rng.normal(size=6), rng.normal(size=12), rng.normal(size=known)
    whole = np.concatenate([np.full(20, past[0]), past, u])
    expected = scipy.signal.lfilter(np.pad(taps, (delay, 0)), 1, whole)[-12:]
    np.testing.assert_allclose(sid.FIR.from_taps(taps, delay)(u, past), expected, atol=1e-12)


def test_an_unknown_past_is_steady_at_the_first_input():
    np.testing.assert_allclose(sid.FIR.from_taps([1, 2, 3])([5, 5, 5]), 30)


@given(seeds, st.booleans())
def test_legendre_matches_numpy(seed, constant):
    rng = np.random.default_rng(seed)
    theta, x = rng.normal(size=7 + constant), rng.normal(size=30)
    block = sid.Legendre(7, constant).with_coefficients(theta)
    np.testing.assert_allclose(block(x), legval(x, theta if constant else [0, *theta]), rtol=1e-9)


@pytest.mark.parametrize(("kind", "degree"), [(sid.Spline, 3), (sid.PiecewiseLinear, 1)])
@given(seed=seeds)
def test_splines_match_scipy_and_continue_straight(kind, degree, seed):
    coefficients, x = np.random.default_rng(seed).normal(size=9), np.linspace(-3, 3, 121)
    knots = -1 + 2 * np.arange(-degree, 10) / (9 - degree)
    spline, inside = scipy.interpolate.BSpline(knots, coefficients, degree), x.clip(-1, 1)
    expected = spline(inside) + spline(inside, nu=1) * (x - inside)
    np.testing.assert_allclose(kind(9).with_coefficients(coefficients)(x), expected, atol=1e-9)


def test_a_basis_is_the_weighted_sum_of_the_users_functions():
    block = sid.Basis([jnp.tanh, lambda w: w**2, lambda w: 1]).with_coefficients(
        np.array([2, 3, 4.0])
    )
    x = np.linspace(-2, 2, 9)
    np.testing.assert_allclose(block(x), 2 * np.tanh(x) + 3 * x**2 + 4)


@pytest.mark.parametrize(
    "blocks",
    [
        (sid.FIR(4, delay=2), sid.Spline(6)),
        (sid.Legendre(3), sid.FIR(4)),
        (sid.FIR(3), sid.Legendre(2, constant=False), sid.FIR(4, delay=1)),
    ],
    ids=lambda blocks: str(sid.Cascade(*blocks)),
)
def test_any_cascade_has_the_jacobian_of_finite_differences(blocks):
    rng, model = np.random.default_rng(0), sid.Cascade(*blocks)
    x, u = rng.normal(size=model.size), rng.normal(size=model.memory + 15)
    output = jax.jit(lambda x: model.with_coefficients(x).apply(u))
    expected = [(output(x + h) - output(x - h)) / 2e-6 for h in 1e-6 * np.eye(model.size)]
    jacobian = jax.jit(lambda model: model.jacobian(model.lead(u)))
    np.testing.assert_allclose(jacobian(model.with_coefficients(x)), expected, atol=1e-6)


@given(seeds)
def test_reporting_in_conventional_units_leaves_the_map_alone(seed):
    rng, model = np.random.default_rng(seed), sid.Wiener(sid.FIR(5), sid.Spline(6))
    u = 50 + rng.normal(size=24)
    model = scales.placed(model.with_coefficients(rng.normal(size=11)), u, u[4:], np.ones(20, bool))
    reported = scales.conventional(model)
    taps = np.asarray(reported.blocks[0].taps)
    np.testing.assert_allclose(reported(u), model(u), rtol=1e-9)
    np.testing.assert_allclose(reported.blocks[0].apply(u), np.convolve(u, taps, "valid"))
    assert np.linalg.norm(taps) == pytest.approx(1) and taps.max() > -taps.min()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: sid.FIR(0), "number of taps"),
        (lambda: sid.FIR(2.5), "whole number"),
        (lambda: sid.FIR(10**6), "to 4096"),
        (lambda: sid.FIR(5, delay=-1), "delay"),
        (lambda: sid.FIR(5, kernel="TC"), "kernels.TC"),
        (lambda: sid.Spline(3), "from 4"),
        (lambda: sid.Basis(jnp.tanh), "list of functions"),
        (lambda: sid.Wiener(sid.Spline(), sid.FIR()), "linear block and then"),
        (lambda: sid.Cascade(sid.FIR), "made of"),
        (lambda: sid.kernels.TC(decay=1.0), "decay"),
        (lambda: sid.Wiener()([1.0, 2.0]), "no size yet"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


@pytest.mark.parametrize(("x64", "degree"), [(False, 12), (True, 1), (True, 12), (True, 30)])
def test_legendre_keeps_its_precision_at_any_degree(x64, degree):
    theta, x = np.random.default_rng(0).normal(size=degree + 1), np.linspace(-1, 1, 99)
    with jax.enable_x64(x64):
        found = jax.jit(sid.Legendre(degree).evaluate.__call__)(theta, x)
    expected = np.polynomial.legendre.legval(x, theta)
    np.testing.assert_allclose(found, expected, atol=1e-11 if x64 else 1e-5)
