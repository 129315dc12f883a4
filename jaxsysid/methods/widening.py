"""Honest draws when a fit's residuals are correlated, as those of real records are.

Whitening such residuals would trade away the free-run fit wherever the model is not exact. So the
estimate stays, and its draws are stretched to the sandwich covariance.
"""

import jax.numpy as jnp
import scipy.fft
from jaxtyping import Array, Float

from jaxsysid._control import when
from jaxsysid._linalg import cholesky
from jaxsysid._tools import safe_sqrt
from jaxsysid.methods.laplace import Laplace
from jaxsysid.methods.problem import Problem
from jaxsysid.models import weighting
from jaxsysid.models.cascade import Cascade

Draws = Float[Array, "chains draws size"]

ORDER = 6  # of the autoregression that gives the residuals' spectrum
LASTING = 512  # samples, at most, for which they stay correlated across the FFT's seam


def widened(problem: Problem, model: Cascade, laplace: Laplace, draws: Draws) -> Draws:
    """`model` is at the centre of the draws, and `laplace` has about their spread."""
    y, signal = problem.record.y, model.output(problem.lead)
    residual = model.noise.linearised(y, signal, problem.weigh)[0]
    predictor = weighting.predictors(residual, problem.trusted, ORDER)[-1]

    def extra(part: Problem) -> Float[Array, "size size"]:
        rows = laplace.shift(laplace.axes) @ part.slopes(model.with_coefficients(laplace.origin))[1]
        points = scipy.fft.next_fast_len(rows.shape[1] + LASTING, real=True)
        # Frequencies with less than their share of the errors are given no credit for it.
        excess = jnp.maximum(1 / jnp.abs(jnp.fft.rfft(predictor, points)) ** 2 - 1, 0)
        rows = jnp.fft.irfft(jnp.fft.rfft(rows, points) * safe_sqrt(excess), points)
        return rows @ rows.T

    def stretched() -> Draws:
        identity = jnp.eye(model.size)
        stretch = cholesky(identity + problem.summed(model, extra)) - identity
        normals = model.whiten(draws - model.coefficients) @ laplace.root
        return draws + laplace.shift(normals @ stretch.T @ laplace.axes)

    return when(predictor[1:].any(), stretched, draws)
