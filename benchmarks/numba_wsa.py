"""The speed baseline: the paper's W-SA, with its settings, as tight numba code.

It uses every shortcut that the algorithm allows. The TC prior is drawn as a reversed random walk,
`w = Φg` is rotated along with `g`, and the grid search uses the kernel's closed-form inverse.
"""

import numba
import numpy as np

compiled = numba.njit(fastmath=True, error_model="numpy")


@compiled
def dot(a, b):
    total = 0.0
    for t in range(len(a)):
        total += a[t] * b[t]
    return total


@compiled
def fill_basis(w, basis):
    """Legendre polynomials of degree 0 and up, one a row."""
    for t in range(len(w)):
        basis[0, t], basis[1, t] = 1.0, w[t]
    for k in range(1, len(basis) - 1):
        a, b = (2 * k + 1) / (k + 1), k / (k + 1)
        for t in range(len(w)):
            basis[k + 1, t] = a * w[t] * basis[k, t] - b * basis[k - 1, t]


@compiled
def power_series(theta):
    """The same polynomial in powers of w, for Horner's rule."""
    rows = np.zeros((len(theta) + 1, len(theta) + 1))
    rows[0, 0] = rows[1, 1] = 1.0
    for k in range(1, len(theta)):
        rows[k + 1, 1:] = (2 * k + 1) / (k + 1) * rows[k, :-1]
        rows[k + 1] -= k / (k + 1) * rows[k - 1]
    return theta @ rows[1:]


@compiled
def squared_error(w, y, powers, work):
    top = powers[-1]
    for t in range(len(w)):
        work[t] = top
    for k in range(len(powers) - 2, -1, -1):
        power = powers[k]
        for t in range(len(w)):
            work[t] = work[t] * w[t] + power
    total = 0.0
    for t in range(len(w)):
        total += (y[t] - work[t]) ** 2
    return total


@compiled
def increments(rho, n):
    """The variances of `g[k] − g[k + 1]` under the TC kernel."""
    variances = rho ** np.arange(1, n + 1) * (1 - rho)
    variances[-1] = rho**n
    return variances


@compiled
def slice_step(g, w, squares, phi, y, powers, beta, spreads, work):
    """Algorithm 1, in place. Returns the new squared error."""
    nu, total = np.empty_like(g), 0.0
    for k in range(len(g) - 1, -1, -1):
        total += spreads[k] * np.random.randn()
        nu[k] = total
    w_nu, trial = phi @ nu, work[1]
    limit = squares - 2 * beta * np.log(np.random.rand())
    angle = 2 * np.pi * np.random.rand()
    low, high = angle - 2 * np.pi, angle
    while True:
        cos, sin = np.cos(angle), np.sin(angle)
        for t in range(len(w)):
            trial[t] = cos * w[t] + sin * w_nu[t]
        squares = squared_error(trial, y, powers, work[0])
        if squares < limit:
            for k in range(len(g)):
                g[k] = cos * g[k] + sin * nu[k]
            for t in range(len(w)):
                w[t] = trial[t]
            return squares
        if angle < 0:
            low = angle
        else:
            high = angle
        angle = low + (high - low) * np.random.rand()


@compiled
def w_sa(phi, y, degree, seed):
    """Algorithm 2. Returns the mean of g, θ, and the number of slice steps."""
    np.random.seed(seed)
    samples, n = phi.shape
    g, w, work = np.zeros(n), np.zeros(samples), np.empty((2, samples))
    theta, rho, beta = np.eye(degree)[0], 0.5, 1.0
    grid = np.linspace(0.4, 0.9, 20)
    variances = np.empty((len(grid), n))
    for i in range(len(grid)):
        variances[i] = increments(grid[i], n)
    log_dets, precisions = np.log(variances).sum(axis=1), 1 / variances
    s, gram, fy = np.zeros(n), np.zeros((degree, degree)), np.zeros(degree)
    basis, steps = np.empty((degree + 1, samples)), 0
    for k in range(1, 201):
        gamma, burn = k**-0.6, 10 * (k == 1)
        s, gram, fy = (1 - gamma) * s, (1 - gamma) * gram, (1 - gamma) * fy
        powers, spreads = power_series(theta), np.sqrt(increments(rho, n))
        squares = squared_error(w, y, powers, work[0])
        for i in range(-burn, 50):
            squares = slice_step(g, w, squares, phi, y, powers, beta, spreads, work)
            if i >= 0:
                for j in range(n):
                    s[j] += gamma / 50 * (g[j] - (g[j + 1] if j + 1 < n else 0.0)) ** 2
                fill_basis(w, basis)
                for p in range(degree):
                    fy[p] += gamma / 50 * dot(basis[p + 1], y)
                    for q in range(p + 1):
                        gram[p, q] += gamma / 50 * dot(basis[p + 1], basis[q + 1])
                        gram[q, p] = gram[p, q]
        steps += burn + 50
        before = np.append(theta, np.array([rho, beta]))
        theta = np.linalg.solve(gram, fy)
        rho, beta = grid[np.argmin(precisions @ s + log_dets)], (y @ y - fy @ theta) / samples
        change = np.append(theta, np.array([rho, beta])) - before
        if np.linalg.norm(change) < 1e-3 * np.linalg.norm(before):
            break
    powers, spreads, mean = power_series(theta), np.sqrt(increments(rho, n)), np.zeros(n)
    squares = squared_error(w, y, powers, work[0])
    for i in range(-100, 3000):
        squares = slice_step(g, w, squares, phi, y, powers, beta, spreads, work)
        if i >= 0:
            mean += g / 3000
    return mean, theta, steps + 3100
