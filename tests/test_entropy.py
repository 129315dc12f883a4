"""The default fit of a grey-box model, in float32, on a feedback loop with a sensor's offset."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, signal

import jaxsysid as sid

TRUTH = np.array([0.6, -0.5, 1.0, 0.0])
RUNS = 64


def step(x, u, p):
    a, b = p["loop"]
    return [0.8 * x[0] + 0.5 * x[1], a * x[1] + b * jnp.tanh(x[0]) + p["gain"] * u]


def output(x, u, p):
    return p["unit"] * x[0] + p["offset"]


def loop(a=0.3, gain=0.5, unit=1.0):
    params = {"loop": [a, -0.2], "gain": gain, "offset": 0.0, "unit": sid.Fixed(unit)}
    return sid.StateSpace(step, output, params, [0, 0])


def bands(estimate):
    """Rows of value, lower and upper."""
    found = estimate.parameters()
    return np.column_stack([np.stack(found[name]) for name in ("loop", "gain", "offset")])


def fit_all(records):
    batch = sid.fit_many(loop(), records)
    assert batch.ok.all()
    value, lower, upper = np.stack([bands(estimate) for estimate in batch], axis=1)
    return value - TRUTH, (lower < TRUTH) & (upper > TRUTH)


def with_noise(noise, seed=0):
    clean = sid.systems.loop_record(size=0, seed=seed)
    return sid.Data(clean.u, clean.y + noise)


DATA = sid.systems.loop_record(seed=1)
simulate = jax.jit(lambda theta, u: sid.systems.loop(theta[:3])(u) + theta[3])


@pytest.fixture(scope="module")
def estimate():
    return sid.fit(loop(), DATA)


@pytest.mark.parametrize(
    ("noise", "information", "most"),
    [("Gaussian", 1, 1.15), ("t(2)", 0.6, 1.2), ("bimodal", 10.9, 1.25), ("Laplace", 2, 1.35)],
)
def test_errors_are_near_the_cramer_rao_bound_and_intervals_cover(noise, information, most):
    records = [sid.systems.loop_record(noise, seed=seed) for seed in range(RUNS)]
    errors, covered = fit_all(records)
    slopes = np.asarray(jax.jacfwd(simulate)(TRUTH, records[0].u))
    bound = 0.2**2 / information * np.linalg.inv(slopes.T @ slopes).diagonal()
    assert np.mean(errors[:, :3] ** 2 / bound[:3]) ** 0.5 < most
    assert 0.9 < covered.mean() < 0.99


def test_an_offset_is_unbiased_under_skewed_noise():
    errors, covered = fit_all([sid.systems.loop_record("lognormal", seed=s) for s in range(RUNS)])
    assert abs(errors[:, 3].mean()) < 3 * 0.2 / (1000 * RUNS) ** 0.5  # the median is 0.06 off
    assert covered[:, 3].mean() > 0.85


def test_intervals_allow_for_correlated_errors():
    shocks = np.random.default_rng(0).normal(0, 0.08, (RUNS, 1100))
    noises = signal.lfilter([1], [1, -0.9], shocks)[:, 100:]
    assert 0.88 < fit_all([with_noise(e, seed) for seed, e in enumerate(noises)])[1].mean() < 0.99


@pytest.mark.parametrize("kind", ["proportional", "counted", "at rest and quantised"])
def test_intervals_hold_when_the_errors_swell_with_the_signal(kind):
    rng, records = np.random.default_rng(0), []
    for _ in range(RUNS):
        u = rng.uniform(-1, 1, 200).repeat(5) * (np.arange(1000) > (850 if "rest" in kind else 0))
        y = np.asarray(simulate(TRUTH, u))
        measured = {
            "proportional": y * (1 + 0.2 * rng.normal(size=1000)),
            "counted": np.sign(y) * rng.poisson(10 * abs(y)) / 10,
            "at rest and quantised": y.round(1),
        }
        records.append(sid.Data(u, measured[kind]))
    assert 0.88 < fit_all(records)[1][:, :3].mean() < 0.995


def test_outliers_to_one_side_do_not_bias_an_offset():
    rng = np.random.default_rng(0)
    noises = 0.2 * rng.normal(size=(RUNS, 1000)) + 4 * (rng.random((RUNS, 1000)) < 0.05)
    assert fit_all([with_noise(e, seed) for seed, e in enumerate(noises)])[1][:, 3].mean() > 0.85


def test_a_failed_member_is_flagged_and_leaves_the_rest_alone():
    records = [sid.systems.loop_record(seed=seed) for seed in range(RUNS)]
    sound = sid.fit_many(loop(), records)
    spoiled = sid.fit_many(loop(), [with_noise(np.nan), *records[1:]])
    assert spoiled.status.tolist() == [sid.Status.TOO_FEW_SAMPLES] + [0] * (RUNS - 1)
    np.testing.assert_array_equal(bands(spoiled[5]), bands(sound[5]))
    np.testing.assert_allclose(bands(sid.fit(loop(), records[5])), bands(sound[5]), atol=3e-4)


def test_least_squares_matches_scipy():
    found = bands(sid.fit(loop(), DATA, sid.IterativeLearning(sid.criteria.Squared())))
    jacobian = jax.jit(jax.jacfwd(simulate))
    theta, covariance = optimize.curve_fit(
        lambda u, *theta: np.asarray(simulate(np.array(theta), u), float),
        DATA.u,
        DATA.y,
        TRUTH,
        jac=lambda u, *theta: np.asarray(jacobian(np.array(theta), u), float),
    )
    errors = covariance.diagonal() ** 0.5
    np.testing.assert_allclose((found[0] - theta) / errors, 0, atol=0.05)
    np.testing.assert_allclose(found[2] - found[0], 1.96 * errors, rtol=0.01)


@pytest.mark.parametrize(("volts", "unit"), [(1e-9, 1e9), (1e10, 1e-9)])
def test_the_estimate_is_the_same_in_any_units(estimate, volts, unit):
    scaled = sid.fit(loop(gain=0.5 / volts, unit=unit), sid.Data(volts * DATA.u, unit * DATA.y))
    np.testing.assert_allclose(bands(scaled) * [1, 1, volts, 1 / unit], bands(estimate), atol=3e-4)


def test_a_large_offset_does_no_harm(estimate):
    moved = sid.fit(loop(), sid.Data(DATA.u, DATA.y + 300))
    np.testing.assert_allclose(bands(moved) - [0, 0, 0, 300], bands(estimate), atol=1e-3)


@pytest.mark.parametrize("size", [2e5, -1e12])
def test_one_gross_error_barely_moves_the_estimate(estimate, size):
    spoiled = sid.fit(loop(), sid.Data(DATA.u, DATA.y + size * (np.arange(1000) == 400)))
    np.testing.assert_allclose(bands(spoiled), bands(estimate), atol=1.5e-3)
    assert "gross errors were left out, at rows 400," in str(spoiled)


def test_a_sensor_that_sticks_for_a_while_is_ignored():
    stuck = np.where(abs(np.arange(1000) - 500) < 40, -9999, DATA.y)
    np.testing.assert_allclose(bands(sid.fit(loop(), sid.Data(DATA.u, stuck)))[0], TRUTH, atol=0.03)


@pytest.mark.parametrize("outliers", [0, 5])
def test_noise_free_data_give_a_near_exact_fit(outliers):
    found = bands(sid.fit(loop(), with_noise(3.0 * (np.arange(1000) % 200 < outliers / 5))))
    np.testing.assert_allclose(found, np.tile(TRUTH, (3, 1)), atol=1e-5)


def test_missing_and_quantised_outputs_are_fitted():
    gaps = np.where(np.random.default_rng(0).random(1000) < 0.3, np.nan, DATA.y)
    for y in (gaps, np.round(with_noise(0, seed=1).y * 4) / 4):
        value, lower, upper = bands(sid.fit(loop(), sid.Data(DATA.u, y)))
        assert np.all(abs(value - TRUTH) < upper - lower) and np.all(upper - lower < 0.06)


def test_a_start_that_overflows_is_recovered_from(estimate):
    assert not np.isfinite(loop(a=1.5)(DATA.u)).all()
    np.testing.assert_allclose(bands(sid.fit(loop(a=1.5), DATA)), bands(estimate), atol=1e-3)


def test_an_unrelated_output_is_said_to_be_so():
    unrelated = sid.Data(DATA.u, np.random.default_rng(3).normal(size=1000))
    assert "the input explains nothing" in str(sid.fit(loop(), unrelated))


def test_simulation_bands_cover_the_truth_and_new_measurements():
    data, fresh = (sid.systems.loop_record("lognormal", seed=seed) for seed in (2, 3))
    estimate, truth = sid.fit(loop(), data), simulate(TRUTH, fresh.u)
    value, lower, upper = estimate.simulate(fresh.u, level=0.999)
    assert value.shape == (1000,) and np.all((lower <= truth) & (truth <= upper))
    value, lower, upper = estimate.simulate(fresh.u, noise=True)
    assert np.mean((lower < fresh.y) & (fresh.y < upper)) == pytest.approx(0.95, abs=0.025)
    assert np.all(upper - value > 2 * (value - lower))  # the noise is skewed


def test_fits_of_one_shape_compile_once_and_keep_no_arrays(estimate, compilations):
    arrays = len(jax.live_arrays())
    for seed in range(20):
        assert sid.fit(loop(a=seed / 40), sid.systems.loop_record(seed=seed)).ok
    assert not compilations and len(jax.live_arrays()) <= arrays


def test_the_summary_and_the_figure_show_the_parameters(estimate):
    text = str(estimate)
    assert "loop[1]" in text and "95% in [" in text and "unit" not in text and "Note" not in text
    assert len(estimate.plot().axes) == 2
