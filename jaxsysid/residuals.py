"""What a model's errors still hold: their own correlation, and that with the input."""

from typing import NamedTuple

import numpy as np
import scipy.fft
import scipy.special

LAGS = 20  # of the whiteness test
INPUT_LAGS = 50
SIGNIFICANT = 0.01


class Tests(NamedTuple):
    """Each is the probability of so much correlation by chance."""

    white: float  # by Ljung and Box
    unrelated: float | None  # to the inputs at any lag, by Bonferroni's bound

    def __str__(self) -> str:
        text = f"{'white' if self.white >= SIGNIFICANT else 'not white'} ({_p(self.white)})"
        if self.unrelated is None:
            return text
        verdict = "unrelated to" if self.unrelated >= SIGNIFICANT else "correlated with"
        return f"{text}, {verdict} the input ({_p(self.unrelated)})"


def _p(value: float) -> str:
    return f"p = {value:.2g}" if value >= 0.001 else "p < 0.001"


def tested(errors: np.ndarray, inputs: np.ndarray) -> Tests:
    """NaN marks an error that is left out. `inputs` has a row for each."""
    known = np.isfinite(errors)
    count, sparse = known.sum(), np.sum(known[1:] & known[:-1]) < known.sum() / 4
    # An output that is logged more slowly than its input has lags of its own.
    correlations, pairs = autocorrelation(errors[known] if sparse else errors, LAGS)
    statistic = count * (count + 2) * np.sum(correlations**2 / np.maximum(pairs, 1))
    white = float(scipy.special.chdtrc(max(np.count_nonzero(pairs), 1), statistic))
    scores = [input_correlation(errors, u) for u in inputs if np.ptp(u)]
    if not scores:
        return Tests(white, None)
    chance = 2 * np.size(scores) * scipy.special.ndtr(-np.abs(scores).max())
    return Tests(white, float(min(chance, 1)))


def autocorrelation(errors: np.ndarray, lags: int) -> tuple[np.ndarray, np.ndarray]:
    """From lag 1, with how many pairs each rests on."""
    known = np.isfinite(errors)
    lags = 1 + max(min(lags, known.sum() // 4), 1)
    sums, pairs = _own_products(errors, lags), np.round(_products(known, known, lags))
    return sums[1:] / (sums[0] or 1), pairs[1:]


def input_correlation(errors: np.ndarray, u: np.ndarray) -> np.ndarray:
    """With the input from lag 0, in standard errors."""
    (rows,) = np.nonzero(np.isfinite(errors))
    lags = max(min(INPUT_LAGS, len(rows) // 4), 1)
    errors, u = (x[max(rows[0] - lags, 0) : rows[-1] + 1] for x in (errors, u))
    return correlation_scores(u, _centred(errors), lags)


def _own_products(x: np.ndarray, lags: int) -> np.ndarray:
    centred = _centred(x)
    return _products(centred, centred, lags)


def correlation_scores(cause: np.ndarray, effect: np.ndarray, lags: int) -> np.ndarray:
    """The cross-correlation at so many lags from 0, in standard errors."""
    cause = cause[-len(effect) :]
    error = np.sqrt(len(effect) * inflation(cause, effect)) * cause.std() * effect.std()
    return _products(_centred(effect), _centred(cause), lags) / (error if error > 0 else np.inf)


def inflation(a: np.ndarray, b: np.ndarray) -> float:
    """How far two signals' own correlations raise their product's variance, after Bartlett."""
    near = min(len(a), len(b)) // 20 + 1
    products = _own_products(a, near) * _own_products(b, near)
    return max(2 * products.sum() / products[0] - 1, 1.0) if products[0] > 0 else 1.0


def correlation_time(errors: np.ndarray) -> float:
    """How many successive errors are worth one independent error: 1 for white noise."""
    products = _own_products(errors, len(errors)) if len(errors) else np.zeros(1)
    if not products[0] > 0:
        return 1.0
    end = np.argmax(np.append(products, 0) < 0.05 * products[0])
    return float(2 * products[:end].sum() / products[0] - 1)


def _centred(x: np.ndarray) -> np.ndarray:
    known = np.isfinite(x := np.asarray(x, float))
    return np.where(known, x - x.sum(where=known) / max(known.sum(), 1), 0)


def _products(a: np.ndarray, b: np.ndarray, lags: int) -> np.ndarray:
    """Element k is the sum of `a[t] · b[t − k]`."""
    points = scipy.fft.next_fast_len(len(a) + lags, real=True)
    waves = np.fft.rfft(a, points)
    others = waves if b is a else np.fft.rfft(b, points)
    return np.fft.irfft(waves * others.conj(), points)[: min(lags, len(a))]
