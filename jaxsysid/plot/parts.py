"""Panels of what was estimated: responses, nonlinearities and parameters, and their convergence."""

from collections.abc import Callable
from functools import partial

import jax
import numpy as np
from matplotlib.axes import Axes

from jaxsysid.band import Band
from jaxsysid.estimates.base import Estimate
from jaxsysid.estimates.blocks import BlockEstimate
from jaxsysid.estimates.grey import GreyEstimate
from jaxsysid.fitting import running
from jaxsysid.plot import axes as style
from jaxsysid.plot.axes import MOST_OUTPUTS, MOST_POINTS, POINTS, Panel
from jaxsysid.summary.grey import entries
from jaxsysid.summary.layout import listed

MOST_CHAINS = 4


def impulse(estimate: Estimate) -> list[Panel]:
    return _blocks(estimate, True, partial(_response, kind="Impulse"))


def step(estimate: Estimate) -> list[Panel]:
    return _blocks(estimate, True, partial(_response, kind="Step"))


def magnitude(estimate: Estimate) -> list[Panel]:
    return _blocks(estimate, True, _magnitude)


def bode(estimate: Estimate) -> list[Panel]:
    return _blocks(estimate, True, _magnitude, _phase)


def nonlinearity(estimate: Estimate) -> list[Panel]:
    return _blocks(estimate, False, _nonlinearity)


def parameters(estimate: Estimate) -> list[Panel]:
    """Those that are curves. The summary gives the others."""
    found = entries(estimate) if isinstance(estimate, GreyEstimate) else []
    curves = [e for e in found if e.band.value.ndim == 1 and e.band.value.size > 9]
    return [partial(_curve, name=entry.name, band=entry.band) for entry in curves[:MOST_OUTPUTS]]


def convergence(estimate: Estimate) -> list[Panel]:
    if isinstance(estimate, GreyEstimate) and estimate.history is not None:
        return [partial(_criterion, values=np.asarray(estimate.history.criterion))]
    return [
        partial(_chains, walks=np.asarray(own.walks, float))
        for _, own in estimate.prefixed()[:MOST_OUTPUTS]
        if own.sampled and not getattr(own, "linearised", False)
    ]


def _blocks(estimate: Estimate, dynamic: bool, *draws: Callable) -> list[Panel]:
    owns = [own for _, own in estimate.prefixed()[:MOST_OUTPUTS] if isinstance(own, BlockEstimate)]
    return [
        partial(draw, estimate=own, index=i, suffix=_suffix(own, i, len(owns) > 1))
        for own in owns
        for i, block in enumerate(own.model.blocks)
        for draw in draws
        if dynamic == block.DYNAMIC and (dynamic or block.size > 1)
    ]


def _suffix(estimate: BlockEstimate, index: int, several: bool) -> str:
    model, (inputs, [output]) = estimate.model, estimate.data[0].labels
    source, alike = model.sources[index], [b.DYNAMIC for b in model.blocks if b.size > 1]
    text = f", block {index}" * (alike.count(model.blocks[index].DYNAMIC) > 1)
    text += f", from {inputs[~source]}" if source < 0 and len(inputs) > 1 else ""
    return text + f", to {output}" * several


def _response(axes: Axes, estimate: BlockEstimate, index: int, suffix: str, kind: str) -> None:
    band = (estimate.step_response if kind == "Step" else estimate.impulse_response)(index)
    band, first = jax.device_get(band), estimate.data[0]
    # A rational filter is followed long after it has died away.
    taps = np.abs(np.asarray(estimate.impulse_response(index).value))
    end = max(np.flatnonzero(taps >= 1e-3 * taps.max())[-1] + 2, min(len(taps), 32))
    band = Band(*(part[:end] for part in band))
    style.band(axes, np.arange(len(band.value)) * float(first.dt), band)
    style.label(axes, f"{kind} response{suffix}", style.time_name(first))


def _magnitude(axes: Axes, estimate: BlockEstimate, index: int, suffix: str) -> None:
    frequency, band, _ = jax.device_get(estimate.frequency_response(block=index))
    decibels = (20 * np.log10(np.maximum(part, 1e-30)) for part in band)
    _spectrum(axes, estimate, frequency, Band(*decibels), f"Magnitude{suffix}", "dB")


def _phase(axes: Axes, estimate: BlockEstimate, index: int, suffix: str) -> None:
    frequency, _, band = jax.device_get(estimate.frequency_response(block=index))
    _spectrum(axes, estimate, frequency, Band(*map(np.degrees, band)), f"Phase{suffix}", "degrees")


def _spectrum(
    axes: Axes, estimate: Estimate, frequency: np.ndarray, band: Band, title: str, unit: str
) -> None:
    style.band(axes, frequency, band)
    axes.set(xscale="log", xlim=frequency[[0, -1]])
    axes.xaxis.set_major_formatter("{x:g}")  # powers would load the whole formula engine
    axes.xaxis.set_minor_formatter("")
    style.label(axes, title, style.frequency_name(estimate.data[0]), unit)


def _nonlinearity(axes: Axes, estimate: BlockEstimate, index: int, suffix: str) -> None:
    model, first = estimate.model, estimate.data[0]
    (inputs, [output]), source = first.labels, model.sources[index]
    w = np.concatenate([running.signals(model, e)[index] for e in estimate.data])
    weights, y = np.concatenate(estimate.weights), np.concatenate([e.y for e in estimate.data])
    shown = np.flatnonzero(weights > weights.max() / 2)
    shown = shown[:: len(shown) // MOST_POINTS + 1]
    if last := model.tails == (index,):
        axes.scatter(w[shown], y[shown], **POINTS)
    else:  # its output is not measured, so marks along the axis show where its data lie
        marks = {"color": "0.4", "alpha": 0.2, "transform": axes.get_xaxis_transform()}
        axes.plot(w[shown], np.full(len(shown), 0.03), "|", rasterized=True, **marks)  # type: ignore[arg-type]
    low, high = np.asarray(estimate.extents)[index]
    grid = np.linspace(low, high, 200)
    style.band(axes, grid, estimate.nonlinearity(grid, index))
    name = first.with_unit(inputs[~source]) if source < 0 else f"{listed(inputs)}, filtered"
    style.label(axes, f"Nonlinearity{suffix}", name, first.with_unit(output) * last)


def _curve(axes: Axes, name: str, band: Band) -> None:
    style.band(axes, np.arange(len(band.value)), band)
    style.label(axes, name, "index")


def _criterion(axes: Axes, values: np.ndarray) -> None:
    axes.plot(values)
    style.label(axes, "Convergence of the criterion", "iteration")


def _chains(axes: Axes, walks: np.ndarray) -> None:
    """Of the unknown whose successive draws are most alike."""
    centred = walks - walks.mean(axis=(0, 1))
    sizes = centred.std(axis=(0, 1))
    moving = sizes > 1e-5 * np.abs(walks).max(axis=(0, 1))
    standard = centred[..., moving] / sizes[moving]
    if moving.any():
        slowest = np.mean(standard[:, 1:] * standard[:, :-1], axis=(0, 1)).argmax()
        axes.plot(standard[:MOST_CHAINS, :MOST_POINTS, slowest].T, linewidth=0.8)
    style.label(axes, "Chains of the slowest unknown", "draw", "standard deviations")
