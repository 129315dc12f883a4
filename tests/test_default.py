"""`Wiener()` with no settings, in float32, on raw and awkward records."""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pytest
import scipy.signal

import jaxsysid as sid
from jaxsysid.fitting import sizes
from jaxsysid.systems import NONLINEARITIES, Plant, plant

SATURATING = plant("saturation", colour=0.5, radius=(0.7, 0.85), seed=1)
DATA, _ = SATURATING.record(seed=1)
FRESH, PAST = SATURATING.record(noise=0, seed=2)


def fit(data):
    return sid.fit(sid.Wiener(), data, key=jax.random.key(0))


def free_run_fit(system, estimate):
    fresh, past = system.record(noise=0, seed=99)
    return sid.fit_score(fresh.y, estimate.simulate(fresh.u, past).value)


@pytest.fixture(scope="module")
def estimate():
    return fit(DATA)


@pytest.mark.parametrize("colour", [0.0, 0.9])
@pytest.mark.parametrize("name", NONLINEARITIES)
def test_it_identifies_every_kind_of_plant(name, colour):
    system = plant(name, colour, radius=(0.7, 0.85), seed=3)
    assert free_run_fit(system, fit(system.record(seed=3)[0])) > 0.955


@pytest.mark.parametrize(
    ("u_level", "u_unit", "y_level", "y_unit"),
    [(50, 1, 300, 1), (0, 1e9, 0, 1e-9), (0, 1e-9, 0, 1e9), (0, -1, 0, -1)],
)
def test_units_and_offsets_change_nothing(estimate, u_level, u_unit, y_level, y_unit):
    moved = fit(sid.Data(u_level + u_unit * DATA.u, y_level + y_unit * DATA.y))
    output = moved.simulate(u_level + u_unit * FRESH.u, u_level + u_unit * PAST).value
    assert sid.fit_score(estimate.simulate(FRESH.u, PAST).value, (output - y_level) / y_unit) > 0.99
    assert np.ptp(moved.simulate(np.full(1000, u_level + u_unit / 2)).value) < 1e-4 * abs(y_unit)


def test_the_reported_blocks_rebuild_the_simulation_in_the_users_units():
    estimate = fit(sid.Data(50 + 3 * DATA.u, 300 + DATA.y))
    taps, u = np.asarray(estimate.impulse_response().value), 50 + 3 * FRESH.u
    assert np.linalg.norm(taps) == pytest.approx(1, abs=1e-5) and taps.max() > -taps.min()
    rebuilt = estimate.nonlinearity(np.convolve(u, taps, "valid")).value
    assert sid.fit_score(estimate.simulate(u).value[len(taps) - 1 :], rebuilt) > 0.99


def test_missing_outputs_are_left_out():
    gaps = np.random.default_rng(0).random(1000) < 0.3
    estimate = fit(sid.Data(DATA.u, np.where(gaps, np.nan, DATA.y)))
    masked = fit(sid.Data(DATA.u, np.ma.masked_array(np.where(gaps, 1e6, DATA.y), gaps)))
    assert free_run_fit(SATURATING, estimate) > 0.96
    np.testing.assert_array_equal(masked.draws, estimate.draws)
    assert f"({gaps.sum()} missing)" in str(estimate)


def test_a_violent_unknown_past_does_not_bias_the_fit():
    u = np.concatenate([np.full(100, 30.0), DATA.u])
    y = np.convolve(u, SATURATING.taps)[100:1100] + 0.1 * np.random.default_rng(0).normal(size=1000)
    linear = Plant(SATURATING.taps, lambda w: w, 0.5)
    assert free_run_fit(linear, fit(sid.Data(DATA.u, y))) > 0.97


def test_a_dead_time_of_fifty_samples_is_found():
    system = plant("saturation", 0.9, dead_time=50, seed=4)
    estimate = fit(system.record(seed=4)[0])
    assert free_run_fit(system, estimate) > 0.96
    assert abs(np.argmax(estimate.impulse_response().value) - np.argmax(abs(system.taps))) <= 1


def test_noise_free_data_give_a_near_exact_fit():
    system = plant("square", radius=(0.7, 0.8), seed=5)
    assert free_run_fit(system, fit(system.record(noise=0, seed=5)[0])) > 0.999


@pytest.mark.parametrize("seed", range(3))
def test_an_unrelated_output_is_reported_as_such(estimate, seed):
    y = np.random.default_rng(seed).normal(size=1000)
    unrelated = fit(sid.Data(DATA.u, y))
    assert abs(sid.fit_score(y, unrelated.simulate(FRESH.u).value)) < 0.03
    assert "free-run" in str(unrelated) and "explains nothing" in str(unrelated)
    assert "Note" not in str(estimate)


def test_a_weak_but_real_effect_is_not_denied():
    assert "explains nothing" not in str(fit(SATURATING.record(noise=3, seed=1)[0]))


@pytest.mark.parametrize("error", [10.0, -9999.0])
def test_gross_errors_are_left_out_and_named(error):
    y = DATA.y + error * np.isin(np.arange(1000), [400, 650])
    estimate = fit(sid.Data(DATA.u, y))
    assert free_run_fit(SATURATING, estimate) > 0.97
    assert "gross errors were left out, at rows 400, 650," in str(estimate)


def test_a_loggers_mark_is_left_out_however_often_it_comes():
    marked = np.random.default_rng(0).random(1000) < 0.4
    estimate = fit(sid.Data(DATA.u, np.where(marked, -9999, DATA.y)))
    assert np.array_equal(estimate.weights[0] == 0, marked)
    assert free_run_fit(SATURATING, estimate) > 0.95


def test_the_extremes_of_a_steep_nonlinearity_are_kept():
    system = Plant(SATURATING.taps, lambda w: np.exp(1.5 * w), 0.5)
    data, _ = system.record(noise=0.02)
    assert data.y.max() > 5 * np.quantile(data.y, 0.95)
    assert np.all(fit(data).weights[0] > 0)


@pytest.mark.parametrize("seed", [1, 2, 4])
def test_a_stepped_input_does_not_break_float32(seed):
    """Repeated rows make rounding errors add up, until a plain Cholesky factor fails."""
    rng = np.random.default_rng(seed)
    u = np.repeat(rng.uniform(-1, 1, 30), 50)
    w = scipy.signal.lfilter([0, 1, 0.5], [1, -1.2, 0.45], u)[500:]
    clean = np.cos(3 * (w - w.mean()) / w.std())
    estimate = fit(sid.Data(u[500:], clean + 0.03 * rng.normal(size=1000)))
    assert sid.fit_score(clean, estimate.simulate(u[500:], u[:500]).value) > 0.95


def test_bands_cover_the_truth_and_new_measurements(estimate):
    def covered(band, truth):
        return np.mean((band.lower <= truth) & (truth <= band.upper))

    noisy, past = SATURATING.record(seed=7)
    gain = np.linalg.norm(SATURATING.taps) * np.sign(max(SATURATING.taps, key=abs))
    taps, w = SATURATING.taps / gain, np.linspace(-2, 2, 50)
    assert 0.92 < covered(estimate.simulate(noisy.u, past, noise=True), noisy.y) < 0.98
    assert 0.45 < covered(estimate.simulate(noisy.u, past, 0.5, noise=True), noisy.y) < 0.55
    assert covered(estimate.simulate(FRESH.u, PAST), FRESH.y) > 0.8
    assert covered(estimate.nonlinearity(w), SATURATING.nonlinearity(gain * w)) > 0.8
    assert covered(sid.Band(*(part[:15] for part in estimate.impulse_response())), taps[:15]) > 0.7
    assert estimate.ok and estimate.effective_sample_size > 30


def test_the_frequency_response_is_the_taps_transform_in_the_users_time():
    estimate = fit(sid.Data(DATA.u, DATA.y, dt=0.02))
    response = estimate.frequency_response(np.fft.rfftfreq(256, 0.02))
    expected = np.fft.rfft(estimate.impulse_response().value, 256)
    np.testing.assert_allclose(response.magnitude.value, abs(expected), atol=1e-4)
    np.testing.assert_allclose(
        response.phase.value[:60], np.unwrap(np.angle(expected))[:60], atol=1e-3
    )
    assert np.all(response.magnitude.lower < response.magnitude.upper)


def test_a_long_simulation_joins_its_segments(estimate):
    u = np.random.default_rng(0).normal(size=9000)
    band = estimate.simulate(u, past=0.0)
    assert band.value.shape == (9000,)
    np.testing.assert_allclose(band.value, estimate.model(u, 0.0), atol=0.02)


def test_the_fitted_model_works_under_jit_vmap_and_grad(estimate):
    def total(u):
        return jnp.sum(estimate.model(u) ** 2)

    inputs, nudge = 0.3 * FRESH.u.reshape(10, 100), np.full(100, 1e-2)
    slopes = jax.jit(jax.vmap(jax.grad(total)))(inputs)
    expected = (total(inputs[0] + nudge) - total(inputs[0] - nudge)) / 2
    assert slopes[0] @ nudge == pytest.approx(float(expected), rel=0.02)


def test_column_names_stay_text_in_the_figure(tmp_path):
    figure = fit(sid.Data(DATA.u, DATA.y, names=(r"$\oops$", "$ per $"))).plot()
    figure.savefig(tmp_path / "figure.png")
    assert figure.axes[0].get_ylabel() == "$ per $" and len(figure.axes) == 4
    plt.close(figure)


def test_mistakes_in_using_an_estimate_are_named(estimate):
    with pytest.raises(ValueError, match="row 1"):
        estimate.simulate([0, np.nan])
    with pytest.raises(ValueError, match="between 0 and 1"):
        estimate.impulse_response(level=95)
    with pytest.raises(ValueError, match=r"one of \[0\]"):
        estimate.impulse_response(block=1)


@pytest.mark.parametrize("page", ["README.md", "docs/wiener.md"])
def test_the_manuals_examples_run(page, example):
    names = example(page)
    assert free_run_fit(names["plant"], names["est"]) > 0.95
    if page == "README.md":
        assert float(names["stiffness"].value) == pytest.approx(9, rel=0.01)


def test_a_basis_that_half_fits_with_the_wrong_sign_gets_the_right_one():
    rng = np.random.default_rng(0)
    w = np.convolve(u := rng.normal(size=500), [0.8, 0.6])[:500]
    data = sid.Data(u, -np.exp(0.3 * w) + 0.01 * rng.normal(size=500), past=0.0)
    model = sid.Wiener(sid.FIR(4), sid.Basis([lambda w: 1, lambda w: jnp.exp(0.3 * w)]))
    taps = sizes.search(model, (data,)).model.blocks[0].coefficients
    np.testing.assert_allclose(taps, [0.8, 0.6, 0, 0], atol=0.02)
