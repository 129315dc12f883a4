"""Noise models against SciPy's densities, closed forms, and plants with a known truth."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
import scipy.signal
import scipy.stats

import jaxsysid as sid
from jaxsysid._tools import replace
from jaxsysid.models.weighting import Weighting, predictors

RNG = np.random.default_rng(0)
SIGNAL, ALL = RNG.normal(size=30), Weighting(np.ones(30))
TAPS = np.array([0.2, 0.8, 0.5, -0.2, -0.1, 0.05])


def coloured(rng, pole, samples):
    white = (1 - pole**2) ** 0.5 * rng.normal(size=samples + 200)
    return scipy.signal.lfilter([1], [1, -pole], white)[200:]


@pytest.mark.parametrize(
    ("noise", "law"),
    [
        (sid.noise.Gaussian(0.3), lambda f: scipy.stats.norm(f, 0.3)),
        (sid.noise.StudentT(0.3), lambda f: scipy.stats.t(4, f, 0.3)),
        (sid.noise.Poisson(), lambda f: scipy.stats.poisson(np.exp(f))),
        (sid.noise.Bernoulli(), lambda f: scipy.stats.bernoulli(scipy.special.expit(f))),
    ],
    ids=["Gaussian", "StudentT", "Poisson", "Bernoulli"],
)
def test_densities_slopes_and_bands_are_scipys(noise, law, float64):
    signal = 2 * SIGNAL
    truth = law(signal)
    y, density = truth.rvs(random_state=0), getattr(truth, "logpmf", None) or truth.logpdf
    logs = noise.log_constant(y, 1.0) - noise.energy(y, signal, ALL)
    np.testing.assert_allclose(logs, density(y), atol=1e-10)
    residual, rescale = noise.linearised(y, signal, ALL)
    slope = jax.grad(lambda f: noise.energy(y, f, ALL).sum())(signal)
    np.testing.assert_allclose(rescale(np.eye(30)) @ residual, -slope, atol=1e-10)
    band = noise.measured(sid.Band(*[noise.mean(signal)] * 3), 0.9)
    ends = np.array(truth.interval(0.9))
    if not hasattr(noise, "order"):  # a band holds its value, which a count's interval may not
        ends = np.array([np.minimum(ends[0], band.value), np.maximum(ends[1], band.value)])
    np.testing.assert_allclose([band.lower, band.upper], ends, atol=1e-3)


def test_an_autoregression_is_learned_through_gaps_and_white_noise_is_left_alone(float64):
    rng = np.random.default_rng(1)
    known = rng.random(20_000) > 0.3
    errors = scipy.signal.lfilter([1], [1, -0.9, 0.4], rng.normal(size=20_000))
    table = predictors(errors, known, 3)
    np.testing.assert_allclose(table[2, :3] / table[2, 0], [1, -0.9, 0.4], atol=0.06)
    white = Weighting.of(known.astype(float), table, known)(np.where(known, errors, 1e6))
    assert white[known].std() == pytest.approx(errors.std(), rel=0.03)
    assert not predictors(rng.normal(size=20_000), known, 3)[:, 1:].any()


def test_the_evidence_under_autoregressive_noise_is_the_closed_form(float64):
    table = np.array([[1, 0], [1, -0.8] / np.sqrt(1 - 0.8**2)])
    noise = replace(sid.noise.Gaussian(0.5, order=1), predictors=table)
    model, y = sid.Cascade(sid.FIR(3, kernel=sid.kernels.TC(0.6)), noise=noise), SIGNAL[::-1]
    design = scipy.linalg.toeplitz(SIGNAL, np.zeros(3))
    covariance = design @ 0.6 ** np.maximum.outer([1, 2, 3], [1, 2, 3]) @ design.T
    covariance += 0.25 * scipy.linalg.toeplitz(0.8 ** np.arange(30))
    found = sid.posterior(model, sid.Data(SIGNAL, y, past=0.0), noise=0.5).log_evidence
    assert found == pytest.approx(scipy.stats.multivariate_normal.logpdf(y, cov=covariance))


def test_default_bands_allow_for_correlated_noise_and_modelling_it_is_more_exact(key):
    rng, records = np.random.default_rng(2), []
    for _ in range(60):
        u = coloured(rng, 0.8, 600)
        y = np.tanh(np.convolve(u, TAPS)[:600] / 2) + 0.05 * coloured(rng, 0.9, 600)
        records.append(sid.Data(u, y, past=0.0))
    u = coloured(rng, 0.8, 200)
    truth, errors = np.tanh(np.convolve(u, TAPS)[:200] / 2), []
    for noise in None, sid.noise.AR():
        batch = sid.fit_many(sid.Wiener(sid.FIR(8), sid.Spline(8), noise), records, key=key)
        band = batch.map(lambda estimate: estimate.simulate(u, 0.0))
        assert 0.85 < np.mean((band.lower <= truth) & (truth <= band.upper)) < 0.99
        errors.append(np.std(band.value - truth, axis=1).mean())
    assert errors[1] < 0.9 * errors[0]
    assert batch[0].model.noise.correlation == pytest.approx(0.9, abs=0.06)


def test_students_t_shrugs_off_outliers_and_learns_its_tails(key):
    rng = np.random.default_rng(3)
    u = rng.normal(size=1500)
    clean = np.abs(np.convolve(u, TAPS)[:1500])
    gross = (rng.random(1500) < 0.05) * rng.choice([-9999, 5], 1500)
    noises = rng.normal(size=1500), rng.standard_t(3, 1500), rng.normal(size=1500) + 10 * gross
    model = sid.Wiener(sid.FIR(8), sid.Spline(24), sid.noise.StudentT())
    fits = [sid.fit(model, sid.Data(u, clean + 0.1 * e), key=key) for e in noises]
    assert all(sid.fit_score(clean, fit.simulate(u, 0.0).value) > 0.96 for fit in fits)
    assert fits[0].model.noise.dof > 15 and 2.4 < fits[1].model.noise.dof < 4
    assert "degrees of freedom" in str(fits[1]) and "explains nothing" not in str(fits[2])


def test_a_logistic_regression_is_scipys(float64):
    rng = np.random.default_rng(4)
    design = np.column_stack(
        [scipy.linalg.toeplitz(u := rng.normal(size=8000), [0] * 3), [1] * 8000]
    )
    y = rng.random(8000) < scipy.special.expit(design @ [1, 0.6, -0.4, -1])
    expected = scipy.optimize.minimize(
        lambda c: np.mean(np.logaddexp(0, design @ c) - y * (design @ c)), np.zeros(4)
    ).x
    estimate = sid.fit(
        sid.Linear(sid.FIR(3), sid.noise.Bernoulli()), sid.Data(u, y, past=0.0), sid.MAP()
    )
    np.testing.assert_allclose(estimate.impulse_response().value, expected[:3], atol=0.01)
    np.testing.assert_allclose(
        estimate.model(u, 0.0), scipy.special.expit(design @ expected), atol=0.01
    )


def test_spike_counts_give_their_rate_and_its_nonlinearity(key):
    rng = np.random.default_rng(5)
    w = np.convolve(u := rng.normal(size=4000), TAPS / np.linalg.norm(TAPS))[:4000]
    counts = rng.poisson(0.1 + w**2)
    model = sid.Wiener(sid.FIR(8), sid.Spline(16), sid.noise.Poisson())
    estimate = sid.fit(model, sid.Data(u, counts), key=key)
    grid = np.linspace(-2, 2, 9)
    np.testing.assert_allclose(estimate.nonlinearity(grid).value, 0.1 + grid**2, 0.12, 0.08)
    band = estimate.simulate(u, 0.0, noise=True)
    assert 0.95 <= np.mean((band.lower <= counts) & (counts <= band.upper)) < 0.998
    assert "Poisson" in str(estimate)
    with pytest.raises(sid.FitError, match=r"whole numbers.*row 0"):
        sid.fit(model, sid.Data(u, counts + 0.5), key=key)
    with pytest.raises(TypeError, match="default noise model only"):
        sid.fit(model, sid.Data(u, counts), sid.MCEM(), key=key)


def test_the_variational_fit_is_nearer_than_the_mode_to_a_skewed_posterior(key, float64):
    rng = np.random.default_rng(6)
    u = rng.normal(size=40)
    data = sid.Data(u, rng.poisson(np.exp(u - 2)), past=0.0)
    model = sid.Linear(sid.FIR(1), sid.noise.Poisson())
    methods = sid.SAEM(iterations=0, draws=20_000), sid.Variational(1000), sid.MAP()
    exact, found, mode = (sid.fit(model, data, method, key=key) for method in methods)
    draws = jnp.reshape(exact.draws, (-1, 2))
    near, far = (
        np.abs((e.model.coefficients - draws.mean(0)) / draws.std(0)).max() for e in (found, mode)
    )
    assert near < 0.06 and far > 2.5 * near
    np.testing.assert_allclose(found.draws[0].std(0), draws.std(0), rtol=0.2)
