"""Figures of an estimate, in the user's units and names."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxsysid.band import Band
from jaxsysid.data import with_past
from jaxsysid.estimate import Estimate
from jaxsysid.models.fir import FIR
from jaxsysid.summary import counted, free_runs

MOST_POINTS = 2000  # more cannot be told apart, and are slow to draw
POINTS = {"s": 5, "color": "0.45", "linewidths": 0, "label": "measured", "rasterized": True}


def overview(estimate: Estimate) -> Figure:
    """The fit against the data, above a row with the panels of every block."""
    blocks = estimate.model.blocks
    panels = [
        (draw, i)
        for i, block in enumerate(blocks)
        for draw in ((_impulse, _bode) if isinstance(block, FIR) else (_nonlinearity,))
    ]
    figure = plt.figure(figsize=(max(4 * len(panels), 8), 7), layout="constrained")
    grid = figure.add_gridspec(2, len(panels))
    _simulation(figure.add_subplot(grid[0, :]), estimate)
    for column, (draw, i) in enumerate(panels):
        draw(figure.add_subplot(grid[1, column]), estimate, i)
    figure.suptitle(f"{estimate.model}, fitted by {estimate.method}, with 95% bands")
    return figure


def _band(axes: Axes, x: np.ndarray, band: Band, label: str | None = None) -> None:
    axes.fill_between(x, band.lower, band.upper, color="C0", alpha=0.3, linewidth=0)
    axes.plot(x, band.value, color="C0", linewidth=1, label=label)


def _label(axes: Axes, title: str, x: str, y: str) -> None:
    axes.set_title(title, loc="left")
    # A column name with dollar signs in it is not a formula.
    axes.set_xlabel(x, parse_math=False)
    axes.set_ylabel(y, parse_math=False)
    axes.grid(alpha=0.25)


def _measured(estimate: Estimate) -> np.ndarray:
    """The outputs, less any that the fit left out or discounted."""
    return np.where(counted(estimate), np.concatenate([e.y for e in estimate.data]), np.nan)


def _simulation(axes: Axes, estimate: Estimate) -> None:
    y = _measured(estimate)
    band = Band(*np.hstack([np.stack(run) for run in free_runs(estimate, noise=True)]))
    time, shown = np.arange(len(y)) * float(estimate.data[0].dt), slice(MOST_POINTS)
    axes.scatter(time[shown], y[shown], **POINTS)  # type: ignore[arg-type]
    _band(
        axes, time[shown], Band(*(part[shown] for part in band)), "free run, with noise in its band"
    )
    for start in np.cumsum([len(e.y) for e in estimate.data[:-1]]):
        if start < MOST_POINTS:
            axes.axvline(float(time[start]), color="0.2", linestyle=":")
    part = f" (the first {MOST_POINTS} samples)" if len(y) > MOST_POINTS else ""
    _label(axes, f"Free-run simulation of the fitted data{part}", "time", estimate.data[0].names[1])
    axes.margins(x=0)
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False, borderaxespad=0)


def _impulse(axes: Axes, estimate: Estimate, index: int) -> None:
    band = estimate.impulse_response(index)
    _band(axes, np.arange(len(band.value)) * float(estimate.data[0].dt), band)
    _label(axes, "Impulse response", "time", "")


def _bode(axes: Axes, estimate: Estimate, index: int) -> None:
    frequency, magnitude, _ = estimate.frequency_response(block=index)
    _band(axes, np.asarray(frequency), magnitude)
    axes.set(xscale="log", yscale="log")
    _label(axes, "Frequency response", "cycles per unit of time", "magnitude")


def _nonlinearity(axes: Axes, estimate: Estimate, index: int) -> None:
    model, inputs = estimate.model, []
    for e in estimate.data:
        x = with_past(e.u, e.past, model.memory)
        for block in model.blocks[:index]:
            x = block.apply(x)
        inputs.append(x[-len(e.u) :])
    w, (input_name, output_name) = np.concatenate(inputs), estimate.data[0].names
    last = index == len(model.blocks) - 1
    if last:
        y, every = _measured(estimate), len(w) // MOST_POINTS + 1
        axes.scatter(w[::every], y[::every], **POINTS)  # type: ignore[arg-type]
    covered = w[counted(estimate)]
    grid = np.linspace(covered.min(), covered.max(), 200)
    _band(axes, grid, estimate.nonlinearity(grid, index))
    _label(
        axes, "Nonlinearity", f"{input_name}, filtered" if index else input_name, output_name * last
    )
