"""To python-control. Every system is in discrete time, at the data's `dt`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax.flatten_util import ravel_pytree
from jaxtyping import Array

from jaxsysid._tools import epsilon, import_extra, precise
from jaxsysid.data import as_floats, require_finite
from jaxsysid.estimates.base import Estimate
from jaxsysid.estimates.blocks import BlockEstimate
from jaxsysid.models.cascade import Cascade
from jaxsysid.models.fir import Filter
from jaxsysid.models.grey import GreyBox, Running
from jaxsysid.models.wiring import OUTPUT

Step = Callable[[Array, Array, Any], tuple[Array, Array]]  # of a flat state, an input and a sample


def control_block(estimate: BlockEstimate, block: int | None = None) -> Any:
    """A linear block as a `TransferFunction`, scaled as `impulse_response` gives it."""
    index = estimate.find(Filter, block)
    return _transfer(estimate.model.blocks[index], float(estimate.data[0].dt))  # type: ignore[arg-type]


def control_system(estimate: Estimate, past: Any = 0.0) -> Any:
    """The whole model as a `NonlinearIOSystem`.

    A block model's zero state is rest after the input `past`. A grey-box model's state is its own,
    flattened, so give `X0` when you simulate it.
    """
    estimate.raise_if_failed()
    grey = isinstance(estimate.model, GreyBox)
    start, step = _flat(estimate.model, None if grey else past)
    rest = 0 * start if grey else start
    dt, compiled = float(estimate.data[0].dt), jax.jit(step)

    def part(k: int, less: Any) -> Callable[..., np.ndarray]:
        return lambda t, x, u, _: np.asarray(compiled(rest + x, u, round(t / dt))[k], float) - less

    return import_extra("control").nlsys(
        part(0, rest), part(1, 0), states=len(start), dt=dt, **_names(estimate)
    )


@precise
def control_linearisation(estimate: Estimate, u: Any = None, x: Any = None) -> Any:
    """A `StateSpace` for small changes about the steady input `u`, by default the data's mean.

    A grey-box model is taken at the state `x`, or at the equilibrium nearest to its initial state.
    """
    estimate.raise_if_failed()
    control, model, first = import_extra("control"), estimate.model, estimate.data[0]
    u = np.ravel(np.mean(first.u, axis=0) if u is None else as_floats(u, "u"))
    require_finite(u=u)
    if len(u) != first.inputs or not first.inputs:
        raise ValueError(f"u must hold one number for each of the model's {first.inputs} inputs.")
    if isinstance(model, GreyBox):
        start, step = _flat(model, x)
        state = _equilibrium(lambda x: step(x, u, 0)[0] - x, start) if x is None else start
        (a, b), (c, d) = jax.jacfwd(step, (0, 1))(jnp.asarray(state), jnp.asarray(u), 0)
        system = control.ss(*map(np.asarray, (a, b, c, d)), float(first.dt))
    else:
        estimate.simulate(u[None])  # it warns of a point beyond the data
        rows = [_linearised(own.model, u, float(first.dt)) for _, own in estimate.prefixed()]
        system = control.append(*rows) * np.tile(np.eye(len(u)), (len(rows), 1))
    return control.ss(system, **_names(estimate))


def _transfer(block: Filter, dt: float) -> Any:
    b, a = (np.asarray(x, float) for x in block.polynomials())
    size = max(len(b), len(a))  # in falling powers of z
    return import_extra("control").tf(*(np.pad(x, (0, size - len(x))) for x in (b, a)), dt)


def _linearised(model: Cascade, u: np.ndarray, dt: float) -> Any:
    """Block by block, which keeps a rational filter's few states."""
    control = import_extra("control")
    steady = jnp.broadcast_to(u.squeeze(), (model.memory + 1, *u.squeeze().shape))
    inputs = model.block_inputs(steady)

    def slope(function: Callable[[Array], Array], x: Array) -> float:
        return float(jax.jvp(function, (x[-1:],), (jnp.ones(1),))[1][0])

    def through(i: int, earlier: Any) -> Any:
        if earlier is None:
            earlier = control.ss([], [], [], np.eye(1, len(u), ~model.sources[i]), dt)
        if not isinstance(block := model.blocks[i], Filter):
            return slope(block.apply, inputs[i]) * earlier
        return control.ss(_transfer(block, dt), method="scipy") * earlier

    system = model.flow(through, lambda a, b: a + b)[OUTPUT]
    return slope(model.noise.mean, model.output(model.lead(steady))) * system


def _flat(model: Any, start: Any) -> tuple[np.ndarray, Step]:
    """The state to start from as a vector, and the model's step on such vectors."""
    state = model.initial_state(start)
    flat, unravel = ravel_pytree(state.x if isinstance(state, Running) else state)

    def step(x: Array, u: Array, sample: Any) -> tuple[Array, Array]:
        if isinstance(state, Running):
            own = state._replace(x=unravel(x), sample=jnp.asarray(sample))
            following, y = model.step(own, u if u.size else None)
            return ravel_pytree(following.x)[0], y.ravel()
        following, y = model.step(unravel(x), u)
        return ravel_pytree(following)[0], y.ravel()

    return np.asarray(flat, float), step


def _equilibrium(change: Callable[[Array], Array], start: np.ndarray) -> np.ndarray:
    change, slopes = jax.jit(change), jax.jit(jax.jacfwd(change))
    x = scipy.optimize.root(change, start, jac=slopes, method="lm").x
    terms = np.abs(slopes(x)) @ (np.abs(x) + np.abs(x - start).max())
    if not np.all(np.abs(change(x)) <= epsilon() ** 0.5 * terms + 10 * epsilon() * np.abs(x)):
        raise ValueError("No equilibrium was found for this input. Give the state, as x.")
    return x


def _names(estimate: Estimate) -> dict[str, list[str]]:
    """python-control keeps the dot to itself."""
    inputs, outputs = ([name.replace(".", "_") for name in own] for own in estimate.data[0].labels)
    return {"inputs": inputs, "outputs": outputs}
