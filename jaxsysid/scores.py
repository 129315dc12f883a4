"""How well one signal matches another."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import scipy.signal

from jaxsysid._tools import Scalar, rms
from jaxsysid.data import as_signal


def fit_score(truth: Any, estimate: Any) -> Scalar:
    """`1 − ‖estimate − truth‖ / ‖truth − mean‖`, over the samples where `truth` is not NaN.

    It is 1 for a perfect match and 0 for the mean.
    """
    truth, estimate = as_signal(truth, "truth"), as_signal(estimate, "estimate")
    known = ~jnp.isnan(truth)
    return 1 - rms(estimate - truth, known) / rms(truth - jnp.nanmean(truth), known)


def correlate(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Element k is the sum of `a[t] · b[t − k]`, with the means removed."""
    a, b = (x - x.mean() for x in (np.asarray(a, float), np.asarray(b, float)))
    return scipy.signal.correlate(a, b, method="fft")[len(b) - 1 :]


def correlation_time(errors: np.ndarray) -> float:
    """How many successive errors are worth one independent error: 1 for white noise."""
    products = correlate(errors, errors)
    if not products[0] > 0:
        return 1.0
    end = np.argmax(np.append(products, 0) < 0.05 * products[0])
    return float(2 * products[:end].sum() / products[0] - 1)
