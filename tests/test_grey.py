"""Grey-box fits of many kinds. Least squares, which compiles fastest, serves where it can."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import signal

import jaxsysid as sid

RNG = np.random.default_rng(0)
SQUARED = sid.IterativeLearning(sid.criteria.Squared())


def first(x, u, p):
    return x[0]


def oscillator(w, x0, **options):
    def derivative(x, u, p):
        return [x[1], -(p["w"] ** 2) * x[0] - p["c"] * x[1]]

    params = {"w": sid.Positive(w), "c": sid.Bounded(0.1, 0, 5), "x0": x0}
    return sid.ODE(derivative, first, params, lambda p: p["x0"], **options)


def ringing(x0, samples, noise=0.02):
    """The oscillator at w = 3 and c = 0.06, in closed form, with its velocity."""
    time, pole = 0.1 * np.arange(samples), complex(-0.03, (9 - 0.03**2) ** 0.5)
    wave = complex(x0[0], (pole.real * x0[0] - x0[1]) / pole.imag) * np.exp(pole * time)
    data = sid.Data(None, wave.real + noise * RNG.normal(size=samples), dt=0.1)
    return data, np.column_stack([wave.real, (pole * wave).real])


STARTS = np.array([[1.0, 0.0], [-0.5, 2.0]])
RUNS = [ringing(x0, samples) for x0, samples in zip(STARTS, (500, 300), strict=True)]


def covers(band, truth):
    return np.mean((band.lower <= truth) & (truth <= band.upper))


@pytest.fixture(scope="module")
def rung():
    """From a frequency a third of the true one, past some twenty local minima."""
    return sid.fit(oscillator(1.0, [0.5, 0.0], substeps=2), [run for run, _ in RUNS], SQUARED)


def test_an_oscillation_is_found_from_afar_with_a_state_for_each_experiment(rung):
    found = rung.parameters(0.999)
    assert covers(found["w"], 3) == covers(found["c"], 0.06) == covers(found["x0"], STARTS) == 1
    assert found["w"].upper - found["w"].lower < 0.002 and found["x0"].value.shape == (2, 2)


def test_the_order_of_experiments_does_not_matter(rung):
    model = oscillator(1.0, [0.5, 0.0], substeps=2)
    swapped = sid.fit(model, [run for run, _ in RUNS[::-1]], SQUARED).parameters()
    np.testing.assert_allclose(swapped["w"], rung.parameters()["w"], atol=5e-5)
    np.testing.assert_allclose(swapped["x0"].value[::-1], rung.parameters()["x0"].value, atol=2e-3)


def test_states_are_those_of_their_experiment(rung):
    data, truth = RUNS[1]
    band = rung.states(data, level=0.999)
    assert covers(band, truth) == 1 and np.max(band.upper - band.lower) < 0.1


def test_a_new_record_starts_from_a_state_or_from_its_first_samples(rung):
    data, truth = ringing([2.0, -3.0], 300)
    np.testing.assert_allclose(rung.simulate(300, x0=[2, -3]).value, truth[:, 0], atol=0.03)
    band = rung.simulate(300, x0=sid.Data(None, data.y[:30], dt=0.1), level=0.999)
    assert covers(band, truth[:, 0]) == 1 and np.max(band.upper - band.lower) < 0.15
    with pytest.raises(ValueError, match="number of samples"):
        rung.simulate(np.ones(5))
    with pytest.raises(ValueError, match="too few to estimate 2 states"):
        rung.simulate(300, x0=sid.Data(None, data.y[:2], dt=0.1))


def test_held_out_parts_continue_their_own_experiments():
    early, late = sid.split([ringing(x0, 500)[0] for x0 in STARTS])
    estimate = sid.fit(oscillator(2.9, np.array([0.5, 0.5])), early, SQUARED)
    assert sid.validate(estimate, late).scores[0].rmse == pytest.approx(0.02, rel=0.15)


def lag(rate, **options):
    return sid.ODE(_lag, lambda x, u, p: x, {"rate": sid.Positive(rate)}, 0.0, **options)


def _lag(x, u, p):
    return p["rate"] * (u - x)


def test_a_coarse_step_is_refined_if_open_and_refused_if_given():
    u, pole = RNG.normal(size=200), np.exp(-2.4)
    data = sid.Data(u, signal.lfilter([0, 1 - pole], [1, -pole], u) + 1e-3 * RNG.normal(size=200))
    model = lag(1.0)
    estimate = sid.fit_many(model, [data], SQUARED)[0]
    assert estimate.model.substeps > model.substeps
    assert covers(estimate.parameters(0.999)["rate"], 2.4)
    with pytest.raises(sid.FitError, match="too coarse"):
        sid.fit(lag(1.0, substeps=1), data, SQUARED)


def test_parameters_that_appear_only_as_a_product_are_not_identifiable():
    def step(x, u, p):
        return p["pole"] * x + p["a"] * p["b"] * u

    params = {"pole": 0.1, "a": sid.Positive(1.0), "b": 1.0, "unused": 1.0}
    model, u = sid.StateSpace(step, lambda x, u, p: x, params, 0.0), np.ones(200)
    y = signal.lfilter([0, 0.3], [1, -0.95], u)
    for noise in (0, 0.05):
        estimate = sid.fit(model, sid.Data(u, y + noise * RNG.normal(size=200)), SQUARED)
        assert estimate.determined == {"pole": True, "a": False, "b": False, "unused": False}
        found = estimate.parameters()
        assert found["a"][1:] == (0, np.inf) and found["pole"].upper - found["pole"].lower < 0.003
    assert "cannot determine a, b, unused" in str(estimate)
    band = estimate.simulate(u, level=0.999)
    assert covers(band, y) == 1 and np.max(band.upper - band.lower) < 0.1


def test_a_tank_that_starts_empty_is_fitted_though_its_root_has_no_slope_there():
    def tank(inflow, outlet):
        def step(x, u, p):
            return x + p[0] * u - p[1] * jnp.sqrt(jnp.maximum(x, 0))

        return sid.StateSpace(step, lambda x, u, p: x, sid.Positive([inflow, outlet]), 0.0)

    u = np.repeat([0, 1, 0, 2], 50)
    data = sid.Data(u, tank(0.3, 0.2)(u) + 0.02 * RNG.normal(size=200))
    estimate = sid.fit(tank(0.2, 0.1), data, SQUARED)
    assert covers(estimate.parameters(0.999), np.array([0.3, 0.2])) == 1
    assert np.isfinite(estimate.simulate(u)).all()


def test_process_noise_is_filtered_as_by_the_exact_kalman_filter():
    u, shocks, noise = RNG.normal(size=(3, 2000)) * [[1], [0.5], [0.5]]
    state = signal.lfilter([0, 1], [1, -0.9], 0.5 * u + shocks)
    model = sid.StateSpace(lambda x, u, p: p[0] * x + p[1] * u, lambda x, u, p: x, [0.5, 1], 0.0)
    method = sid.IterativeLearning(sid.criteria.Squared(), process_noise=True)
    estimate = sid.fit(model, data := sid.Data(u, state + noise), method)
    band = estimate.parameters(0.999)
    assert covers(band, np.array([0.9, 0.5])) == 1 and np.all(band.upper - band.lower < 0.12)
    # With equal noises, the filtered variance is theirs times the root of a quadratic.
    best = 0.5 * np.roots([0.81, 2 - 0.81, -1]).max() ** 0.5
    filtered = estimate.states(data)
    assert np.std(filtered.value - state) == pytest.approx(best, rel=0.05)
    assert covers(filtered, state) == pytest.approx(0.95, abs=0.025)

    # An unstable plant, which only feedback has held. Its free run would overflow.
    state = signal.lfilter([0, 1], [1, -0.5], 0.5 * u + shocks)
    estimate = sid.fit(model, sid.Data(u - 1.4 * state, state + 0.1 * noise), method)
    assert covers(estimate.parameters(0.999), np.array([1.2, 0.5])) == 1
    assert "one-step fit" in str(estimate) and "Note" not in str(estimate)


def test_the_joint_entropy_cancels_a_disturbance_that_sensors_share():
    truth = 1 + 0.5 * np.sin(np.linspace(0, 3, 21))
    u = RNG.normal(size=(20, 2)).repeat(20, axis=0)
    noise = 0.05 * RNG.normal(size=(400, 1)) + 0.002 * RNG.laplace(size=(400, 6))
    y = np.where(RNG.random((400, 6)) < 0.01, np.nan, sid.systems.rod(truth)(u) + noise)
    estimate = sid.fit(sid.systems.rod(), sid.Data(u, y, names=(["left", "right"], "T")))
    band = estimate.parameters()["k"]
    assert np.abs(band.value / truth - 1).max() < 0.02 and covers(band, truth) > 0.7
    assert "left, right → T[0], T[1]" in str(estimate) and len(estimate.plot().axes) == 9


def test_the_entropy_fits_a_block_model_better_than_a_gaussian_likelihood_can():
    u, taps = RNG.normal(size=1000), 0.7 ** np.arange(12)
    clean = np.convolve(u, taps)[:1000]
    noise = 0.3 * sid.systems.NOISES["bimodal"](RNG, 1000)
    data = sid.Data(u, clean + noise + 1e5 * (np.arange(1000) == 300), past=0.0)
    band = sid.fit(sid.FIR(12), data, sid.IterativeLearning()).impulse_response()
    assert np.std(band.value - taps) < 0.5 * 0.3 / 1000**0.5 and covers(band, taps) > 0.75


def test_a_drift_that_float32_cannot_follow_is_refused():
    model = sid.StateSpace(lambda x, u, p: x + p, lambda x, u, p: x, 1e-4, 300.0)
    with pytest.raises(sid.FitError, match="Enable float64"):
        sid.fit(model, sid.Data(None, 300 + 1.1e-4 * np.arange(500)), SQUARED)


def test_under_vmap_failures_set_the_status():
    def status(start, u):
        model = sid.StateSpace(lambda x, u, p: jnp.log(p) * u, lambda x, u, p: x, start, 0.0)
        return sid.fit(model, sid.Data(u, np.roll(inputs[0], 1)), SQUARED).status

    inputs = np.tile(RNG.normal(size=50), (3, 1))
    inputs[1, 7] = np.nan
    expected = [sid.Status.OK, sid.Status.INPUT_NOT_FINITE, sid.Status.DIVERGED]
    assert jax.jit(jax.vmap(status))(np.array([2.0, 2.0, -1.0]), inputs).tolist() == expected


def test_the_manuals_example_finds_its_pendulum(example):
    names = example("docs/grey-box.md")
    assert names["lower"] < 9 < names["upper"] < names["lower"] + 0.05
    assert sid.fit_score(names["fresh"].y, names["band"].value) > 0.9
