"""Whether the model that a user offers is the one that a saved estimate was fitted with."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float

from jaxsysid._compiling import compiled
from jaxsysid.estimates.base import Estimate
from jaxsysid.models import parameters
from jaxsysid.models.cascade import Cascade
from jaxsysid.models.grey import GreyBox, conformed
from jaxsysid.models.ode import ODE

SAMPLES = 4096  # about as many are checked, at most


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


def behaviour(estimate: Estimate, states: Any = None) -> tuple[np.ndarray, np.ndarray]:
    """Some states along the fitted records, and what the user's functions give at each.

    The equations are called directly, so that no change of solver or rounding can build up.
    """
    model, data = estimate.model, estimate.data
    every = sum(len(e.u) for e in data) // SAMPLES + 1
    if not isinstance(model, GreyBox):
        outputs = np.concatenate([np.asarray(_output(model, e.u, e.past))[::every] for e in data])
        return np.zeros((len(outputs), 0)), outputs.reshape(len(outputs), -1)
    if states is None:
        states = np.concatenate([np.asarray(_states(model, e.u, e.x0))[::every] for e in data])
    u = np.concatenate([e.u[::every] for e in data])
    samples = np.concatenate([np.arange(0, len(e.u), every) for e in data])
    results = _equations(model, states.astype(jnp.result_type(float)), u, samples)
    return states, np.asarray(results)


@compiled()
def _output(model: Any, u: Array, past: Array | None) -> Array:
    return model(u, past)


@compiled()
def _states(model: GreyBox, u: Array, x0: Any) -> Float[Array, "time states"]:
    return jax.vmap(lambda x: ravel_pytree(x)[0])(model.run(model.drive(u, None), x0)[0])


@compiled()
def _equations(model: GreyBox, states: Array, u: Any, samples: Any) -> Float[Array, "time k"]:
    """The state's change, then the output and the initial state."""
    start, unravel = ravel_pytree(model.initial())

    def at(flat: Array, u: Array, sample: Array) -> Array:
        x = unravel(flat)
        given = x, u if u.size else None, model.at(model.values, sample)
        result = ravel_pytree(conformed(model.dynamics(*given), x, "The result"))[0]
        change = result if isinstance(model, ODE) else result - flat
        return jnp.concatenate([change, jnp.ravel(jnp.asarray(model.output(*given), float)), start])

    return jax.vmap(at)(states, u, samples)


def agree(saved: np.ndarray, found: np.ndarray, states: np.ndarray) -> bool:
    """To within what another machine's rounding could change."""
    if saved.shape != found.shape:
        return False
    eps, sound = max(np.finfo(x.dtype).eps for x in (saved, found)), np.isfinite(saved)
    levels = np.pad(np.abs(states), [(0, 0), (0, saved.shape[1] - states.shape[1])])
    with np.errstate(invalid="ignore"):
        allowed = (
            eps**0.4 / 3 * np.abs(saved).max(axis=0, where=sound, initial=0) + 10 * eps * levels
        )
        return not np.any(~(np.abs(found - saved) <= allowed) & sound & np.isfinite(allowed))
