"""A fitted block model's signals along a record, from a few shared programs."""

import jax
import numpy as np

from jaxsysid._compiling import compiled
from jaxsysid.data import Data, with_past
from jaxsysid.models.cascade import Cascade
from jaxsysid.padding import padded


def free_run(model: Cascade, data: Data, block: int = -1) -> np.ndarray:
    """A point model's output, or the input of one of its blocks."""
    (own,) = padded((data,), 1)
    return np.asarray(_signals(model, own.u, own.past)[block])[-len(own.u) :][: len(data.u)]


@compiled()
def _signals(model: Cascade, u: jax.Array, past: jax.Array | None) -> list[jax.Array]:
    whole = with_past(u, past, model.memory)
    return [*model.block_inputs(whole), model.apply(whole)]
