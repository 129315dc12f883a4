"""The uncertainty of a criterion's minimum, whether or not the errors are independent."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.fft
from jaxtyping import Array, Bool

from jaxsysid._control import when
from jaxsysid._linalg import cholesky, gram, invert, invert_lower
from jaxsysid._tools import Scalar, epsilon, safe_sqrt
from jaxsysid.methods.criterion import Criterion
from jaxsysid.methods.curvature import Matrix, inverse_root
from jaxsysid.methods.marquardt import Descent, scaled, standardised
from jaxsysid.methods.robust import (
    Channels,
    Column,
    Known,
    correlation_score,
    extent,
    mean,
    positive,
    total,
)
from jaxsysid.methods.task import Rows, Task, Vector

UNEVEN = 3.0  # standard deviations
WIDTH = 8  # of the lag window, in memories. It falls to a half within a third of that


class Spread(NamedTuple):
    axes: Matrix  # a standard normal row times this has the spread of the estimate
    determined: Bool[Array, " size"]
    freedom: Scalar  # how many unknowns the data determine, and not the prior
    inflation: Scalar  # of the variances, by the correlation of the errors
    stand_ins: Channels  # the errors that would lead least squares to the same estimate
    shortfall: Vector  # the Newton step that is still to go


def spread(task: Task, fit: Descent) -> Spread:
    """The curvature's inverse, on both sides of the variance of the criterion's gradient.

    Both are surest if all errors are alike. If their size goes with their leverage, each one counts
    for itself.
    """
    criterion, known, weight = fit.criterion, task.observed, task.observed.astype(float)
    errors, rows = standardised(task, criterion, *task.linearise(fit.change), weight)
    trust = weight * criterion.trust(errors)
    count = positive(total(trust))
    pulls, stiffness = _pulls(criterion, errors, weight)
    gradient = jnp.sum(rows * pulls[0], axis=(1, 2)) - task.pull.precision * (
        fit.change - task.pull.mean
    )
    pulls = jnp.where(known, pulls - mean(pulls, known), 0)
    bends = jnp.maximum(total(stiffness) / count, 1e-3)

    bent = scaled(rows, trust, *bends)
    axes, own, determined = inverse_root(bent.reshape(len(bent), -1), task)
    rows = jnp.tensordot(axes, rows, 1)
    bent = scaled(rows, trust, *bends)
    leverage = jnp.sum(bent**2, axis=0)
    caution, unbiased = _allowances(criterion, total(leverage), total(weight))
    variances = caution * unbiased * total(pulls**2) / count
    variances = jnp.where(task.thin, jnp.maximum(variances, bends), variances)

    def one_by_one() -> tuple[Rows, Matrix]:
        level, raised = mean(rows, trust), pulls**2 / jnp.maximum(1 - leverage, 0.1) ** 2
        sizes = safe_sqrt(jnp.where(task.thin, weight * variances, caution * raised))
        return sizes[0] * (rows - level) + sizes[1] * level, _observed(rows, *stiffness) + own

    identity = jnp.eye(len(axes))
    alike = scaled(rows, trust, *variances), identity
    scores, curvature = when(_unevenness(rows, errors, known) > UNEVEN, one_by_one, alike)
    sources, scores = _independent(pulls[0], scores)
    white = gram(scores.reshape(len(scores), -1))
    # A short record cannot show a correlation as clearly.
    correlated = correlation_score(sources, known) > jnp.clip(total(weight).max() / 100, 2, 3.5)
    meat = when(correlated, lambda: _correlated(scores, sources, known, bent), white)
    root = invert(curvature) @ cholesky(meat + own + epsilon() ** 2 * identity)
    inflation = jnp.trace(meat) / positive(jnp.trace(white))
    stand_ins = invert_lower(criterion.mixing) @ (pulls[0] / bends[0])
    return Spread(
        root.T @ axes, determined, leverage.sum(), inflation, stand_ins, axes @ gradient @ axes
    )


def weights(task: Task, fit: Descent) -> Channels:
    """How far each sample counted: 0 if it is missing, or a gross error."""
    errors = fit.criterion.standardise(task.errors(fit.predicted, task.observed))
    trust = fit.criterion.trust(errors)
    return jnp.where(task.observed & (trust > 0.002), trust, 0)


def _pulls(criterion: Criterion, errors: Channels, weight: Channels) -> tuple[Array, Array]:
    """How hard each error pulls, and how stiffly: across a shift of them all, and along it."""
    along = jax.jvp(lambda v: weight * criterion.anchor(v), (errors,), (weight,))
    across = along if criterion.SIMPLE else _probed(criterion, errors, weight)
    return jnp.stack([across[0], along[0]]), jnp.stack([across[1], along[1]])


def _allowances(criterion: Criterion, used: Column, samples: Column) -> tuple[Column, Column]:
    """Factors on a short record's variances: for their own doubt, and for the errors fitted away.

    The first widens as Student's t does, and more for a density that follows the errors.
    """
    spare = jnp.maximum(samples - used, 1)
    adaptive = 0 if criterion.SIMPLE else jnp.clip((samples - 3 * used) / 3.5, 0, 2 * used)
    return 1 + (2.4 + adaptive) / spare, samples / spare


def _unevenness(rows: Rows, errors: Channels, known: Known) -> Scalar:
    """How clearly the errors' size goes with their leverage, in standard deviations."""
    sizes, reach = jnp.minimum(jnp.abs(errors), 3), jnp.abs(rows)
    products = known * (sizes - mean(sizes, known)) * (reach - mean(reach, known))
    return jnp.sqrt(jnp.max(total(products) ** 2 / positive(total(products**2))))


def _observed(rows: Rows, across: Channels, along: Channels) -> Matrix:
    """The curvature, from each error's own stiffness."""
    centred, level = rows - mean(rows, across), mean(rows, along)[..., 0]
    shift = jnp.einsum("ic,c,jc->ij", level, along.sum(axis=1), level)
    return jnp.einsum("ict,jct->ij", centred * across, centred) + shift + 1e-3 * jnp.eye(len(rows))


def _independent(errors: Channels, rows: Rows) -> tuple[Channels, Rows]:
    """Uncorrelated sources for the outputs' errors, and the rows through which those act."""
    if len(errors) == 1:
        return errors, rows
    errors /= positive(jnp.linalg.norm(errors, axis=1, keepdims=True))
    root = cholesky(jnp.where(jnp.eye(len(errors), dtype=bool), 1.001, gram(errors)))
    return invert_lower(root) @ errors, root.T @ rows


def _probed(criterion: Criterion, errors: Channels, weight: Channels) -> tuple[Channels, Channels]:
    """The criterion's slope and curvature in each error, from a small push of random signs."""
    # Signs go to the known samples in turn, so that missing ones change nothing.
    signs = np.random.default_rng(0).choice(np.array([-1, 1], np.int8), errors.shape[::-1]).T
    push = 0.003 * weight * jnp.take_along_axis(signs, jnp.cumsum(weight > 0, axis=1) - 1, axis=1)
    slope = jax.grad(lambda v: criterion.terms(v, weight).sum())
    behind, ahead = jax.lax.map(slope, jnp.stack([errors - push, errors + push]))
    return (ahead + behind) / 2, (ahead - behind) * push / (2 * 0.003**2)


def _correlated(rows: Rows, errors: Channels, known: Array, fitted: Rows) -> Matrix:
    """The products of the rows, weighted at each frequency by the errors' spectrum.

    The spectrum is smoothed by a window as long as the errors' memory. It is raised where the
    orthonormal rows `fitted` have taken a part of the errors away.
    """
    half, samples = errors.shape[1] // 2 + 2, extent(known)
    size = 2 * scipy.fft.next_fast_len(errors.shape[1], real=True)
    lag = jnp.minimum(jnp.arange(size), size - jnp.arange(size))

    def products(x: Array) -> Array:
        return jnp.fft.irfft(jnp.abs(jnp.fft.rfft(x, size)) ** 2, size)

    raw, pairs = products(errors), products(known.astype(float))
    count = positive(pairs[:, :1])
    correlation = raw / positive(raw[:, :1])
    # Keep lags for as long as they stand out from the scatter, which they themselves raise.
    squares = correlation[:, 1:half] ** 2 * count
    scatter = (1 + 2 * jnp.cumsum(squares, axis=1) / count) * pairs[:, 1:half] / count
    merits = jnp.where(lag[1:half] <= samples // 2 + 1, squares - 2 * scatter, 0)
    memory = jnp.argmax(jnp.cumsum(merits, axis=1), axis=1, keepdims=True) + 1
    length = jnp.minimum(WIDTH * memory, samples)
    x = jnp.minimum(lag / length, 1)
    window = jnp.where(x < 0.5, 1 - 6 * x**2 * (1 - x), 2 * (1 - x) ** 3)  # Parzen's

    def smoothed(sums: Array) -> Array:
        return jnp.fft.rfft(window * sums * (samples - lag) / samples / jnp.maximum(pairs, 1)).real

    taken = products(fitted).sum(axis=0)
    left = jnp.maximum(1 - smoothed(taken), 0.05) / (1 - taken[:, :1] / count)
    spectrum = jnp.maximum(smoothed(correlation * count), 0.01) / left
    spectrum *= 1 + length / samples  # as Student's t, for the spectrum's own uncertainty
    waves = jnp.fft.rfft(rows, size)
    twice = jnp.full(size // 2 + 1, 2.0).at[jnp.array([0, -1])].set(1)
    return jnp.einsum("icf,jcf->ij", waves * (spectrum * twice / size), waves.conj()).real
