"""The Gaussian that is closest to the posterior: the deterministic alternative to sampling."""

from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxsysid._linalg import invert_lower
from jaxsysid._tools import Scalar, import_late
from jaxsysid.methods.laplace import Laplace
from jaxsysid.methods.method import DRAWS, Method, Result
from jaxsysid.methods.mode import Mode
from jaxsysid.methods.problem import Problem
from jaxsysid.methods.slice import Remainder
from jaxsysid.methods.widening import widened
from jaxsysid.models.block import checked_size
from jaxsysid.models.cascade import Cascade
from jaxsysid.record import Record

# In the Laplace fit's coordinates: a mean, the log of each scale, and the rest of a triangle.
Normal = tuple[Float[Array, " size"], Float[Array, " size"], Float[Array, "size size"]]

PAIRS = 4  # of opposite points, in each step
RATE = 0.1


class Variational(Method):
    """Raise the evidence's lower bound over Gaussians of any covariance, from the Laplace fit.

    It takes so many `steps` of Adam on fixed points, so it needs no key. The hyperparameters are
    those of the mode.
    """

    steps: int = eqx.field(static=True)

    SAMPLES: ClassVar = False

    def __init__(self, steps: int = 200) -> None:
        self.steps, self.tuned = checked_size(steps, "steps", 1, 1_000_000), True

    def no_gradient(self, model: Cascade) -> str | None:
        return "Variational() stops after so many steps, so it has no derivative. Use MAP()."

    def run(self, key: PRNGKeyArray, model: Cascade, record: Record, mode: Mode | None) -> Result:
        assert mode is not None
        problem, laplace = (
            Problem.of(mode.model, record, mode.weigh),
            Laplace.of(mode.model, mode.line),
        )
        target = Remainder(problem, mode.model, laplace)
        normal = closest(key, target, model.size, self.steps)
        points = _points(normal, _paired(key, DRAWS // 2, model.size))
        draws = target.centre + laplace.shift(points @ laplace.axes)[None]
        model = mode.model.with_coefficients(draws[0].mean(axis=0))
        draws, freedom = widened(problem, model, laplace, draws), laplace.freedom.sum()
        return Result(
            model,
            draws,
            mode.weigh.each,
            freedom,
            mode.steps + self.steps,
            jnp.array(False),
            jnp.array(False),
        )


def closest(key: PRNGKeyArray, target: Remainder, size: int, steps: int) -> Normal:
    optax = import_late("optax")
    adam = optax.apply_if_finite(optax.adam(optax.cosine_decay_schedule(RATE, steps)), steps)

    def divergence(normal: Normal, standard: Array) -> Scalar:
        """Its gradient has no noise where the fit is exact, since the fit's own density is held."""
        points = _points(normal, standard)
        mean, factor = jax.lax.stop_gradient((normal[0], _factor(normal)))
        held = invert_lower(factor) @ (points - mean).T
        remainders = jax.vmap(target)(target.lifted(points))
        return (jnp.sum(points**2) - jnp.sum(held**2)) / 2 - remainders.sum()

    def step(k: int, state: tuple[Normal, Any]) -> tuple[Normal, Any]:
        slope = jax.grad(divergence)(state[0], _paired(jax.random.fold_in(key, k), PAIRS, size))
        change, memory = adam.update(slope, state[1])
        return optax.apply_updates(state[0], change), memory

    start = jnp.zeros(size), jnp.zeros(size), jnp.zeros((size, size))
    return jax.lax.fori_loop(0, steps, step, (start, adam.init(start)))[0]


def _factor(normal: Normal) -> Float[Array, "size size"]:
    _, logs, rest = normal
    # A row's many small errors add up, so its entries take smaller steps.
    return (jnp.eye(len(logs)) + jnp.tril(rest, -1) / len(logs) ** 0.5) * jnp.exp(logs)[:, None]


def _points(normal: Normal, standard: Float[Array, "n size"]) -> Float[Array, "n size"]:
    return normal[0] + standard @ _factor(normal).T


def _paired(key: PRNGKeyArray, pairs: int, size: int) -> Float[Array, "2*pairs size"]:
    half = jax.random.normal(key, (pairs, size))
    return jnp.vstack([half, -half])
