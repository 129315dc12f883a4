"""The heat equation on a rod whose conductivity varies along it."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxsysid.models.ode import ODE
from jaxsysid.models.parameters import Positive
from jaxsysid.models.structured import Curve

CELLS = 20
SENSORS = np.arange(2, CELLS, 3)


def rod(conductivity: Any = None) -> ODE:
    """`∂T/∂t = ∂(k ∂T/∂x)/∂x` on 20 cells of unit length, from zero, with a sensor in every third.

    The two inputs are the temperatures at its ends. The unknown "k" holds the 21 conductivities
    between them, by default as a B-spline of six coefficients that starts at 1.
    """
    k = Curve(Positive(1.0), 6, CELLS + 1) if conductivity is None else conductivity
    return ODE(_derivative, _sensors, {"k": k}, np.zeros(CELLS), substeps=4, dt=1.0)


def _derivative(x: Float[Array, " cells"], ends: Float[Array, " 2"], p: dict[str, Array]) -> Array:
    return jnp.diff(p["k"] * jnp.diff(x, prepend=ends[:1], append=ends[1:]))


def _sensors(x: Float[Array, " cells"], u: Any, p: Any) -> Float[Array, " sensors"]:
    return x[SENSORS]
