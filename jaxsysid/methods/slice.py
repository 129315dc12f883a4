"""Elliptical slice sampling, by blackjax's kernel."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray, PyTree

from jaxsysid._control import mapped, when
from jaxsysid._tools import Scalar, import_late
from jaxsysid.methods.derivatives import SAMPLER, refused
from jaxsysid.methods.keys import light_keys
from jaxsysid.methods.laplace import Laplace
from jaxsysid.methods.problem import Problem
from jaxsysid.models.cascade import Cascade

Position: TypeAlias = PyTree[Array]
Turn = Float[Array, "2"]  # the cosine and the sine of an angle
COLLAPSED = 1e-7  # radians


class Move(NamedTuple):
    cosine: Scalar  # of the accepted angle: near 1 when the ellipse fits the target badly
    stuck: Bool[Array, ""]


def slice_step(
    key: PRNGKeyArray,
    log_density: Callable[[Position], Scalar],
    position: Position,
    value: Scalar,
    momentum: Position,
) -> tuple[Position, Scalar, Move]:
    """One step for the target `N(0, Σ) · exp(log_density)`, given a `momentum` from `N(0, Σ)`.

    `value` is the log density at `position`. blackjax's kernel moves only the cosine and the sine
    of the angle, so its loop carries no long vector. That loop has no cap and accepts NaN. Here
    it sees NaN as −∞, and densities relative to the present one, and it always ends: once the
    bracket has collapsed, the chain stays put.
    """
    ess = import_late("blackjax.mcmc.elliptical_slice")
    valid = jnp.isfinite(value)
    reference = jnp.where(valid, value, 0)

    def collapsed(turn: Turn) -> Bool[Array, ""]:
        return (turn[0] > 0) & (jnp.abs(turn[1]) < COLLAPSED)

    def turned(turn: Turn) -> Position:
        return jax.tree.map(lambda a, b: turn[0] * a + turn[1] * b, position, momentum)

    def relative(turn: Turn) -> Scalar:
        change = log_density(turned(turn)) - reference
        return jnp.where(collapsed(turn), 0, jnp.where(jnp.isfinite(change), change, -jnp.inf))

    here, across = jnp.eye(2)
    kernel = ess.elliptical_proposal(relative, lambda *_: across, jnp.zeros(()))
    (turn, change), _ = kernel(key, ess.EllipSliceState(here, jnp.where(valid, 0.0, -jnp.inf)))
    stuck = collapsed(turn)
    end = turned(jnp.where(stuck, here, turn))
    return end, jnp.where(stuck, value, reference + change), Move(turn[0], stuck)


class Remainder:
    """The log of the posterior over a Gaussian `ellipse`, up to a constant.

    Whatever is linear in the position rides along with it, so that needs no matrix product.
    """

    def __init__(self, problem: Problem, model: Cascade, ellipse: Laplace) -> None:
        self.problem, self.model, self.ellipse, self.centre = problem, model, ellipse, ellipse.mean
        self.white_centre = ellipse.allowed(ellipse.whitened) + ellipse.step
        self.firsts = model.firsts(problem.lead, self.centre)

    def lifted(self, normals: Float[Array, "*batch size"]) -> Position:
        """The position for a point in the ellipse's coordinates."""
        white = normals @ self.ellipse.axes
        changes = self.ellipse.shift(white)
        vectors = jnp.stack([normals, white, changes], axis=-2)
        return vectors, self.model.firsts(self.problem.lead, changes)

    def __call__(self, position: Position) -> Scalar:
        (normal, white, change), signals = position
        model = self.model.with_coefficients(self.centre + change)
        energy = self.problem.energy(model, jax.tree.map(jnp.add, self.firsts, signals))
        prior = normal**2 - white * (white + 2 * self.white_centre)
        return prior @ jnp.full(len(prior), 0.5) - energy


class Run(NamedTuple):
    normals: Float[Array, "chains size"]  # where the chains ended, in the ellipse's coordinates
    draws: Float[Array, "steps chains size"]
    moves: Move  # one for each draw


def sample(
    key: PRNGKeyArray,
    problem: Problem,
    model: Cascade,
    ellipse: Laplace,
    normals: Float[Array, "chains size"],
    steps: int,
    skip: ArrayLike = 0,
) -> Run:
    """Run chains on the exact posterior from `normals`, leaving out the first `skip` steps.

    The Gaussian `ellipse` plays the prior's part, and the rest of the posterior the likelihood's.
    """
    target = Remainder(problem, model, ellipse)
    key, momentum_key = jax.random.split(key)
    # Normal numbers of 32 bits cost a fifth as much, and lack only the tails past 5.4.
    momenta = jax.random.normal(momentum_key, (steps, *normals.shape), jnp.float32)
    momenta = target.lifted(momenta.astype(normals.dtype))
    ends, changes, moves = walk(
        key, target, target.lifted(normals), momenta, lambda p: p[0][:, 2], skip
    )
    return Run(ends[0][:, 0], target.centre + changes, moves)


def walk(
    key: PRNGKeyArray,
    log_density: Callable[[Position], Scalar],
    starts: Position,
    momenta: Position,
    keep: Callable[[Position], Float[Array, "chains k"]],
    skip: ArrayLike = 0,
) -> tuple[Position, Float[Array, "steps chains k"], Move]:
    """Where some chains end, what `keep` takes of them on the way, and each move.

    `momenta` have the axes of steps and chains. The first `skip` steps stay put.
    """
    keys = light_keys(key, jax.tree.leaves(momenta)[0].shape[:2])
    every = mapped(lambda key, *state: slice_step(key, log_density, *state))
    stay = Move(jnp.ones(keys.shape[1]), jnp.zeros(keys.shape[1], bool))

    def advance(state: tuple, step: tuple) -> tuple[tuple, Array]:
        (i, own, momenta), (positions, values) = step, state
        positions, values, moves = when(
            i >= skip, lambda: every(own, positions, values, momenta), (*state, stay)
        )
        return (positions, values), jnp.column_stack([keep(positions), *moves])

    state = refused((starts, jax.vmap(log_density)(starts)), SAMPLER)
    (ends, _), kept = jax.lax.scan(advance, state, (jnp.arange(len(keys)), keys, momenta))
    return ends, kept[..., :-2], Move(kept[..., -2], kept[..., -1] > 0)
