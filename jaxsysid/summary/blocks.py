"""What a summary says of a block model."""

import numpy as np

from jaxsysid.estimates.blocks import BlockEstimate
from jaxsysid.models.fir import Filter
from jaxsysid.summary.layout import Rows

COLLINEAR = 0.01  # of an input's variance, that the others leave
WILD = 100  # times the usual range of an input
CORRELATED = 3  # errors worth one independent error


def rows(estimate: BlockEstimate) -> Rows:
    found: Rows = []
    several = sum(block.DYNAMIC for block in estimate.model.blocks) > 1
    for i, block in enumerate(estimate.model.blocks):
        if isinstance(block, Filter):
            taps = np.abs(np.asarray(estimate.impulse_response(i).value, float))
            start, end = np.searchsorted(np.cumsum(taps**2), [0.005, 0.995] * np.array(taps @ taps))
            text = f"99% of its energy in lags {start} to {end}, largest at lag {taps.argmax()}"
            found.append(("response" + (f" {i}" if several else ""), text))
    found.append(("noise", str(estimate.model.noise)))
    return found


def notes(estimate: BlockEstimate, time: float) -> list[str]:
    """`time` is the errors' correlation time."""
    found = []
    if time > CORRELATED:
        narrow = "assume independent errors, so they are too narrow"
        found.append(
            f"the errors are correlated over about {time:.0f} samples. "
            f"The bands {'allow for it' if estimate.widened else narrow}."
        )
    u = np.concatenate([e.u for e in estimate.data])
    if u.ndim > 1 and np.linalg.eigvalsh(np.corrcoef(u.T))[0] < COLLINEAR:
        found.append(
            "the inputs move together, so the model and its bands hold only while they do."
        )
    for name, own in zip(estimate.data[0].labels[0], u.reshape(len(u), -1).T, strict=True):
        low, high = np.quantile(own, [0.05, 0.95])
        if 0 < WILD * (high - low) < (away := np.abs(own - low)).max():
            found.append(f"{name} is {own[away.argmax()]:g} at row {away.argmax()}. Is that real?")
    if estimate.warning:
        found.append(estimate.warning)
    return found
