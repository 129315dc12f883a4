"""The uncertainty of a criterion's minimum, whether or not the errors are independent."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.fft
from jaxtyping import Array, Bool, Float

from jaxsysid._tools import Scalar, cholesky, epsilon, gram, invert_lower, when
from jaxsysid.methods.criterion import Criterion
from jaxsysid.methods.marquardt import Descent, scaled, standardised
from jaxsysid.methods.robust import Channels, Column, correlation_score, mean, positive, total
from jaxsysid.methods.task import Rows, Task

Matrix = Float[Array, "size size"]

CORRELATED = 3.5  # standard deviations
WIDTH = 8  # of the lag window, in memories. It falls to a half within a third of that


class Spread(NamedTuple):
    axes: Matrix  # a standard normal row times this has the spread of the estimate
    determined: Bool[Array, " size"]
    freedom: Scalar  # how many unknowns the data determine, and not the prior
    inflation: Scalar  # of the variances, by the correlation of the errors
    stand_ins: Channels  # the errors that would lead least squares to the same estimate


def spread(task: Task, fit: Descent) -> Spread:
    """The curvature's inverse, on both sides of the variance of the criterion's gradient."""
    criterion, known, weight = fit.criterion, task.observed, task.observed.astype(float)
    errors, rows = standardised(task, criterion, *task.linearise(fit.change), weight)
    trust = weight * criterion.trust(errors)
    count = positive(total(trust))
    # How hard each error pulls, and how stiffly: across a shift of them all, and along it.
    anchor, stiffness = jax.jvp(lambda v: weight * criterion.anchor(v), (errors,), (weight,))
    pulls, bends = jnp.stack([anchor, anchor]), jnp.stack(2 * [total(stiffness)])
    if not criterion.SIMPLE:
        slope, bend = _probed(criterion, errors, weight)
        pulls, bends = pulls.at[0].set(slope), bends.at[0].set(bend)
    bends = jnp.maximum(bends / count, 1e-3)
    bent = scaled(rows, trust, *bends)
    axes, own, determined = _inverse_root(bent.reshape(len(bent), -1), task)
    freedom = len(axes) - jnp.trace(own)

    pulls = jnp.where(known, pulls - mean(pulls, known), 0)
    variances = total(pulls**2) / positive(count * (1 - freedom / known.sum()))
    sources, rows = _independent(pulls[0], jnp.tensordot(axes, scaled(rows, trust, *variances), 1))
    white = gram(rows.reshape(len(rows), -1))
    meat = when(
        correlation_score(sources) > CORRELATED,
        lambda: _correlated(rows, sources, known, jnp.tensordot(axes, bent, 1)),
        white,
    )
    root = cholesky(meat + own + epsilon() ** 2 * jnp.eye(len(axes)))
    inflation = jnp.trace(meat) / positive(jnp.trace(white))
    stand_ins = jnp.linalg.solve(criterion.mixing, pulls[0] / bends[0])
    return Spread(root.T @ axes, determined, freedom, inflation, stand_ins)


def weights(task: Task, fit: Descent) -> Channels:
    """How far each sample counted: 0 if it is missing, or a gross error."""
    errors = fit.criterion.standardise(task.errors(fit.predicted, task.observed))
    trust = fit.criterion.trust(errors)
    return jnp.where(task.observed & (trust > 0.002), trust, 0)


def _independent(errors: Channels, rows: Rows) -> tuple[Channels, Rows]:
    """Uncorrelated sources for the outputs' errors, and the rows through which those act."""
    if len(errors) == 1:
        return errors, rows
    errors /= positive(jnp.linalg.norm(errors, axis=1, keepdims=True))
    root = cholesky(jnp.where(jnp.eye(len(errors), dtype=bool), 1.001, gram(errors)))
    return invert_lower(root) @ errors, root.T @ rows


def _probed(criterion: Criterion, errors: Channels, weight: Channels) -> tuple[Channels, Column]:
    """The criterion's slope, and the sum of its curvatures, from a small push of random signs."""
    push = (
        0.003 * weight * np.random.default_rng(0).choice(np.array([-1, 1], np.int8), errors.shape)
    )
    slope = jax.grad(lambda v: criterion.terms(v, weight).sum())
    behind, ahead = jax.lax.map(slope, jnp.stack([errors - push, errors + push]))
    return (ahead + behind) / 2, total((ahead - behind) * push) / (2 * 0.003**2)


def _inverse_root(
    rows: Float[Array, "size samples"], task: Task
) -> tuple[Matrix, Matrix, Bool[Array, " size"]]:
    """Axes in which the curvature is the identity, the prior's part of it, and what is determined.

    A second factorisation, in the axes of the first, resolves twice as many digits.
    """
    precision, blur = task.pull.precision, epsilon() ** (1.0 if task.differences else 1.2)
    squares = jnp.sum(rows**2, axis=1) + precision
    ridge = jnp.where(squares > 0, blur * squares, epsilon())
    axes = jnp.diag(1 / jnp.sqrt(squares + ridge))

    def refine(_: int, axes: Matrix) -> Matrix:
        curvature = gram(axes @ rows) + axes * (precision + ridge) @ axes.T
        return invert_lower(cholesky(curvature)) @ axes

    axes = jax.lax.fori_loop(0, 2, refine, axes)
    # Only along a direction that the data do not see does the ridge set the variance.
    directions = axes / jnp.linalg.norm(axes, axis=0)
    determined = ridge @ (axes.T @ directions) ** 2 < 0.5
    return axes, axes * (precision + ridge) @ axes.T, determined


def _correlated(rows: Rows, errors: Channels, known: Array, fitted: Rows) -> Matrix:
    """The products of the rows, weighted at each frequency by the errors' spectrum.

    The spectrum is smoothed by a window as long as the errors' memory. It is raised where the
    orthonormal rows `fitted` have taken a part of the errors away.
    """
    samples = errors.shape[1]
    size = 2 * scipy.fft.next_fast_len(samples, real=True)
    lag = jnp.minimum(jnp.arange(size), size - jnp.arange(size))

    def products(x: Array) -> Array:
        return jnp.fft.irfft(jnp.abs(jnp.fft.rfft(x, size)) ** 2, size)

    raw, pairs = products(errors), products(known.astype(float))
    count = positive(pairs[:, :1])
    correlation = raw / positive(raw[:, :1])
    # Keep lags for as long as they stand out from the scatter, which they themselves raise.
    squares = correlation[:, 1 : samples // 2 + 2] ** 2 * count
    scatter = (1 + 2 * jnp.cumsum(squares, axis=1) / count) * pairs[:, 1 : samples // 2 + 2] / count
    memory = jnp.argmax(jnp.cumsum(squares - 2 * scatter, axis=1), axis=1, keepdims=True) + 1
    x = jnp.minimum(lag / jnp.minimum(WIDTH * memory, samples), 1)
    window = jnp.where(x < 0.5, 1 - 6 * x**2 * (1 - x), 2 * (1 - x) ** 3)  # Parzen's

    def smoothed(sums: Array) -> Array:
        return jnp.fft.rfft(window * sums * (samples - lag) / samples / jnp.maximum(pairs, 1)).real

    taken = products(fitted).sum(axis=0)
    left = jnp.maximum(1 - smoothed(taken), 0.05) / (1 - taken[:, :1] / count)
    spectrum = jnp.maximum(smoothed(correlation * count), 0.01) / left
    waves = jnp.fft.rfft(rows, size)
    twice = jnp.full(size // 2 + 1, 2.0).at[jnp.array([0, -1])].set(1)
    return jnp.einsum("icf,jcf->ij", waves * (spectrum * twice / size), waves.conj()).real
