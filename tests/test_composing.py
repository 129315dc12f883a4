"""Models inside other JAX programs: stepped, differentiated, and holding a network."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.signal

import jaxsysid as sid

U = np.random.default_rng(0).normal(size=40)


def test_the_manuals_network_learns_the_plant(example):
    names = example("docs/composing.md")
    estimate, plant = names["est"], sid.systems.plant("saturation", radius=(0.4, 0.6))
    fresh, past = plant.record(500, noise=0, seed=1)
    band = estimate.simulate(fresh.u, past)
    assert sid.fit_score(fresh.y, band.value) > 0.95
    assert np.mean((band.lower <= fresh.y) & (fresh.y <= band.upper)) > 0.8
    assert isinstance(names["trained"], eqx.nn.MLP)
    assert not np.allclose(names["trained"].layers[0].weight, names["mlp"].layers[0].weight)
    stepped = jax.lax.scan(estimate.model.step, estimate.model.initial_state(past), fresh.u)[1]
    np.testing.assert_allclose(stepped, estimate.model(fresh.u, past), atol=1e-4)
    error = names["tracking_error"]
    assert names["slope"] == pytest.approx(float(error(0.051) - error(0.049)) / 0.002, rel=0.02)


def test_a_network_may_come_first(key):
    u = np.random.default_rng(1).normal(size=400)
    clean = np.convolve(np.tanh(2 * u), [0.2, 0.8, 0.5])[:400]
    data = sid.Data(u, clean + 0.05 * np.random.default_rng(2).normal(size=400), past=0.0)
    model = sid.Cascade(eqx.nn.MLP(1, 1, 8, 1, jnp.tanh, key=key), sid.FIR(6))
    assert sid.fit_score(clean, sid.fit(model, data, key=key).model(u, 0.0)) > 0.97


def test_a_module_of_the_wrong_shape_is_named(key):
    with pytest.raises(TypeError, match="one number to one number"):
        sid.Wiener(sid.FIR(4), eqx.nn.MLP(3, 1, 4, 1, key=key))


@pytest.mark.parametrize("past", [0.0, 1.5, U[:2]])
def test_stepping_a_cascade_is_filtering(past):
    first, second = [0.5, -1.0, 0.25], [1.0, 0.5]
    model = sid.Cascade(
        sid.FIR.from_taps(first, 2), sid.Basis([jnp.sin]), sid.FIR.from_taps(second)
    )
    whole = np.hstack([np.full(10, np.ravel(past)[0]), past, U])
    inner = np.sin(scipy.signal.lfilter([0, 0, *first], 1, whole))
    stepped = jax.lax.scan(model.step, model.initial_state(past), U)[1]
    np.testing.assert_allclose(stepped, scipy.signal.lfilter(second, 1, inner)[-40:], atol=1e-5)


def test_stepping_an_ode_is_its_exact_discretisation():
    model = sid.ODE(lambda x, u, p: u - p["a"] * x, lambda x, u, p: x, {"a": 2.0}, 0.0, dt=0.1)
    state, stepped = jax.lax.scan(model.step, model.initial_state(1.0), U)
    pole = np.exp(-0.2)
    expected = scipy.signal.lfilter([0, (1 - pole) / 2], [1, -pole], [*U, 0], zi=[1.0])[0]
    np.testing.assert_allclose([*stepped, state.x], expected, atol=1e-5)
