"""Figures of an estimate, in the user's units and names."""

from collections.abc import Callable
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxsysid.band import Band
from jaxsysid.data import as_rows, with_past
from jaxsysid.estimates.base import Estimate
from jaxsysid.estimates.blocks import BlockEstimate
from jaxsysid.estimates.grey import GreyEstimate
from jaxsysid.estimates.outputs import OutputsEstimate
from jaxsysid.models.static import Offset
from jaxsysid.summary.comparison import Comparison, listed
from jaxsysid.summary.grey import entries

MOST_POINTS = 2000  # more cannot be told apart, and are slow to draw
MOST_OUTPUTS = 4
MOST_COLUMNS = 5
POINTS = {"s": 5, "color": "0.45", "linewidths": 0, "label": "measured", "rasterized": True}

Panel = Callable[[Axes], None]


def overview(estimate: Estimate) -> Figure:
    """The fit against the data, above a row of panels that suit the model."""
    comparison = Comparison.of(estimate)
    panels = _PANELS[type(estimate)](estimate, comparison)
    outputs = min(len(comparison.y), MOST_OUTPUTS)
    rows = -(-len(panels) // MOST_COLUMNS)
    columns = -(-len(panels) // rows)
    size = max(4 * columns, 8), 1.5 + 3.5 * rows + 2 * outputs
    figure = plt.figure(figsize=size, layout="constrained")
    heights = [1 / outputs**0.5] * outputs + [1] * rows
    grid = figure.add_gridspec(outputs + rows, columns, height_ratios=heights)
    _simulation([figure.add_subplot(grid[i, :]) for i in range(outputs)], estimate, comparison)
    for k, draw in enumerate(panels):
        draw(figure.add_subplot(grid[outputs + k // columns, k % columns]))
    figure.suptitle(f"{estimate.model}, fitted by {estimate.method}, with 95% bands", wrap=True)
    return figure


def _block_panels(estimate: BlockEstimate, comparison: Comparison) -> list[Panel]:
    kinds = (_impulse, _bode), (partial(_nonlinearity, comparison=comparison),)
    return [
        partial(draw, estimate=estimate, index=i)
        for i, block in enumerate(estimate.model.blocks)
        for draw in kinds[not block.DYNAMIC]
        if not isinstance(block, Offset)
    ]


def _error_panels(estimate: Estimate, comparison: Comparison) -> list[Panel]:
    errors = np.where(comparison.counted, comparison.y - comparison.predicted.value, np.nan)
    return [partial(_density, errors=errors, names=estimate.data[0].labels[1])]


def _grey_panels(estimate: GreyEstimate, comparison: Comparison) -> list[Panel]:
    panels = _error_panels(estimate, comparison)
    curves = [e for e in entries(estimate) if e.band.value.ndim == 1 and e.band.value.size > 9]
    panels += [partial(_curve, name=entry.name, band=entry.band) for entry in curves[:2]]
    if estimate.history is not None:
        panels.append(partial(_criterion, values=np.asarray(estimate.history.criterion)))
    return list(panels)


_PANELS: dict[type, Callable[..., list[Panel]]] = {
    BlockEstimate: _block_panels,
    GreyEstimate: _grey_panels,
    OutputsEstimate: _error_panels,
}


def _band(axes: Axes, x: np.ndarray, band: Band, label: str | None = None) -> None:
    axes.fill_between(x, band.lower, band.upper, color="C0", alpha=0.3, linewidth=0)
    axes.plot(x, band.value, color="C0", linewidth=1, label=label)


def _label(axes: Axes, title: str, x: str, y: str) -> None:
    # A name with dollar signs in it is not a formula.
    axes.set_title(title, loc="left", parse_math=False)
    axes.set_xlabel(x, parse_math=False)
    axes.set_ylabel(y, parse_math=False)
    axes.grid(alpha=0.25)


def _simulation(rows: list[Axes], estimate: Estimate, comparison: Comparison) -> None:
    y, counted, simulated, runs = comparison
    shape = (-1, *estimate.data[0].y.shape[1:])
    band = estimate.measured(Band(*(end.T.reshape(shape) for end in simulated)), runs=runs)
    band = Band(*map(as_rows, band))
    time = np.arange(min(y.shape[1], MOST_POINTS)) * float(estimate.data[0].dt)
    part = f" (the first {MOST_POINTS} samples)" if y.shape[1] > MOST_POINTS else ""
    kind = "One-step prediction" if estimate.filtered else "Free-run simulation"
    for i, (axes, name) in enumerate(zip(rows, estimate.data[0].labels[1], strict=False)):
        shown = i, slice(len(time))
        _band(axes, time, Band(*(end[shown] for end in band)), "model, with noise in its band")
        # Samples that the fit discounted are drawn, but do not set the scale.
        axes.scatter(time, np.where(counted, y, np.nan)[shown], **POINTS)  # type: ignore[arg-type]
        axes.set(xlim=(0, time[-1]), ylim=axes.get_ylim())
        axes.scatter(time, np.where(counted, np.nan, y)[shown], s=5, color="0.75", linewidths=0)
        for start in np.cumsum([len(e.y) for e in estimate.data[:-1]]):
            if start < MOST_POINTS:
                axes.axvline(float(time[start]), color="0.2", linestyle=":")
        title = "" if i else f"{kind} of the fitted data{part}"
        _label(axes, title, "time" * (axes is rows[-1]), name)
    rows[0].legend(
        loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False, borderaxespad=0
    )


def _density(axes: Axes, errors: np.ndarray, names: list[str]) -> None:
    """Several outputs may have any units, so each is then in its own standard deviations."""
    rows = [row[~np.isnan(row)] for row in errors[:MOST_OUTPUTS]]
    for row, name in zip(rows, names, strict=False):
        if len(row):
            bins, unit = int(np.clip(len(row) ** 0.5 * 1.5, 5, 100)), row.std() * (len(rows) > 1)
            axes.hist(
                row / (unit or 1), bins, density=True, alpha=len(rows) ** -0.5 * 0.7, label=name
            )
    if len(rows) > 1:
        for text in axes.legend(frameon=False).get_texts():
            text.set_parse_math(False)
    x = names[0] if len(rows) == 1 else "standard deviations"
    _label(axes, "Density of the errors that counted", x, "")


def _curve(axes: Axes, name: str, band: Band) -> None:
    _band(axes, np.arange(len(band.value)), band)
    _label(axes, name, "index", "")


def _criterion(axes: Axes, values: np.ndarray) -> None:
    axes.plot(values)
    _label(axes, "Criterion", "iteration", "")


def _impulse(axes: Axes, estimate: BlockEstimate, index: int) -> None:
    band = estimate.impulse_response(index)
    _band(axes, np.arange(len(band.value)) * float(estimate.data[0].dt), band)
    _label(axes, _title("Impulse response", estimate, index), "time", "")


def _bode(axes: Axes, estimate: BlockEstimate, index: int) -> None:
    frequency, magnitude, _ = estimate.frequency_response(block=index)
    _band(axes, np.asarray(frequency), magnitude)
    axes.set(xscale="log", yscale="log")
    _label(
        axes, _title("Frequency response", estimate, index), "cycles per unit of time", "magnitude"
    )


def _nonlinearity(axes: Axes, estimate: BlockEstimate, index: int, comparison: Comparison) -> None:
    model, (inputs, [output]) = estimate.model, estimate.data[0].labels
    parts = (
        model.block_inputs(with_past(e.u, e.past, model.memory))[index][-len(e.u) :]
        for e in estimate.data
    )
    w, last, counted = np.concatenate(list(parts)), model.tails == (index,), comparison.counted[0]
    if last:
        y, every = np.where(counted, comparison.y[0], np.nan), len(w) // MOST_POINTS + 1
        axes.scatter(w[::every], y[::every], **POINTS)  # type: ignore[arg-type]
    grid = np.linspace(w[counted].min(), w[counted].max(), 200)
    _band(axes, grid, estimate.nonlinearity(grid, index))
    name = (
        inputs[~model.sources[index]] if model.sources[index] < 0 else f"{listed(inputs)}, filtered"
    )
    _label(axes, _title("Nonlinearity", estimate, index), name, output * last)


def _title(text: str, estimate: BlockEstimate, index: int) -> str:
    return text + f", block {index}" * (len(estimate.model.blocks) > 2)
