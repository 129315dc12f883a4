"""The statistics of eq. 11, the M-step, and the published methods."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
from numpy.polynomial.legendre import legvander

import jaxsysid as sid
from jaxsysid._tools import replace
from jaxsysid.methods import mstep, published
from jaxsysid.methods.problem import Problem
from jaxsysid.record import Record

pytestmark = pytest.mark.usefixtures("float64")
LATER = np.maximum.outer(np.arange(1, 9), np.arange(1, 9))


@pytest.fixture
def theorem_3():
    """Our statistics after two iterations, and the paper's formulas on the same draws."""
    rng = np.random.default_rng(0)
    u, y, gamma = rng.uniform(-1, 1, 60), rng.normal(size=60), 2**-0.6
    taps = rng.multivariate_normal(np.zeros(8), 0.65**LATER, (2, 30))
    model = sid.Wiener(sid.FIR(8, 1, sid.kernels.TC(0.5)), sid.Legendre(3, constant=False))
    problem = Problem.of(model, Record((sid.Data(u, y, past=0.0),), model.memory))
    first, second = (
        mstep.Statistics.of(
            problem, model, np.hstack([g, np.ones((30, 3))]), model.colourer(), True
        )
        for g in taps
    )
    weights = np.repeat([1 - gamma, gamma], 30) / 30
    taps = taps.reshape(60, 8)
    f = legvander(taps @ scipy.linalg.toeplitz([0, *u[:-1]], np.zeros(8)).T, 3)[..., 1:]
    s = np.einsum("m,mi,mj->ij", weights, taps, taps)
    f_hat, w_hat = np.einsum("m,mtp->tp", weights, f), np.einsum("m,mtp,mtq->pq", weights, f, f)
    theta = np.linalg.solve(w_hat, f_hat.T @ y)

    def cost(rho, scale=1.0):
        k = scale**2 * rho**LATER
        return np.trace(np.linalg.solve(k, s)) + np.linalg.slogdet(k)[1]

    return model, first.blend(second, gamma), theta, (y @ y - y @ f_hat @ theta) / 60, cost


def test_the_closed_forms_and_the_grid_agree_with_theorem_3(theorem_3):
    model, statistics, theta, beta, cost = theorem_3
    model = published.best_decay(
        mstep.maximise_likelihood(model, statistics, 60), statistics.moment
    )
    np.testing.assert_allclose(model.blocks[1].coefficients, theta, rtol=1e-6)
    assert model.noise.std**2 == pytest.approx(beta, rel=1e-6)
    assert model.blocks[0].prior.decay == pytest.approx(min(published.DECAYS, key=cost))


def test_the_gradient_of_q_leads_to_theorem_3(theorem_3):
    model, statistics, theta, beta, cost = theorem_3

    def minus_q(x):
        trial = published.with_decay(model, x[4]).with_block(
            1, model.blocks[1].with_coefficients(x[:3])
        )
        return -mstep.q_function(
            replace(trial, noise=sid.noise.Gaussian(x[3] ** 0.5)), statistics, 60
        )

    bounds = [(None, None)] * 3 + [(0.01, None), (0.1, 0.99)]
    found = scipy.optimize.minimize(
        jax.jit(jax.value_and_grad(minus_q)), [1, 0, 0, 1, 0.5], jac=True, bounds=bounds, tol=1e-14
    )
    rho = scipy.optimize.minimize_scalar(cost, bounds=(0.1, 0.99)).x
    np.testing.assert_allclose(found.x, [*theta, beta, rho], atol=1e-4)


def test_the_default_m_step_converges_to_theorem_3(theorem_3):
    model, statistics, _, _, cost = theorem_3
    probes = np.random.default_rng(1).normal(size=(8, model.size))
    step = jax.jit(
        lambda m: mstep.raise_priors(m, statistics, 60, m.colourer(), probes @ m.colourer().T)
    )
    for _ in range(40):
        model = step(model)
    expected = scipy.optimize.minimize(
        lambda x: cost(*x), [0.6, 1], bounds=[(0.1, 0.99), (0.1, 9)]
    ).x
    kernel = model.blocks[0].prior
    np.testing.assert_allclose([kernel.decay, kernel.scale], expected, rtol=1e-3)


class Matern(sid.kernels.Kernel):
    """A new kernel is one method, and needs no derivation of its M-step."""

    def __init__(self, decay, length):
        super().__init__(decay, 1.0, np.log(length))

    def correlation(self, distance):
        x = distance * jnp.exp(-self.hyper[2])
        return (1 + x) * jnp.exp(-x)


def test_saem_recovers_a_new_kernels_hyperparameters_from_a_wrong_start(key):
    rng, truth = np.random.default_rng(4), Matern(0.85, 1.5)
    taps, u = truth.colourer(40) @ rng.normal(size=40), rng.normal(size=600)
    y = np.tanh(np.convolve(u, taps / np.linalg.norm(taps))[:600] / 2) + 0.003 * rng.normal(
        size=600
    )
    method, model = sid.SAEM(exponent=0.0), sid.Wiener(sid.FIR(40, kernel=truth), sid.Legendre(9))
    state = jax.jit(lambda data: method.init(model, data))(sid.Data(u, y, past=0.0))
    wrong = published.with_kernels(state.model, lambda _: Matern(0.98, 0.3))
    state = state._replace(model=replace(wrong, noise=sid.noise.Gaussian(0.05)))
    step = jax.jit(lambda key, state: method.step(key, state))
    for step_key in jax.random.split(key, 40):
        state = step(step_key, state)
    kernel = state.model.blocks[0].prior
    assert kernel.decay == pytest.approx(0.85, abs=0.04)
    assert np.exp(kernel.hyper[2]) == pytest.approx(1.5, rel=0.4)
    assert state.model.noise.std == pytest.approx(0.003, rel=0.15)


@pytest.mark.parametrize(
    ("method", "least"),
    [(sid.SAEM.as_published(), 0.9), (sid.MCEM(samples=100), 0.9), (sid.MAP.as_published(), 0.94)],
    ids=["W-SA", "W-MC", "W-MAP"],
)
def test_the_published_methods_identify_the_papers_systems(method, least, key):
    systems = [s for s in sid.systems.random_systems(40, seed=5) if len(s.theta) == 3][:3]
    fits = []
    for system in systems:
        estimate = sid.fit(system.model, system.data, method, key=key)
        kernel = estimate.model.blocks[0].prior
        assert isinstance(kernel, sid.kernels.TC) and kernel.scale == 1
        assert np.isclose(kernel.decay, published.DECAYS).any()
        fits.append(system.scores(estimate.impulse_response().value, estimate.model.blocks[1]))
    assert np.all(np.median(fits, axis=0) > (least, 0.8))
