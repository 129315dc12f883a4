"""Panels that set a model's output beside the measured one."""

from collections.abc import Callable
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from jaxsysid import residuals
from jaxsysid.band import Band
from jaxsysid.plot import axes as style
from jaxsysid.plot.axes import MOST_OUTPUTS, MOST_POINTS, POINTS, Panel
from jaxsysid.summary.comparison import Comparison


def fit(comparison: Comparison) -> list[Panel]:
    return _each(_fit, comparison)


def residual(comparison: Comparison) -> list[Panel]:
    return _each(_residual, comparison)


def density(comparison: Comparison) -> list[Panel]:
    return _each(_density, comparison)


def correlation(comparison: Comparison) -> list[Panel]:
    return _each(_own_correlation, comparison) + _each(_input_correlation, comparison) * bool(
        np.ptp(comparison.u, axis=1).any()
    )


def _each(draw: Callable[..., None], comparison: Comparison) -> list[Panel]:
    outputs = np.flatnonzero(comparison.counted.sum(axis=1) > 1)[:MOST_OUTPUTS]
    return [partial(draw, comparison=comparison, k=k) for k in outputs]


def _name(comparison: Comparison, k: int) -> str:
    return comparison.data[0].with_unit(comparison.data[0].labels[1][k])


def _over_time(axes: Axes, comparison: Comparison, k: int, title: str, y: np.ndarray) -> slice:
    """Draws `y` where it counted, from the first such sample on, and returns the part shown."""
    data, (rows,) = comparison.data, np.nonzero(np.isfinite(comparison.y[k]))
    shown = slice(rows[0], min(rows[-1] + 1, rows[0] + MOST_POINTS))
    time, counted = comparison.time[shown], comparison.counted[k]
    axes.scatter(time, np.where(counted, y, np.nan)[shown], **POINTS)
    for start in np.cumsum([len(e.y) for e in data[:-1]]):
        if shown.start < start < shown.stop:
            axes.axvline(comparison.time[start], color="0.2", linestyle=":")
    part = f" (the first {MOST_POINTS} samples)" * bool(rows[-1] >= shown.stop)
    joined = ", with the experiments end to end" * (len(data) > 1)
    style.label(axes, title + part, style.time_name(data[0]) + joined, _name(comparison, k), 99)
    axes.set_xlim(time[0], time[-1])
    return shown


def _fit(axes: Axes, comparison: Comparison, k: int) -> None:
    y, counted = comparison.y[k], comparison.counted[k]
    shown = _over_time(axes, comparison, k, comparison.title, y)
    time = comparison.time[shown]
    style.band(axes, time, Band(*(end[k, shown] for end in comparison.band)))
    style.legend(axes, [axes.collections[0], axes.lines[-1]], ["measured", "model"], above=True)
    # Samples that were discounted are drawn, but do not set the scale.
    axes.set_ylim(axes.get_ylim())
    axes.scatter(time, np.where(counted, np.nan, y)[shown], s=5, color="0.75", linewidths=0)


def _residual(axes: Axes, comparison: Comparison, k: int) -> None:
    (value, *ends), errors = (end[k] for end in comparison.band), comparison.errors[k]
    shown = _over_time(axes, comparison, k, "Residuals", errors)
    style.band(
        axes, comparison.time[shown], Band(*((end - value)[shown] for end in (value, *ends)))
    )


def _density(axes: Axes, comparison: Comparison, k: int) -> None:
    errors = comparison.errors[k, comparison.counted[k]]
    bins = int(np.clip(len(errors) ** 0.5 * 1.5, 5, 100))
    axes.hist(errors, bins, density=True, histtype="stepfilled", alpha=0.6)
    if std := errors.std():
        z = np.linspace(-3.5, 3.5, 100)
        normal = axes.plot(
            errors.mean() + std * z,
            np.exp(-(z**2) / 2) / std / np.sqrt(2 * np.pi),
            "k",
            linewidth=1,
        )
        style.legend(axes, normal, ["Gaussian"])
    style.label(axes, "Density of the residuals", _name(comparison, k))


def _own_correlation(axes: Axes, comparison: Comparison, k: int) -> None:
    values, pairs = residuals.autocorrelation(comparison.errors[k], residuals.LAGS)
    lags, limit = np.arange(1, len(values) + 1), 1.96 * pairs**0.5 / comparison.counted[k].sum()
    style.band(axes, lags, Band(0 * limit, -limit, limit))
    axes.plot(lags, values, "k.")
    axes.locator_params("x", integer=True)
    name = comparison.data[0].labels[1][k] * (len(comparison.counted) > 1)
    style.label(axes, "Autocorrelation of the residuals", "lag (samples)", name)


def _input_correlation(axes: Axes, comparison: Comparison, k: int) -> None:
    inputs, outputs = comparison.data[0].labels
    lines = [
        axes.plot(residuals.input_correlation(comparison.errors[k], u), ".", color=f"C{i + 1}")[0]
        for i, u in enumerate(comparison.u[:MOST_OUTPUTS])
    ]
    axes.axhspan(-1.96, 1.96, color="C0", alpha=0.3, linewidth=0)
    style.legend(axes, lines, inputs[:MOST_OUTPUTS])
    title = "Correlation of input and residuals"
    style.label(axes, title, "lag (samples)", f"{outputs[k]}, in standard errors")
