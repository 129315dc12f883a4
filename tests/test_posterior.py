"""Posteriors against closed forms, quadrature, NUTS and numpyro."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
import scipy.stats

import jaxsysid as sid

pytestmark = pytest.mark.usefixtures("float64")

# A short record of a decay, whose two parameters have a curved and skewed posterior.
TIMES, NOISE = np.arange(12), 0.35
DECAY = sid.Data(None, 2 * 0.7**TIMES + NOISE * np.random.default_rng(3).normal(size=12))
MODEL = sid.StateSpace(
    lambda x, u, p: jnp.exp(-p["rate"]) * x,
    lambda x, u, p: p["gain"] * x,
    {"gain": sid.Normal(1.0, 2.0), "rate": sid.LogNormal(0.5, 1.0)},
    x0=1.0,
)


def quadrature(y, noise=NOISE):
    """The log evidence and the posterior mean of the gain and the rate, from a grid."""
    gain, log_rate = np.meshgrid(np.linspace(-4, 7, 500), np.linspace(-6, 5, 500))
    rate = np.exp(log_rate)
    squares = np.sum((y - gain[..., None] * np.exp(-rate[..., None] * TIMES)) ** 2, axis=-1)
    density = scipy.stats.norm.pdf(gain, 1, 2) * scipy.stats.norm.pdf(log_rate, np.log(0.5), 1)
    if noise is None:
        density *= squares**-6
    else:
        density *= np.exp(-squares / (2 * noise**2)) / (2 * np.pi * noise**2) ** 6
    means = [np.average(x, weights=density) for x in (gain, rate)]
    return np.log(density.sum() * (11 / 499) ** 2), np.array(means)


def test_the_manuals_linear_posterior_is_the_closed_form(example):
    names = example("docs/differentiating.md")
    u, y, posterior = names["u"], names["y"], names["post"]
    design, lags = scipy.linalg.toeplitz(u, np.zeros(8)), np.arange(1, 9)

    def prior(decay):
        return decay ** np.maximum.outer(lags, lags)

    def evidence(decay):
        covariance = design @ prior(decay) @ design.T + 0.01 * np.eye(200)
        return scipy.stats.multivariate_normal.logpdf(y, cov=covariance)

    covariance = np.linalg.inv(np.linalg.inv(prior(0.5)) + design.T @ design / 0.01)
    assert posterior.log_evidence == pytest.approx(evidence(0.5), abs=1e-6)
    assert names["slope"] == pytest.approx((evidence(0.5001) - evidence(0.4999)) / 2e-4, rel=1e-4)
    np.testing.assert_allclose(names["covariance"], covariance, atol=1e-12)
    np.testing.assert_allclose(names["taps"], covariance @ design.T @ y / 0.01, atol=2e-3)
    assert np.isfinite(names["influence"]).all() and names["influence"].any()


def test_a_curved_posteriors_evidence_and_density_are_those_of_quadrature():
    posterior, evidence = sid.posterior(MODEL, DECAY, noise=NOISE), quadrature(DECAY.y)[0]
    grid = np.stack(np.meshgrid(*[np.linspace(-14, 14, 281)] * 2), axis=-1).reshape(-1, 2)
    logs = jax.jit(jax.vmap(posterior.log_density))(grid)
    assert jax.nn.logsumexp(logs) + np.log(0.01) == pytest.approx(evidence, abs=2e-3)
    assert posterior.log_evidence == pytest.approx(evidence, abs=0.3)


def test_a_posterior_mean_and_its_gradient_are_those_of_quadrature(key):
    def mean(y):
        values = sid.posterior(MODEL, sid.Data(None, y), noise=NOISE).mean(key, draws=20_000)
        return (found := jnp.stack([values["gain"], values["rate"]])), found

    slopes, found = jax.jit(jax.jacrev(mean, has_aux=True))(DECAY.y)
    np.testing.assert_allclose(found, quadrature(DECAY.y)[1], rtol=0.02)
    for i, step in enumerate(1e-4 * np.eye(4, 12)):
        expected = (quadrature(DECAY.y + step)[1] - quadrature(DECAY.y - step)[1]) / 2e-4
        np.testing.assert_allclose(slopes[:, i], expected, rtol=0.1, atol=0.01)


def test_saem_samples_a_grey_box_model_with_its_noise_integrated_out(key):
    estimate = sid.fit(MODEL, DECAY, sid.SAEM(draws=5000), key=key)
    bands = estimate.parameters()
    found = [bands["gain"].value, bands["rate"].value]
    np.testing.assert_allclose(found, quadrature(DECAY.y, None)[1], rtol=0.05)
    assert estimate.draws["rate"].shape == (4, 5000) and estimate.effective_sample_size > 500
    assert np.mean(estimate.draws["rate"] > bands["rate"].upper) == pytest.approx(0.025, abs=1e-3)
    assert "slice sampling" in str(estimate)


def test_priors_are_asked_for_by_name(key):
    with pytest.raises(ValueError, match="give theta a prior"):
        sid.fit(sid.systems.loop(), sid.systems.loop_record(), sid.SAEM(), key=key)


def test_a_wiener_fits_draws_agree_with_nuts(key):
    import blackjax

    data = sid.systems.plant("square", radius=(0.3, 0.5)).record(60, noise=0.4)[0]
    data = sid.Data(data.u, data.y, past=0.0)
    estimate = sid.fit(sid.Wiener(sid.FIR(6), sid.Legendre(3)), data, sid.SAEM(draws=4000), key=key)
    posterior = sid.posterior(estimate)
    nuts = blackjax.nuts(posterior.log_density, 0.3, jnp.ones(posterior.size))
    start = jnp.zeros(posterior.size)
    _, (states, _) = blackjax.util.run_inference_algorithm(key, nuts, 8000, initial_position=start)
    outputs = jax.jit(jax.vmap(lambda z: posterior.model(z)(data.u, 0.0)))(states.position)
    band = jax.jit(lambda u: estimate.simulate(u, 0.0, level=0.8))(data.u)  # closed over
    expected = outputs.mean(axis=0), *np.quantile(outputs, [0.1, 0.9], axis=0)
    assert np.abs((np.array(band) - np.array(expected)) / outputs.std(axis=0)).max() < 0.2


@pytest.mark.parametrize("observe", [True, False])
def test_numpyro_samples_the_same_posterior(key, observe):
    import numpyro

    posterior = sid.posterior(MODEL, DECAY, noise=NOISE)

    def program():
        model = sid.interop.numpyro_sample("plant", posterior, observe)
        numpyro.deterministic("both", jnp.stack([model.values["gain"], model.values["rate"]]))
        if not observe:
            numpyro.sample("y", numpyro.distributions.Normal(model(12), NOISE), obs=DECAY.y)

    sampler = numpyro.infer.NUTS(program)
    chain = numpyro.infer.MCMC(sampler, num_warmup=200, num_samples=4000, progress_bar=False)
    chain.run(key)
    found = chain.get_samples()["both"].mean(axis=0)
    np.testing.assert_allclose(found, quadrature(DECAY.y)[1], rtol=0.05)


def test_an_unfitted_filter_allows_for_its_unknown_past():
    rng, taps = np.random.default_rng(0), 0.7 ** np.arange(8)
    u = rng.normal(size=120)
    data = sid.Data(u[20:], (np.convolve(u, taps)[:120] + 0.01 * rng.normal(size=120))[20:])
    posterior = sid.posterior(sid.FIR(8), data, noise=0.01)
    errors = posterior.model().coefficients - taps
    assert np.abs(errors / np.sqrt(np.diag(posterior.covariance()))).max() < 3.5
    with pytest.raises(ValueError, match="size of its noise"):
        sid.posterior(sid.FIR(8), data)
    with pytest.raises(ValueError, match="Fit it first"):
        sid.posterior(sid.Wiener(sid.FIR(8), sid.Spline(8)), data, noise=0.01)


def test_a_record_with_no_noise_needs_to_be_told_its_size():
    with pytest.raises(sid.FitError, match="Give noise="):
        sid.posterior(MODEL, sid.Data(None, MODEL(12)))


def test_a_coarse_step_is_refined_or_refused():
    def decay(substeps):
        return sid.ODE(lambda x, u, p: -p * x, lambda x, u, p: x, 1.0, 1.0, substeps=substeps)

    data = sid.Data(None, np.exp(-1.5 * TIMES))
    assert sid.posterior(decay(None), data, noise=1e-5).model().values == pytest.approx(1.5, 1e-4)
    with pytest.raises(sid.FitError, match="too coarse"):
        sid.posterior(decay(2), data, noise=1e-5)
