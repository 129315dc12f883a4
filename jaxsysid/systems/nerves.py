"""Hodgkin-Huxley axons that share current, in milliseconds and millivolts."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxsysid.data import as_floats
from jaxsysid.models.ode import ODE
from jaxsysid.models.parameters import Fixed, Parameter, as_parameter
from jaxsysid.models.structured import Symmetric

AXON_DT = 0.04
REST = -60.0

Voltages = Float[Array, " axons"]


def axons(
    coupling: Any = 0.0,
    currents: Any = (0.04, 0.03),
    *,
    leak: Any = 0.003,
    summed: bool = True,
    substeps: int | None = 1,
) -> ODE:
    """One axon for each of the steady `currents`, at rest, and sampled every 0.04 ms.

    `coupling` is the conductance between every two axons, or a symmetric matrix of them, and is
    the unknown, named "g". `leak` is known, unless given as a parameter such as `Positive(0.003)`.
    The output is the sum of the voltages, or each of them. Any input adds to the currents.
    """
    currents = as_floats(currents, "currents")
    if not isinstance(coupling, Parameter) and np.ndim(coupling):
        coupling = Symmetric(coupling, diagonal=False)
    params = {
        "g": as_parameter(coupling),
        "currents": Fixed(currents),
        "leak": leak if isinstance(leak, Parameter) else Fixed(leak),
    }
    rest = jnp.full(len(currents), REST)
    gates = {name: up / (up + down) for name, (up, down) in _rates(rest).items()}
    output = _total if summed else _voltages
    return ODE(_derivative, output, params, gates | {"V": rest}, substeps=substeps, dt=AXON_DT)


def _derivative(
    x: dict[str, Voltages], u: Array | None, p: dict[str, Array]
) -> dict[str, Voltages]:
    v = x["V"]
    sodium, potassium = 1.2 * x["m"] ** 3 * x["h"] * (v - 55.17), 0.36 * x["n"] ** 4 * (v + 72.14)
    shared = jnp.sum(p["g"] * (v[:, None] - v), axis=1)
    current = p["currents"] + (0 if u is None else u)
    gates = {q: up * (1 - x[q]) - down * x[q] for q, (up, down) in _rates(v).items()}
    return gates | {"V": (current - sodium - potassium - p["leak"] * (v + 49.42) - shared) / 0.01}


def _rates(v: Voltages) -> dict[str, tuple[Voltages, Voltages]]:
    """The rates at which each gate opens and closes."""
    return {
        "m": (_ramp((v + 35) / 10), 4 * jnp.exp(-(v + 60) / 18)),
        "h": (0.07 * jnp.exp(-(v + 60) / 20), 1 / (1 + jnp.exp(-(v + 30) / 10))),
        "n": (0.1 * _ramp((v + 50) / 10), 0.125 * jnp.exp(-(v + 60) / 80)),
    }


def _ramp(x: Voltages) -> Voltages:
    """`x / (1 − exp(−x))`, with a series near its 0/0, where the quotient's slope is wrong too."""
    near = jnp.abs(x) < 0.3
    series = (
        1
        + x / 2
        + x**2
        * jnp.polyval(np.array([1 / 47900160, -1 / 1209600, 1 / 30240, -1 / 720, 1 / 12]), x**2)
    )
    return jnp.where(near, series, x / jnp.where(near, 1, 1 - jnp.exp(-x)))


def _total(x: dict[str, Voltages], u: Any, p: Any) -> Array:
    return x["V"].sum()


def _voltages(x: dict[str, Voltages], u: Any, p: Any) -> Voltages:
    return x["V"]
