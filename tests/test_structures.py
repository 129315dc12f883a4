"""Records and models that each need a compilation of their own."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg

import jaxsysid as sid
from jaxsysid.systems import Plant

TAPS = np.array([0.2, 0.8, 0.5, -0.2, -0.1, 0.05])


def test_a_response_that_rings_for_a_thousand_samples_is_not_cut_off():
    lags = np.arange(4000)
    taps = 0.995**lags * np.sin(0.3 * lags)
    system = Plant(taps / np.linalg.norm(taps), np.tanh)
    estimate = sid.fit(sid.Wiener(), system.record(4000)[0], sid.MAP())
    fresh, past = system.record(noise=0, seed=1)
    assert estimate.model.memory > 1000 and not estimate.cut_off
    assert sid.fit_score(fresh.y, estimate.model(fresh.u, past)) > 0.95


def test_a_response_longer_than_the_record_is_not_passed_in_silence():
    u = np.random.default_rng(0).normal(size=60)
    data = sid.Data(u, np.cumsum(u) + 0.01 * np.random.default_rng(1).normal(size=60), past=0.0)
    with pytest.warns(UserWarning, match="may be longer"):
        estimate = sid.fit(sid.Wiener(nonlinearity=sid.Legendre(1)), data, sid.MAP())
    assert "may be longer" in str(estimate)


def test_experiments_keep_separate_histories_in_any_order():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(2, 150))
    inputs[0, -5:] = 10
    first, second = (
        sid.Data(u, np.convolve(u, TAPS)[:150] + 0.01 * rng.normal(size=150), past=0.0)
        for u in inputs
    )
    model = sid.Wiener(sid.FIR(8), sid.PiecewiseLinear(5))
    forward, backward = (
        sid.fit(model, data, sid.MAP()) for data in ([first, second], [second, first])
    )
    assert forward.model.noise.std == pytest.approx(0.01, rel=0.15)
    np.testing.assert_allclose(forward.model(inputs[1]), backward.model(inputs[1]), atol=2e-3)


def test_the_users_basis_sees_the_unit_norm_response_in_the_users_units_and_sign(key):
    rng, taps = np.random.default_rng(0), -TAPS / np.linalg.norm(TAPS)
    u = 0.5 + 3 * rng.normal(size=300)
    w = np.convolve(u, taps)[:300]
    y = 40 * np.maximum(w - 1, 0) + 7 * np.tanh(w) + rng.normal(size=300)
    model = sid.Wiener(sid.FIR(6), sid.Basis([lambda w: jax.nn.relu(w - 1), jnp.tanh]))
    estimate = sid.fit(model, sid.Data(u, y, past=0.0), key=key)
    np.testing.assert_allclose(estimate.impulse_response().value, taps, atol=0.01)
    grid = np.linspace(-5, 5, 11)
    expected = 40 * np.maximum(grid - 1, 0) + 7 * np.tanh(grid)
    np.testing.assert_allclose(estimate.nonlinearity(grid).value, expected, atol=1)


def test_the_same_method_fits_another_cascade():
    rng = np.random.default_rng(0)
    u = rng.normal(size=400)
    clean = np.convolve(np.tanh(2 * u), TAPS)[:400]
    data = sid.Data(u, clean + 0.05 * rng.normal(size=400), past=0.0)
    estimate = sid.fit(sid.Cascade(sid.Spline(32), sid.FIR(8)), data, sid.MAP())
    assert sid.fit_score(clean, estimate.model(u, 0.0)) > 0.97


def test_a_square_root_may_start_from_rest():
    def orifice(w):
        return jnp.sign(w) * jnp.sqrt(jnp.abs(w))

    rng = np.random.default_rng(0)
    u = rng.normal(size=300)
    clean = np.asarray(orifice(np.convolve(u, [0, *TAPS])[:300]))
    data = sid.Data(u, clean + 0.05 * rng.normal(size=300), past=0.0)
    estimate = sid.fit(sid.Wiener(sid.FIR(6, delay=1), sid.Basis([orifice])), data, sid.MAP())
    assert sid.fit_score(clean, estimate.model(u, 0.0)) > 0.97


def test_a_kernel_with_no_gradient_fails_aloud():
    class Broken(sid.kernels.Kernel):
        def correlation(self, distance):
            return jnp.exp(-jnp.sqrt(self.rate * distance))

    u = np.random.default_rng(0).normal(size=100)
    with pytest.raises(sid.FitError, match="finite gradient"):
        sid.fit(sid.FIR(6, kernel=Broken(0.8)), sid.Data(u, np.convolve(u, TAPS)[:100]), sid.MAP())


def test_stepping_map_by_hand_reaches_the_least_squares_taps():
    rng, method = np.random.default_rng(0), sid.MAP()
    u = rng.normal(size=2000)
    y = np.convolve(u, TAPS)[:2000] + 0.01 * rng.normal(size=2000)
    state = jax.jit(lambda data: method.init(sid.Cascade(sid.FIR(6)), data))(
        sid.Data(u, y, past=0.0)
    )
    state = jax.lax.fori_loop(0, 3, lambda _, state: method.step(state), state)
    expected = np.linalg.lstsq(scipy.linalg.toeplitz(u, np.zeros(6)), y)[0]
    np.testing.assert_allclose(state.mode.model.blocks[0].taps, expected, atol=2e-5)
