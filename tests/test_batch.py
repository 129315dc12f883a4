"""`fit_many`, and `fit` under transformations, on the paper's systems in float32."""

import jax
import numpy as np
import pytest

import jaxsysid as sid

SYSTEMS = [s for s in sid.systems.random_systems(250, seed=7) if len(s.theta) == 4]
MODEL, DATA = SYSTEMS[0].model, [system.data for system in SYSTEMS]
EMPTY = sid.Data(DATA[0].u, np.full(500, np.nan), past=0.0, names=("a", "b"))


@pytest.fixture(scope="module")
def batch():
    return sid.fit_many(MODEL, DATA, key=jax.random.key(0))


def test_the_default_is_accurate_and_its_bands_are_calibrated(batch):
    assert len(batch) > 32 and batch.ok.all()
    fits, covered = [], []
    for system, estimate in zip(SYSTEMS, batch, strict=True):
        band = estimate.impulse_response()
        truth = system.taps * np.sign(system.taps @ band.value)
        fits.append(system.scores(band.value, lambda w, e=estimate: e.nonlinearity(w).value))
        covered.append(((band.lower <= truth) & (truth <= band.upper))[1:11])
    fit_g, fit_f = np.median(fits, axis=0)
    assert fit_g > 0.967 and fit_f > np.median([s.best_fit_f() for s in SYSTEMS]) - 0.04
    assert 0.9 <= np.mean(covered) <= 0.99


def test_bands_are_calibrated_on_systems_drawn_from_a_prior(key):
    rng, prior = np.random.default_rng(0), sid.kernels.DC(0.8, neighbour=0.8)
    taps = rng.normal(size=(60, 50)) @ np.transpose(prior.colourer(50))
    taps = np.pad(taps / np.linalg.norm(taps, axis=1, keepdims=True), ((0, 0), (1, 0)))
    data = []
    for g in taps:
        u = rng.uniform(-1, 1, 500)
        y = np.polynomial.legendre.legval(np.convolve(u, g)[:500], [0, *rng.normal(size=4)])
        data.append(sid.Data(u, y + 0.3 * y.std() * rng.normal(size=500), past=0.0))
    batch = sid.fit_many(MODEL, data, key=key)
    for level in (0.5, 0.95):
        value, lower, upper = np.stack([e.impulse_response(level=level) for e in batch], axis=1)
        truth = taps * np.sign(np.sum(taps * value, axis=1, keepdims=True))
        assert np.mean(((lower <= truth) & (truth <= upper))[:, 1:21]) == pytest.approx(
            level, abs=0.05
        )


def test_a_failed_member_is_flagged_and_leaves_the_rest_alone(batch, key):
    spoiled = sid.fit_many(MODEL, [*DATA[:3], EMPTY, *DATA[4:]], key=key)
    assert spoiled.status[:8].tolist() == [0, 0, 0, sid.Status.TOO_FEW_SAMPLES, 0, 0, 0, 0]
    for i in np.flatnonzero(spoiled.ok):
        np.testing.assert_array_equal(spoiled[i].draws, batch[i].draws)
    assert "too few" in str(spoiled[3]) and spoiled[3].data[0].names == ("a", "b")
    assert spoiled[3].effective_sample_size == 0
    with pytest.raises(sid.FitError, match="too few"):
        spoiled[3].simulate([1.0])


def test_vectorised_members_agree_with_those_fitted_in_turn(batch, key):
    u, y = (np.stack([getattr(d, name) for d in (*DATA[:15], EMPTY)]) for name in "uy")

    @jax.vmap
    def fit(u, y, i):
        estimate = sid.fit(MODEL, sid.Data(u, y, past=0.0), key=jax.random.fold_in(key, i))
        return estimate.ok, estimate.impulse_response().value

    ok, responses = jax.jit(fit)(u, y, np.arange(16))
    assert ok.tolist() == [True] * 15 + [False]
    for response, other in zip(responses[:15], batch, strict=False):
        assert sid.fit_score(response, other.impulse_response().value) > 0.98


def test_the_papers_sweep_over_its_exponent_is_one_call(key, float64, compilations):
    def noise(exponent):
        method = sid.SAEM(iterations=6, chains=1, draws=8, exponent=exponent, tuned=False)
        return sid.fit(MODEL, DATA[0], method, key=key).model.noise.std

    sweep = jax.jit(jax.vmap(noise))
    first, compiled = sweep(np.array([0.2, 0.6, 1.0])), len(compilations)
    second = sweep(np.array([1.0, 0.4, 0.2]))
    assert len(compilations) == compiled and len(np.unique(first)) == 3
    np.testing.assert_allclose(second[::2], first[::-2])
    np.testing.assert_allclose(noise(0.6), first[1], rtol=1e-6)


def test_twenty_fits_of_one_shape_compile_once_and_keep_no_arrays(batch, key, compilations):
    def fit(i):
        data = sid.Data(DATA[i].u, DATA[i].y, past=0.0, names=(f"u{i}", "y"))
        return sid.fit(MODEL, data, key=jax.random.fold_in(key, i)).model.coefficients

    np.testing.assert_allclose(fit(0), batch[0].model.coefficients, atol=0.1)
    compiled, arrays = len(compilations), len(jax.live_arrays())
    for i in range(1, 20):
        np.testing.assert_allclose(fit(i), batch[i].model.coefficients, atol=0.1)
    assert compiled > 0 and len(compilations) == compiled
    assert len(jax.live_arrays()) <= arrays


def test_under_jit_bad_values_set_the_status():
    model = sid.Wiener(sid.FIR(4), sid.Legendre(2))
    status = jax.jit(lambda u, y: sid.fit(model, sid.Data(u, y), sid.MAP()).status)
    u, y = DATA[0].u, DATA[0].y
    assert status(u, y) == sid.Status.OK
    assert status(np.where(u > 0.9, np.nan, u), y) == sid.Status.INPUT_NOT_FINITE
    assert status(u, np.where(u > 0.9, np.inf, y)) == sid.Status.OUTPUT_INFINITE
    assert status(0 * u, y) == sid.Status.CONSTANT_INPUT
    assert status(u, 0 * y + 3) == sid.Status.CONSTANT_OUTPUT


def test_an_open_size_is_refused_under_a_trace(key):
    with pytest.raises(ValueError, match="every size must be given"):
        jax.jit(lambda data: sid.fit(sid.Wiener(), data, key=key))(DATA[0])
    with pytest.raises(ValueError, match="every size must be given"):
        jax.vmap(lambda key: sid.fit(sid.Wiener(), DATA[0], key=key))(jax.random.split(key))


def test_a_padded_record_gives_what_it_would_alone(key, float64):
    model = sid.Wiener(sid.FIR(8), sid.Spline(8))
    records = [sid.systems.plant(radius=(0.3, 0.5)).record(n)[0] for n in (150, 120)]
    padded = sid.fit_many(model, records, key=key)[1]
    alone = sid.fit(model, records[1], key=jax.random.fold_in(key, 1))
    np.testing.assert_allclose(padded.draws, alone.draws, atol=1e-7)
    assert len(padded.weights[0]) == len(padded.data[0].y) == 120
