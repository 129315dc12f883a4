"""A small nonlinear feedback loop, and noises of known density to measure it through."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxsysid.data import Data, as_floats
from jaxsysid.models.grey import StateSpace

TRUTH = (0.6, -0.5, 1.0)
NOISES = {
    "Gaussian": lambda rng, n: rng.normal(size=n),
    "Laplace": lambda rng, n: rng.laplace(scale=0.5**0.5, size=n),
    "t(2)": lambda rng, n: rng.standard_t(2, n),
    "outliers": lambda rng, n: rng.normal(size=n) * np.where(rng.random(n) < 0.1, 10, 1),
    "bimodal": lambda rng, n: rng.choice([-0.95, 0.95], n) + rng.normal(0, 0.3, n),
    "lognormal": lambda rng, n: (rng.lognormal(-0.32, 0.8, n) - 1) / np.expm1(0.64) ** 0.5,
    "uniform": lambda rng, n: rng.uniform(-(3**0.5), 3**0.5, n),
}


def loop(theta: Any = (0.3, -0.2, 0.5)) -> StateSpace:
    """`x₁⁺ = 0.8 x₁ + 0.5 x₂`, `x₂⁺ = θ₁ x₂ + θ₂ tanh x₁ + θ₃ u` and `y = x₁`, from rest."""
    return StateSpace(_step, _output, {"theta": as_floats(theta, "theta")}, np.zeros(2))


def loop_record(
    noise: str = "Gaussian",
    samples: int = 1000,
    *,
    size: float = 0.2,
    process: float = 0.0,
    seed: int = 0,
) -> Data:
    """The loop at θ = (0.6, −0.5, 1), under a uniform input held for five samples.

    The noise is one of `NOISES`, times `size` on the output and times `process` on each state.
    """
    rng, (a, b, c) = np.random.default_rng(seed), TRUTH
    u = rng.uniform(-1, 1, samples // 5 + 1).repeat(5)[:samples]
    sensor, first, second = NOISES[noise](rng, (3, samples)) * [[size], [process], [process]]
    y, x1, x2 = np.empty(samples), 0.0, 0.0
    for t in range(samples):
        y[t] = x1
        x1, x2 = 0.8 * x1 + 0.5 * x2 + first[t], a * x2 + b * math.tanh(x1) + c * u[t] + second[t]
    return Data(u, y + sensor)


def _step(x: Array, u: Array, p: dict[str, Array]) -> Array:
    a, b, c = p["theta"]
    return jnp.array([0.8 * x[0] + 0.5 * x[1], a * x[1] + b * jnp.tanh(x[0]) + c * u])


def _output(x: Array, u: Array, p: dict[str, Array]) -> Array:
    return x[0]
