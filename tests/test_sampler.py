"""The sampler against closed forms, quadrature and the prior, and on hostile densities."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
import scipy.stats
from blackjax.diagnostics import effective_sample_size

import jaxsysid as sid
from jaxsysid.methods.keys import light_keys
from jaxsysid.methods.laplace import Laplace
from jaxsysid.methods.problem import Linearisation, Problem
from jaxsysid.methods.slice import sample, slice_step
from jaxsysid.record import Record

CUBIC = np.array([1.0, 0.6, -0.8])


def wiener(taps, theta, std):
    static = sid.Legendre(len(theta), constant=False).with_coefficients(np.array(theta))
    return sid.Wiener(sid.FIR(taps, kernel=sid.kernels.TC(0.7)), static, sid.noise.Gaussian(std))


def laplace_fit(model, data, shrink=1.0, tilt=0.0):
    """The problem, and an ellipse for the taps alone. `shrink` and `tilt` spoil it."""
    problem = Problem.of(model, Record((data,), model.memory))
    pins = model.whiten(jnp.eye(model.size)).T[model.parts[-1]]
    line = problem.linearise(model)
    line = Linearisation(
        line.origin, shrink * (line.gradient + tilt), shrink * line.information, pins, line.std
    )
    return problem, Laplace.of(model, line)


@jax.jit(static_argnums=(3, 4))
def draw_taps(key, model, data, chains, steps, shrink=1.0, tilt=0.0):
    problem, ellipse = laplace_fit(model, data, shrink, tilt)
    run = sample(key, problem, model, ellipse, jnp.zeros((chains, model.size)), steps)
    return run.draws[steps // 10 :, :, model.parts[0]].swapaxes(0, 1), run.moves


def assert_moments(draws, mean, covariance):
    """To within five Monte Carlo standard errors, which must themselves be small."""
    count = float(effective_sample_size(draws).min())
    white = np.linalg.solve(np.linalg.cholesky(covariance), (draws.reshape(-1, len(mean)) - mean).T)
    assert count > 1500
    assert np.abs(white.mean(axis=1)).max() < 5 / np.sqrt(count)
    assert np.abs(np.cov(white) - np.eye(len(mean))).max() < 5 * np.sqrt(2 / count)


@pytest.fixture
def linear_case(float64):
    rng = np.random.default_rng(1)
    u, model = rng.normal(size=40), wiener(4, [1.5], 0.8)
    design = 1.5 * scipy.linalg.toeplitz(u, np.zeros(4))
    y = design @ [0.5, -0.3, 0.4, 0.1] + 0.8 * rng.normal(size=40)
    prior = 0.7 ** np.maximum.outer(np.arange(1, 5), np.arange(1, 5))
    gain = prior @ design.T @ np.linalg.inv(design @ prior @ design.T + 0.64 * np.eye(40))
    return model, sid.Data(u, y, past=0.0), gain @ y, prior - gain @ design @ prior


def test_the_ellipse_is_the_exact_posterior_when_the_model_is_linear(linear_case):
    model, data, mean, covariance = linear_case
    ellipse = jax.jit(lambda model, data: laplace_fit(model, data)[1])(model, data)
    spread = ellipse.shift(ellipse.axes)[:, :4]
    np.testing.assert_allclose(ellipse.mean[:4], mean, rtol=1e-9)
    np.testing.assert_allclose(spread.T @ spread, covariance, atol=1e-12)


@pytest.mark.parametrize(
    ("shrink", "tilt"),
    [(1.0, 0.0), (0.3, 0.0), (0.7, 12.0), (0.0, 0.0)],
    ids=["exact", "too wide", "off centre", "the prior"],
)
def test_draws_match_the_closed_form_whatever_the_ellipse(linear_case, key, shrink, tilt):
    model, data, mean, covariance = linear_case
    draws, moves = draw_taps(key, model, data, 16, 3000, shrink, tilt)
    assert_moments(draws, mean, covariance)
    assert not moves.stuck.any()


def test_draws_match_quadrature_on_two_taps_and_a_cubic(float64, key):
    rng, model = np.random.default_rng(2), wiener(2, CUBIC, 0.7)
    u = rng.uniform(-1, 1, 12)
    design = scipy.linalg.toeplitz(u, np.zeros(2))

    def output(taps):
        return np.polynomial.legendre.legval(taps @ design.T, [0, *CUBIC])

    y = output(np.array([0.7, -0.4])) + 0.7 * rng.normal(size=12)
    grid = np.stack(np.meshgrid(*[np.linspace(-3, 3, 401)] * 2), axis=-1).reshape(-1, 2)
    weights = scipy.stats.multivariate_normal(cov=[[0.7, 0.49], [0.49, 0.49]]).pdf(grid)
    weights *= np.exp(-np.sum((y - output(grid)) ** 2, axis=1) / (2 * 0.7**2))
    weights /= weights.sum()
    mean, covariance = weights @ grid, np.cov(grid.T, aweights=weights, bias=True)
    skews = weights @ ((grid - mean) / np.sqrt(np.diag(covariance))) ** 3
    draws, _ = draw_taps(key, model, sid.Data(u, y, past=0.0), 16, 3000, 0.2, 0.0)
    assert_moments(draws, mean, covariance)
    assert np.abs(skews).max() > 0.2  # or a Gaussian would pass
    np.testing.assert_allclose(scipy.stats.skew(np.reshape(draws, (-1, 2))), skews, atol=0.1)


def test_ranks_of_systems_drawn_from_the_prior_are_uniform(float64, key):
    model, u = wiener(4, [1.0, 0.2, 0.1], 0.5), np.random.default_rng(3).uniform(-1, 1, 20)

    def ranks(key):
        keys = jax.random.split(key, 3)
        taps = model.blocks[0].prior.colourer(4) @ jax.random.normal(keys[0], (4,))
        truth = model.with_block(0, model.blocks[0].with_coefficients(taps))
        data = sid.Data(u, truth(u, 0.0) + 0.5 * jax.random.normal(keys[1], (20,)), past=0.0)
        draws, _ = draw_taps(keys[2], model, data, 1, 1000, 0.1)
        return jnp.sum(draws[0, ::100] < taps, axis=0)

    for column in np.transpose(jax.jit(jax.vmap(ranks))(jax.random.split(key, 500))):
        assert scipy.stats.chisquare(np.bincount(column, minlength=10)).pvalue > 0.002


def chain(log_density, start, value=None, steps=2000):
    def step(state, key):
        step_key, momentum_key = jax.random.split(key)
        *state, move = slice_step(
            step_key, log_density, *state, jax.random.normal(momentum_key, (1,))
        )
        return state, (state[0][0], move.stuck)

    start = jnp.array([start])
    state = [start, log_density(start) if value is None else jnp.float32(value)]
    return jax.lax.scan(step, state, jax.random.split(jax.random.key(0), steps))[1]


@pytest.mark.parametrize("invalid", [jnp.nan, -jnp.inf, jnp.inf])
@pytest.mark.parametrize("start", [0.5, -0.5], ids=["valid start", "invalid start"])
def test_no_draw_lands_where_the_density_is_invalid(invalid, start):
    draws, stuck = chain(lambda x: jnp.where(x[0] > 0, 0.0, invalid), start)
    assert (draws[20:] > 0).all() and not stuck[20:].any()
    assert draws.mean() == pytest.approx(np.sqrt(2 / np.pi), abs=0.06)


def test_a_density_near_minus_a_million_is_sampled_in_float32():
    draws, stuck = chain(lambda x: -1e6 - 1.5 * x[0] ** 2, 0.0)
    assert draws.dtype == jnp.float32 and not stuck.any()
    assert draws.std() == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize(
    ("log_density", "value"),
    [(lambda x: jnp.nan * x[0], None), (lambda x: -(x[0] ** 2), 1e3)],
    ids=["NaN everywhere", "stale value"],
)
def test_a_chain_that_cannot_move_returns_and_says_so(log_density, value):
    draws, stuck = chain(log_density, 0.25, value, steps=20)
    assert stuck.all() and (draws == 0.25).all()


@pytest.mark.parametrize("x64", [False, True])
def test_the_numbers_of_a_light_key_are_uniform_and_independent(key, x64):
    def numbers(key):
        """As blackjax's kernel takes them."""
        shrinking, _, level, angle = jax.random.split(key, 4)
        keys = [level, angle, *(jax.random.fold_in(shrinking, k) for k in (1, 2))]
        return jnp.stack([jax.random.uniform(key) for key in keys])

    with jax.enable_x64(x64):
        drawn = np.asarray(jax.jit(lambda: jax.vmap(numbers)(light_keys(key, (100_000,))))())
    assert scipy.stats.kstest(drawn.ravel(), "uniform").pvalue > 1e-3
    cells = np.histogramdd(drawn, 6, [(0, 1)] * 4)[0]
    assert scipy.stats.chisquare(cells.ravel()).pvalue > 1e-3
