"""What a summary says of a grey-box model."""

from typing import NamedTuple

import jax
import numpy as np

from jaxsysid.band import Band
from jaxsysid.estimates.grey import GreyEstimate
from jaxsysid.models import parameters
from jaxsysid.models.ode import ODE
from jaxsysid.models.structured import Symmetric
from jaxsysid.summary.layout import MOST_LISTED, Rows, listed

CORRELATED = 1.5  # times the variances that independent errors would give


class Entry(NamedTuple):
    name: str
    parameter: parameters.Parameter
    band: Band
    determined: np.ndarray


def entries(estimate: GreyEstimate) -> list[Entry]:
    """The parameters that are not fixed."""
    bands, seen = jax.device_get((estimate.parameters(), estimate.determined))
    bands = jax.tree.leaves(bands, is_leaf=lambda node: isinstance(node, Band))
    parts = zip(parameters.named(estimate.model.params), bands, jax.tree.leaves(seen), strict=True)
    return [Entry(*named, band, seen) for named, band, seen in parts if named[1].size]


def rows(estimate: GreyEstimate, errors: list[np.ndarray]) -> Rows:
    found = [row for entry in entries(estimate) for row in _elements(entry)]
    if isinstance(model := estimate.model, ODE) and model.solver is None:
        hold = f", with a {model.hold} input" if estimate.data[0].u.size else ""
        found.append(("substeps", f"{model.substeps}{hold}"))
    return [*found, ("errors", f"standard deviation {listed([f'{e.std():.3g}' for e in errors])}")]


def _elements(entry: Entry) -> Rows:
    name, parameter, band, determined = entry
    shown = np.asarray((band.lower < band.upper) | (band.value != 0))  # not a structure's zeros
    if isinstance(parameter, Symmetric):
        shown = np.triu(shown)
    if shown.sum() > 2 * MOST_LISTED:
        extent = f"from {band.value.min():.5g} to {band.value.max():.5g}"
        return [(name, f"{band.value.size} values, {extent}")]
    found = []
    for index in np.argwhere(shown).tolist():
        value, lower, upper = (float(part[*index]) for part in band)
        digits = int(np.clip(np.log10(1 + abs(value) / (upper - lower or np.inf)) + 3, 4, 9))
        interval = f"95% in [{lower:.{digits}g}, {upper:.{digits}g}]"
        verdict = interval if determined[*index] else "not identifiable"
        found.append((f"{name}{index or ''}", f"{value:<12.{digits}g} {verdict}"))
    return found


def notes(estimate: GreyEstimate, score: float, time: float) -> list[str]:
    found, every = [estimate.warning] if estimate.warning else [], entries(estimate)
    if blind := [entry.name for entry in every if not entry.determined.all()]:
        precision = " Or float32 cannot resolve them." * (estimate.axes.dtype == np.float32)
        found.append(
            f"these data cannot determine {listed(blind)}: other values fit as well, so fix one "
            f"of them or change the experiment.{precision}"
        )
    if pinned := [entry.name for entry in every if _at_a_limit(entry)]:
        found.append(f"{listed(pinned)} ended at a limit, which may keep the fit from the data.")
    if estimate.history is not None:
        found.append("the intervals include the distance that the learning law had yet to go.")
    elif estimate.sampled and time > 2 * CORRELATED:
        found.append(
            f"the errors are correlated over about {time:.0f} samples. The posterior assumes "
            "independent errors, so it is too narrow; IterativeLearning() allows for them."
        )
    elif estimate.inflation > CORRELATED:
        found.append(
            "the errors are correlated, so the model is not exact or the system is disturbed. "
            f"The intervals allow for it, and are about {estimate.inflation**0.5:.1f} times wider."
        )
        if score < 0.5 and not estimate.filtered:
            found.append(
                "the fit is poor, and may be a local minimum. Check dt and try another start; or, "
                "if the system is disturbed or chaotic, IterativeLearning(process_noise=True)."
            )
    return found


def _at_a_limit(entry: Entry) -> bool:
    (value, lower, upper), (low, high) = entry.band, entry.parameter.limits
    room = np.minimum(value - np.asarray(low), np.asarray(high) - value)
    return bool(
        np.any((room < 1e-3 * (upper - lower)) & entry.determined & np.isfinite(upper - lower))
    )
