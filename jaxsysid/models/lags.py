"""What correlations between lagged inputs and the output say about an impulse response."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxsysid._linalg import cholesky, invert_lower
from jaxsysid.models.block import Mask, Misfit, Signal, Units
from jaxsysid.residuals import correlation_scores, inflation

PEERS = 61  # a prime, so that few periods share a factor with it


def first_responses(
    design: Float[Array, "n time"], ages: np.ndarray, y: Signal, mask: Mask, even: bool
) -> list[Array]:
    """Unit-norm guesses at the response, which hold up behind an unknown nonlinearity.

    The linear fit finds its odd part. The even part leaves that fit at zero, but shows as the
    direction in which the input's variance changes most with `y`. The ranks of `y` speak for the
    bulk of the samples and its values for the extremes, so the guesses seldom fail together.
    `ages` runs from 0 to 1 along each response. Without `even`, there is the linear fit alone.
    """
    n, count = len(design), mask.sum()
    design = jnp.where(mask, design - jnp.mean(design, axis=1, where=mask, keepdims=True), 0)
    target = Units.of(y, mask, centred=True).standardise(y)
    # The ridge falls mostly on late taps, as the prior's does.
    envelope = jnp.exp(-5 * jnp.asarray(ages, float))
    gram = envelope[:, None] * (design @ design.T) * envelope
    whiten = invert_lower(cholesky(gram + 2 * jnp.trace(gram) / count * jnp.eye(n))) * envelope
    directions = whiten @ (design @ target)[None].T
    if even:
        changes = (
            whiten
            @ ((design * jnp.stack([_ranks(y, mask), target])[:, None]) @ design.T)
            @ whiten.T
        )
        directions = jnp.hstack([directions, jax.vmap(_dominant_direction)(changes).T])
    guesses = directions.T @ whiten
    return list(guesses / jnp.linalg.norm(guesses, axis=1, keepdims=True))


def _ranks(y: Signal, mask: Mask) -> Signal:
    """Centred, and among a few evenly spread samples, since XLA sorts slowly."""
    counts, shares = jnp.cumsum(mask), jnp.full(PEERS, 1 / PEERS)
    places = (np.arange(PEERS) + 0.5) / PEERS * counts[-1]
    peers = y[((counts < places[:, None]) @ jnp.ones(len(y))).astype(int)]
    ranks = shares @ (y > peers[:, None])
    return ranks - jnp.mean(ranks, where=mask)


def _dominant_direction(matrix: Float[Array, "n n"]) -> Float[Array, " n"]:
    """By power iteration, since `eigh` is slow in batches on a GPU."""

    def iterate(_: int, vector: Array) -> Array:
        vector = matrix @ vector
        return vector / jnp.linalg.norm(vector)

    return jax.lax.fori_loop(0, 30, iterate, matrix[jnp.argmax(jnp.sum(matrix**2, axis=1))])


def length_needed(taps: np.ndarray, delay: int, misfit: Misfit) -> int:
    """The number of taps, in doublings of the present number, that a fit's errors call for."""
    n, samples = len(taps), len(misfit.residual)
    x = misfit.input - misfit.input.mean()
    pairs = [(x, misfit.pull[-samples:]), (x, misfit.residual), (x**2, misfit.residual)]
    scores = np.abs([correlation_scores(*pair, samples // 2)[delay + n :] for pair in pairs]).max(
        axis=0
    )
    if len(scores) and scores.max() > 5:
        # The first of the strong lags, because a periodic input repeats them.
        lag = n + np.argmax(scores > 0.8 * scores.max())
        return n * 2 ** int(np.log2(lag / n) + 1)
    tail = np.where(np.arange(n) >= n - max(n // 8, 1), taps, 0)
    doubt = inflation(np.convolve(x, tail, "valid"), misfit.residual)
    significance = tail @ misfit.information @ tail
    if significance > 1 and tail @ tail > 0.03 * taps @ taps:  # it has hardly begun to decay
        return 4 * n
    return 2 * n if significance > 25 * doubt else n
