"""The speed baseline for the axons: SciPy's MINPACK, on a numba simulator."""

import numba
import numpy as np
from scipy import optimize

compiled = numba.njit(fastmath=True, error_model="numpy")
DT, CURRENTS = 0.04, (0.04, 0.03)


@compiled
def rates(v):
    a, b = (v + 35) / 10, (v + 50) / 10
    up = a / (1 - np.exp(-a)), 0.07 * np.exp(-(v + 60) / 20), 0.1 * b / (1 - np.exp(-b))
    closing = 1 / (1 + np.exp(-(v + 30) / 10))
    return up, (4 * np.exp(-(v + 60) / 18), closing, 0.125 * np.exp(-(v + 60) / 80))


@compiled
def slope(x, g, out):
    for i in range(2):
        v, m, h, n = x[i, 0], x[i, 1], x[i, 2], x[i, 3]
        ions = 1.2 * m**3 * h * (v - 55.17) + 0.36 * n**4 * (v + 72.14) + 0.003 * (v + 49.42)
        out[i, 0] = 100 * (CURRENTS[i] - ions - g * (v - x[1 - i, 0]))
        up, down = rates(v)
        for q in range(3):
            out[i, q + 1] = up[q] * (1 - x[i, q + 1]) - down[q] * x[i, q + 1]


@compiled
def simulate(g, samples):
    x, probe, k, y = (
        np.full((2, 4), -60.0),
        np.empty((2, 4)),
        np.empty((4, 2, 4)),
        np.empty(samples),
    )
    up, down = rates(-60.0)
    for q in range(3):
        x[:, q + 1] = up[q] / (up[q] + down[q])
    for t in range(samples):
        y[t] = x[0, 0] + x[1, 0]
        slope(x, g, k[0])
        for stage, share in (1, 0.5), (2, 0.5), (3, 1.0):
            for i, j in np.ndindex(2, 4):
                probe[i, j] = x[i, j] + share * DT * k[stage - 1, i, j]
            slope(probe, g, k[stage])
        for i, j in np.ndindex(2, 4):
            x[i, j] += DT / 6 * (k[0, i, j] + 2 * k[1, i, j] + 2 * k[2, i, j] + k[3, i, j])
    return y


def least_squares(y):
    """The coupling, from a start at zero."""
    return (
        optimize.least_squares(lambda g: simulate(1e-3 * g[0], len(y)) - y, [0.0], method="lm").x[0]
        / 1e3
    )
