"""Derivatives of fits against finite differences, and the refusal of those that have none."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsysid as sid

pytestmark = pytest.mark.usefixtures("float64")
LOOP = sid.systems.loop_record("Laplace", samples=200)
PLANT = sid.systems.plant("saturation", radius=(0.3, 0.5)).record(200)[0]
WIENER = sid.Wiener(sid.FIR(8), sid.Spline(10))


def assert_differences_agree(function, *point, step=1e-5, rtol=1e-3):
    """Along a random direction in each argument, for each of the function's results."""
    rng, point = np.random.default_rng(0), [np.asarray(x, float) for x in point]
    both = jax.jit(jax.jacrev(lambda *x: (y := function(*x), y), range(len(point)), has_aux=True))
    for i, slope in enumerate(both(*point)[0]):
        along = rng.normal(size=point[i].shape)
        up, down = (
            both(*point[:i], point[i] + h * along, *point[i + 1 :])[1] for h in (step, -step)
        )
        expected = (up - down) / (2 * step)
        assert np.all(np.abs(expected) > 1e-9)
        np.testing.assert_allclose(np.tensordot(slope, along, along.ndim), expected, rtol=rtol)
    return both


def test_a_map_fit_follows_its_data_even_with_samples_missing():
    missing = np.arange(200) % 17 == 3

    def results(u, y):
        estimate = sid.fit(WIENER, sid.Data(u, jnp.where(missing, np.nan, y)), sid.MAP())
        band = estimate.impulse_response()
        output = estimate.model(PLANT.u)[50]
        return jnp.stack([band.value[2], band.upper[2], output, estimate.model.noise.std])

    assert_differences_agree(results, PLANT.u, PLANT.y, rtol=3e-3)


def test_an_entropy_fit_follows_its_data_and_a_fixed_value():
    def results(y, gain):
        params = {"theta": np.array([0.3, -0.2, 0.5]), "gain": sid.Fixed(gain)}
        step = sid.systems.loop().dynamics
        model = sid.StateSpace(step, lambda x, u, p: p["gain"] * x[0], params, np.zeros(2))
        method = sid.IterativeLearning(tolerance=1e-13)
        return sid.fit(model, sid.Data(LOOP.u, y), method).model.values["theta"]

    both = assert_differences_agree(results, LOOP.y, 1.1, step=1e-4, rtol=1e-2)
    exact = 1.1 * np.asarray(sid.systems.loop(sid.systems.feedback.TRUTH)(LOOP.u))
    assert np.isfinite(both(exact, np.array(1.1))[0][0]).all()


def test_a_robust_fit_and_its_band_follow_the_threshold():
    def results(u, threshold):
        method = sid.IterativeLearning(sid.criteria.Huber(threshold), tolerance=1e-14)
        band = sid.fit(sid.systems.loop(), sid.Data(u, LOOP.y), method).parameters()["theta"]
        return jnp.stack([band.value[0], band.upper[2]])

    assert_differences_agree(results, LOOP.u, 1.2, rtol=1e-2)


def test_a_learning_law_follows_its_rate_and_its_start():
    def results(rate, start):
        method = sid.IterativeLearning(sid.criteria.Squared(), rate, iterations=5)
        return sid.fit(sid.systems.loop(start), LOOP, method).model.values["theta"]

    assert_differences_agree(results, 0.02, [0.3, -0.2, 0.5], step=1e-7)


def test_the_evidence_and_covariance_follow_data_noise_and_prior():
    fitted = sid.fit(WIENER, PLANT, sid.MAP()).model

    def results(u, y, noise, hyper):
        posterior = sid.posterior(fitted.with_hyper(hyper), sid.Data(u, y), noise=noise)
        covariance = posterior.covariance(lambda model: model(PLANT.u)[40:42])
        return jnp.append(covariance[0], posterior.log_evidence)

    assert_differences_agree(results, PLANT.u, PLANT.y, fitted.noise.std, fitted.hyper, step=1e-4)


@pytest.mark.parametrize(
    ("model", "method", "cause"),
    [
        (WIENER, None, "Draws cannot be differentiated"),
        (WIENER, sid.MCEM(), "Draws cannot be differentiated"),
        (WIENER, sid.MAP.as_published(), "from a grid"),
        (WIENER, sid.IterativeLearning(), "under a criterion"),
    ],
)
def test_a_fit_with_no_derivative_says_so(model, method, cause, key):
    with pytest.raises(TypeError, match=cause):
        jax.grad(lambda y: sid.fit(model, sid.Data(PLANT.u, y), method, key=key).freedom)(PLANT.y)


def test_the_sampler_refuses_under_jit_and_when_driven_by_hand(key):
    def by_hand(y):
        state = sid.SAEM().init(WIENER, sid.Data(PLANT.u, y))
        return sid.SAEM().step(key, state).model.noise.std

    def drawn(y):
        return sid.posterior(sid.systems.loop(), sid.Data(LOOP.u, y)).sample(key).sum()

    for function in by_hand, drawn:
        with pytest.raises(TypeError, match="Draws cannot be differentiated"):
            jax.eval_shape(jax.grad(jax.jit(function)), PLANT.y)


def test_a_closed_over_value_is_refused_and_not_taken_as_constant():
    def result(gain):
        loop = sid.systems.loop()
        model = sid.StateSpace(loop.dynamics, lambda x, u, p: gain * x[0], loop.params, loop.x0)
        method = sid.IterativeLearning(sid.criteria.Squared())
        return sid.fit(model, LOOP, method).model.values["theta"][0]

    with pytest.raises(TypeError, match="as Fixed"):
        jax.eval_shape(jax.grad(result), 1.0)
