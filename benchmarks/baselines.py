"""The other ways to fit one of the paper's systems. Each gives FIT_g, FIT_f and seconds."""

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
import plain_wsa
import scipy.linalg
import scipy.optimize
import scipy.signal
from common import run_peer, timed
from numba_wsa import w_sa
from numpy.polynomial.legendre import legval

PRIOR_STEPS = 20_000


def scores(system, taps, theta):
    return system.scores(taps, lambda w: legval(w, [0, *theta]))


def lagged_inputs(system):
    return np.ascontiguousarray(scipy.linalg.toeplitz([0, *system.data.u[:-1]], np.zeros(50)))


def numba_w_sa(system, seed):
    """Also gives the number of slice steps."""
    arguments = lagged_inputs(system), system.data.y, len(system.theta), seed
    (taps, theta, steps), seconds = timed(w_sa, *arguments)
    return *scores(system, [0, *taps], theta), seconds, steps


def plain_w_sa(system, seed):
    arguments = jax.random.key(seed), lagged_inputs(system), system.data.y
    (taps, theta), seconds = timed(
        plain_wsa.w_sa.lower(*arguments, len(system.theta)).compile(), *arguments
    )
    return *scores(system, [0, *taps], theta), seconds


def least_squares(system):
    """What `nlhw` fits, at its best: the true orders, started at the true values."""
    order = len(system.denominator) - 1

    def run(x, u):
        return scipy.signal.lfilter([0, *x[:order]], [1, *x[order : 2 * order]], u)

    def errors(x):
        w = run(x, system.data.u) / np.linalg.norm(run(x, np.eye(1, 100)[0]))
        return np.nan_to_num(legval(w, [0, *x[2 * order :]]) - system.data.y).clip(-1e9, 1e9)

    truth = np.concatenate([system.numerator[1:], system.denominator[1:], system.theta])
    with np.errstate(all="ignore"):
        found, seconds = timed(lambda: scipy.optimize.least_squares(errors, truth, max_nfev=100).x)
    taps = run(found, np.eye(1, 51)[0])
    return *scores(system, taps / np.linalg.norm(taps), found[2 * order :]), seconds


def jax_sysid(systems, python):
    jobs = [
        {
            "u": [system.data.u.tolist()],
            "y": [system.data.y.tolist()],
            "order": len(system.denominator) - 1,
            "degree": len(system.theta),
            "starts": 3,
            "adam": 1000,
        }
        for system in systems
    ]
    pairs = zip(systems, run_peer(python, jobs), strict=True)
    return [(*scores(system, fit["taps"], fit["theta"]), fit["seconds"]) for system, fit in pairs]


def prior_ellipse_rate(system, estimate, key):
    """Effective draws a second, worst tap, of blackjax's kernel with the prior as its ellipse.

    It is given the default's hyperparameters and nonlinearity, and starts at the posterior mean.
    """
    arguments = key, estimate.model, lagged_inputs(system), system.data.y
    draws, seconds = timed(_chain.lower(*arguments).compile(), *arguments)
    draws /= jnp.linalg.norm(draws, axis=1, keepdims=True)
    sizes = blackjax.diagnostics.effective_sample_size((draws / draws.std(axis=0))[None])
    return float(sizes.min()) / seconds


@jax.jit
def _chain(key, model, lagged, y):
    linear, static = model.blocks
    gain = linear.output_units.spread / linear.input_units.spread
    colourer = gain * linear.prior.colourer(linear.size)
    design = lagged @ colourer

    def log_likelihood(z):
        return -jnp.sum(((y - static.apply(design @ z)) / model.noise.std) ** 2) / 2

    zeros = jnp.zeros(linear.size)
    sampler = blackjax.elliptical_slice(log_likelihood, mean=zeros, cov=zeros + 1)

    def step(state, key):
        state, _ = sampler.step(key, state)
        return state, state.position

    start = sampler.init(linear.prior.whiten(linear.coefficients))
    return jax.lax.scan(step, start, jax.random.split(key, PRIOR_STEPS))[1] @ colourer.T
