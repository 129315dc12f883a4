"""SAEM's sufficient statistics (eq. 11), its Q function, and the M-step (Theorem 3)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxsysid._linalg import invert_lower, solve_positive
from jaxsysid._tools import Scalar, epsilon, replace
from jaxsysid.methods.hyper import Matrix, Moment, curvature, newton_step, prior_q
from jaxsysid.methods.problem import Problem, with_noise
from jaxsysid.methods.search import backtrack
from jaxsysid.models.cascade import Cascade

WEIGHT_STEPS = 4  # in each iteration
Sample = Float[Array, "count size"]


class Statistics(NamedTuple):
    """What Q needs to know of the draws.

    `gram` is that of the rows `[F; y]`, so it holds W, Fᵀy and ‖y‖². When the last block is
    sampled with the rest there is no θ to maximise: F has no rows, and y becomes the errors.
    """

    moment: Moment
    gram: Float[Array, "theta+1 theta+1"]

    @classmethod
    def of(
        cls, problem: Problem, model: Cascade, draws: Sample, colourer: Matrix, theta: bool
    ) -> "Statistics":
        """The averages over some draws, with S expressed through `colourer`."""

        def regression(part: Problem, coefficients: Array) -> Array:
            drawn = model.with_coefficients(coefficients)
            if not theta:
                return part.deviations(drawn)[None]
            rows = drawn.rows(model.tails, part.lead, drawn.signals(part.lead))
            rows = jnp.vstack([rows, part.record.y - model.units.level])
            return part.weigh(rows) / model.units.spread

        def products(part: Problem) -> Array:
            rows = jax.vmap(regression, (None, 0), 1)(part, draws)
            if not theta:  # as a plain sum, XLA would hand the whole model to a slow library
                return jnp.mean(rows**2 @ jnp.ones(rows.shape[-1]), keepdims=True)
            rows = rows.reshape(len(rows), -1)
            return rows @ rows.T / len(draws)

        white = invert_lower(colourer) @ draws.T
        return cls(Moment(colourer, white @ white.T / len(draws)), problem.summed(model, products))

    def blend(self, new: "Statistics", rate: Scalar) -> "Statistics":
        return jax.tree.map(lambda old, new: old + rate * (new - old), self, new)

    def squares(self, model: Cascade) -> Scalar:
        """The expected sum of squared errors, in the output's standard units."""
        row = jnp.append(model.blocks[-1].coefficients[: len(self.gram) - 1], -1)
        return row @ self.gram @ row


def q_function(model: Cascade, statistics: Statistics, count: Scalar) -> Scalar:
    """The expected log density of the data and the sampled coefficients, up to a constant."""
    std = model.noise.std / model.units.spread
    likelihood = -statistics.squares(model) / (2 * std**2) - count * jnp.log(std)
    return likelihood + prior_q(model.hyper, model, statistics.moment)


def maximise_likelihood(model: Cascade, statistics: Statistics, count: Scalar) -> Cascade:
    """θ, if it is not sampled, and the noise, in closed form."""
    if len(statistics.gram) > 1:
        last = model.blocks[-1]
        whitener = last.prior.whitener(last.size)
        # A trace of the prior fixes any coefficient that no sample touches.
        normal = statistics.gram[:-1, :-1] + epsilon() ** 0.5 * whitener.T @ whitener
        theta = solve_positive(normal, statistics.gram[-1, :-1])
        model = model.with_block(-1, last.with_coefficients(theta))
    return with_noise(model, statistics.squares(model) / count)


def raise_priors(
    model: Cascade, statistics: Statistics, count: Scalar, colourer: Matrix, draws: Sample
) -> Cascade:
    """One Newton step up Q for every hyperparameter, which converges as fast as a full M-step."""

    def cost(hyper: Array) -> Scalar:
        return -q_function(model.with_hyper(hyper), statistics, count)

    bend = curvature(model, colourer, draws, jnp.eye(model.size))
    step = newton_step(-jax.grad(cost)(model.hyper), bend)
    return model.with_hyper(backtrack(cost, model.hyper, step)[0])


def raise_weights(problem: Problem, model: Cascade, draws: Sample, rate: Scalar) -> Cascade:
    """Robbins-Monro steps up Q's gradient, for weights, which have no sufficient statistics."""

    def cost(weights: Array) -> Scalar:
        trial = model.with_weights(weights)
        own = replace(problem, lead=trial.lead(problem.record.u))
        return jax.vmap(lambda draw: own.energy(trial.with_coefficients(draw)))(draws).sum()

    def step(_: int, weights: Array) -> Array:
        gradient = jax.grad(cost)(weights)
        bend = jnp.abs(gradient @ jax.jvp(jax.grad(cost), (weights,), (gradient,))[1])
        return backtrack(cost, weights, -rate * (gradient @ gradient) / bend * gradient)[0]

    return model.with_weights(jax.lax.fori_loop(0, WEIGHT_STEPS, step, model.weights))
