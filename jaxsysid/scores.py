"""How well one signal matches another."""

from typing import Any

import jax.numpy as jnp

from jaxsysid._tools import Scalar, rms
from jaxsysid.data import as_signal


def fit_score(truth: Any, estimate: Any) -> Scalar:
    """`1 − ‖estimate − truth‖ / ‖truth − mean‖`, over the samples where `truth` is not NaN.

    It is 1 for a perfect match and 0 for the mean.
    """
    truth, estimate = as_signal(truth, "truth"), as_signal(estimate, "estimate")
    known = ~jnp.isnan(truth)
    return 1 - rms(estimate - truth, known) / rms(truth - jnp.nanmean(truth), known)
