"""Whether the model that a user offers is the one that a saved estimate was fitted with."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float

from jaxsysid._compiling import compiled
from jaxsysid._tools import take
from jaxsysid.estimates.base import Estimate
from jaxsysid.models import parameters
from jaxsysid.models.cascade import Cascade
from jaxsysid.models.grey import GreyBox

SAMPLES = 4096  # of the first experiment, at most


def difference(saved: Any, like: Any) -> str | None:
    """The first way in which two models differ in form. Starting values and open sizes may."""
    ours, theirs = _form(saved), _form(like)
    for name in ours | theirs:
        if (own := theirs.get(name, "absent")) not in (ours.get(name, "absent"), "open"):
            return f"{name} is {ours.get(name, 'absent')} in the file, and {own} in like"
    return None


def _form(model: Any) -> dict[str, Any]:
    found: dict[str, Any] = {"the model": type(model).__name__}
    if isinstance(model, Cascade):
        found |= {"the wiring": model.tree, "the noise": type(model.noise).__name__}
        for i, block in enumerate(model.blocks):
            found[f"block {i}"] = type(block).__name__, getattr(block, "delay", 0)
            found[f"the size of block {i}"] = block.size or "open"
        return found
    for name, own in parameters.named(model.params):
        known = np.asarray(own.value, np.float32).tolist() if not own.size else own.size
        found[f"the parameter {name}"] = f"{type(own).__name__}({known})"
    return found | {"the hold": getattr(model, "hold", None)}


def behaviour(
    estimate: Estimate, states: np.ndarray | None = None
) -> tuple[np.ndarray, Float[np.ndarray, "samples k"]]:
    """What the user's functions give along the fitted record, and the states that they are given.

    Each sample takes one step from a stored state, so that rounding errors cannot build up.
    """
    model, first = estimate.model, estimate.data[0]
    if not isinstance(model, GreyBox):
        outputs = np.asarray(model(first.u[:SAMPLES], first.past))
        return np.zeros(0), outputs.reshape(len(outputs), -1)
    return jax.device_get(_steps(model, first.u[:SAMPLES], first.x0, states))


@compiled()
def _steps(model: GreyBox, u: Array, x0: Any, states: Any) -> tuple[Array, Array]:
    drive, (start, unravel) = model.drive(u, None), ravel_pytree(model.initial())
    if states is None:
        states = jax.vmap(lambda x: ravel_pytree(x)[0])(model.run(drive, x0)[0])

    def step(x: Array, k: Array) -> Array:
        following, y = model.stepper()(unravel(x), take(drive, k))
        return jnp.concatenate([ravel_pytree(following)[0] - x, y, start])

    return states, jax.vmap(step)(states, jnp.arange(len(u)))


def agree(saved: np.ndarray, found: np.ndarray, states: np.ndarray) -> bool:
    """To within what another machine's rounding could change."""
    if saved.shape != found.shape:
        return False
    eps, sound = np.finfo(saved.dtype).eps, np.isfinite(saved)
    sizes = np.where(sound, np.abs(saved), 0)
    levels = np.where(np.isfinite(states), np.abs(states), 0).max(axis=-1, initial=0)
    allowed = eps**0.4 / 3 * sizes.max(axis=0) + 10 * eps * np.reshape(levels, (-1, 1))
    with np.errstate(invalid="ignore"):
        return bool(np.all(np.abs(found - saved) <= allowed, where=sound))
