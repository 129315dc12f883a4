"""What a summary says of a block model."""

import numpy as np

from jaxsysid.estimates.blocks import BlockEstimate
from jaxsysid.models.fir import FIR
from jaxsysid.summary.comparison import Rows

CORRELATED = 3  # errors worth one independent error


def rows(estimate: BlockEstimate) -> Rows:
    found: Rows = []
    for i, block in enumerate(estimate.model.blocks):
        if isinstance(block, FIR):
            taps = np.abs(np.asarray(block.taps, float))
            start, end = np.searchsorted(np.cumsum(taps**2) / (taps @ taps), [0.005, 0.995])
            text = f"99% of its energy in lags {start} to {end}, largest at lag {taps.argmax()}"
            found.append(("response" + (f" {i}" if found else ""), text))
    found.append(("noise", f"standard deviation {estimate.model.noise.std:.3g}"))
    return found


def notes(estimate: BlockEstimate, time: float) -> list[str]:
    """`time` is the errors' correlation time."""
    found = []
    if time > CORRELATED:
        narrow = "assume independent errors, so they are too narrow"
        found.append(
            f"the errors are correlated over about {time:.0f} samples. "
            f"The bands {narrow if estimate.gaussian else 'allow for it'}."
        )
    if estimate.cut_off:
        found.append("the response may be longer than this record can show, or a model can hold.")
    return found
