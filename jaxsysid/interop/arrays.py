"""An estimate as plain NumPy arrays, for programs that have no JAX."""

import numpy as np

from jaxsysid.estimates.base import Estimate
from jaxsysid.estimates.blocks import BlockEstimate
from jaxsysid.estimates.grey import GreyEstimate
from jaxsysid.models import scales, wiring
from jaxsysid.models.fir import Filter
from jaxsysid.summary.grey import entries

POINTS = 4001  # of a static block's table, which spans three times the range of its data


def to_arrays(estimate: Estimate) -> dict[str, np.ndarray]:
    """Under names that suit `numpy.savez` and `scipy.io.savemat`. The manual lists them."""
    estimate.raise_if_failed()
    found = {"dt": estimate.data[0].dt}
    if isinstance(estimate, GreyEstimate):
        for name, _, band, _ in entries(estimate):
            found |= {f"{name.replace('.', '_')}_{end}": x for end, x in band._asdict().items()}
    else:
        for prefix, own in estimate.prefixed():
            found |= {prefix + name: x for name, x in _blocks(own).items()}
    return {name: np.asarray(x) for name, x in found.items()}


def _blocks(estimate: BlockEstimate) -> dict:
    model = estimate.model
    found: dict = {"wiring": np.array(wiring.edges(model.tree))}
    for i, block in enumerate(model.blocks):
        if isinstance(block, Filter):
            band = estimate.impulse_response(i)
            own = {"taps": band.value, "lower": band.lower, "upper": band.upper}
            own["offset"] = scales.at_rest(block)
        else:
            low, high = np.asarray(estimate.extents[i], float)
            x = np.linspace(2 * low - high, 2 * high - low, POINTS)
            y = np.asarray(block.apply(x))  # type: ignore[arg-type]
            own = {"x": x[np.isfinite(y)], "y": y[np.isfinite(y)]}  # type: ignore[dict-item]
        found |= {f"{name}_{i}": x for name, x in own.items()}
    return found
