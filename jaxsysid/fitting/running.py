"""A fitted block model's signals along a record, from a few shared programs."""

import jax
import numpy as np

from jaxsysid._compiling import compiled
from jaxsysid.data import Data, with_past
from jaxsysid.models.cascade import Cascade
from jaxsysid.padding import padded


def free_run(model: Cascade, data: Data) -> np.ndarray:
    return signals(model, data)[-1]


def signals(model: Cascade, data: Data) -> list[np.ndarray]:
    """The input of each block, and then the output."""
    (own,) = padded((data,), 1)
    return [np.asarray(x)[-len(own.u) :][: len(data.u)] for x in _signals(model, own.u, own.past)]


@compiled()
def _signals(model: Cascade, u: jax.Array, past: jax.Array | None) -> list[jax.Array]:
    whole = with_past(u, past, model.memory)
    return [*model.block_inputs(whole), model.apply(whole)]
