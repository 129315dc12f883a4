"""The paper's W-SA, written plainly on `blackjax.elliptical_slice`, and compiled whole."""

import functools

import blackjax
import jax
import jax.numpy as jnp


@functools.partial(jax.jit, static_argnums=3)
def w_sa(key, lagged, y, degree):
    """The mean of the taps, and θ."""
    n, decays = lagged.shape[1], jnp.linspace(0.4, 0.9, 20)
    lags = jnp.arange(1, n + 1)
    kernels = decays[:, None, None] ** jnp.maximum(lags[:, None], lags)
    precisions, log_dets = jnp.linalg.inv(kernels), jnp.linalg.slogdet(kernels)[1]

    def basis(g):
        terms = [jnp.ones_like(y), lagged @ g]
        for k in range(1, degree):
            terms.append(((2 * k + 1) * terms[1] * terms[k] - k * terms[k - 1]) / (k + 1))
        return jnp.stack(terms[1:])

    def chain(key, g, theta, decay, beta, steps):
        def log_likelihood(g):
            return -jnp.sum((y - theta @ basis(g)) ** 2) / (2 * beta)

        covariance = decay ** jnp.maximum(lags[:, None], lags)
        sampler = blackjax.elliptical_slice(log_likelihood, mean=jnp.zeros(n), cov=covariance)

        def step(state, key):
            state, _ = sampler.step(key, state)
            return state, state.position

        return jax.lax.scan(step, sampler.init(g), jax.random.split(key, steps))[1]

    def iteration(state):
        k, g, (theta, decay, beta), statistics, _ = state
        draws = chain(jax.random.fold_in(key, k.astype(int)), g, theta, decay, beta, 50)
        rows = jax.vmap(basis)(draws)
        fresh = draws.T @ draws / 50, jnp.einsum("spt,sqt->pq", rows, rows) / 50, rows.mean(0) @ y
        statistics = jax.tree.map(lambda a, b: a + k**-0.6 * (b - a), statistics, fresh)
        moment, gram, cross = statistics
        new = jnp.linalg.solve(gram, cross)
        best = decays[jnp.argmin(jnp.sum(precisions * moment, axis=(1, 2)) + log_dets)]
        after = new, best, (y @ y - cross @ new) / len(y)
        before = jnp.hstack([theta, decay, beta])
        change = jnp.linalg.norm(jnp.hstack(after) - before) / jnp.linalg.norm(before)
        return k + 1, draws[-1], after, statistics, change

    start = jnp.eye(degree)[0], jnp.array(0.5), jnp.array(1.0)
    zeros = jnp.zeros((n, n)), jnp.zeros((degree, degree)), jnp.zeros(degree)
    g = chain(jax.random.fold_in(key, 0), jnp.zeros(n), *start, 10)[-1]
    _, g, found, _, _ = jax.lax.while_loop(
        lambda state: (state[0] <= 200) & (state[-1] >= 1e-3),
        iteration,
        (1.0, g, start, zeros, 1.0),
    )
    return chain(jax.random.fold_in(key, 201), g, *found, 3100)[100:].mean(axis=0), found[0]
