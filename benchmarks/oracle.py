"""Estimators that know the noise's density, for the feedback loop, and SciPy's that do not."""

import numba
import numpy as np
from scipy import optimize

from jaxsysid.systems.feedback import TRUTH

START = (0.3, -0.2, 0.5)
SIZE = 0.2
# A robust loss is told the noise's size, and has its usual threshold. MINPACK is the fastest.
LOSSES = {
    "linear": {"method": "lm"},
    "huber": {"loss": "huber", "f_scale": 1.345 * SIZE},
    "cauchy": {"loss": "cauchy", "f_scale": 2.385 * SIZE},
}


@numba.njit
def simulate(theta, u):
    y, x1, x2 = np.empty(len(u)), 0.0, 0.0
    for t in range(len(u)):
        y[t] = x1
        x1, x2 = 0.8 * x1 + 0.5 * x2, theta[0] * x2 + theta[1] * np.tanh(x1) + theta[2] * u[t]
    return y


def least_squares(data, loss="linear"):
    return optimize.least_squares(lambda p: simulate(p, data.u) - data.y, START, **LOSSES[loss]).x


def _lognormal(v):
    x = np.maximum(1 + v * np.expm1(0.64) ** 0.5, 1e-300)
    return np.log(x) + (np.log(x) + 0.32) ** 2 / 1.28


SURPRISE = {  # minus the log density, up to a constant
    "Gaussian": lambda v: v**2 / 2,
    "Laplace": lambda v: np.sqrt(2) * np.abs(v),
    "t(2)": lambda v: 1.5 * np.log1p(v**2 / 2),
    "outliers": lambda v: -np.logaddexp(np.log(0.9) - v**2 / 2, np.log(0.01) - v**2 / 200),
    "bimodal": lambda v: -np.logaddexp(-((v - 0.95) ** 2) / 0.18, -((v + 0.95) ** 2) / 0.18),
    "lognormal": _lognormal,
}


def knowing(noise, data):
    """Maximum likelihood, started at the truth. For uniform noise, that is the minimax fit."""
    theta = np.array(TRUTH)

    def errors(theta):
        return (data.y - simulate(theta, data.u)) / SIZE

    slopes = optimize.approx_fprime(theta, errors)
    if noise == "uniform":
        ones = np.ones((len(slopes), 1))
        limits = np.block([[slopes, -ones], [-slopes, -ones]])
        bounds = np.concatenate([-errors(theta), errors(theta)])
        return theta + optimize.linprog([0, 0, 0, 1], limits, bounds, bounds=(None, None)).x[:3]
    axes = np.linalg.cholesky(np.linalg.inv(slopes.T @ slopes))
    options = {"initial_simplex": np.eye(4, 3) / 4, "xatol": 1e-3, "fatol": 1e-4}
    found = optimize.minimize(
        lambda z: SURPRISE[noise](errors(theta + axes @ z)).sum(),
        np.zeros(3),
        method="Nelder-Mead",
        options=options,
    )
    return theta + axes @ found.x
