"""The search for the posterior's mode, and for the hyperparameters of greatest evidence.

This Gauss-Newton loop is written out because each step also moves the priors, the noise and the
knots, which a general least-squares solver holds fixed.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Int

from jaxsysid._control import queued_loop
from jaxsysid._tools import Scalar, choose, replace, stack, take
from jaxsysid.methods.hyper import Hyper, curvature, newton_step, prior_q
from jaxsysid.methods.laplace import Laplace
from jaxsysid.methods.problem import Linearisation, Problem, with_noise
from jaxsysid.methods.search import backtrack
from jaxsysid.models.block import Signal
from jaxsysid.models.cascade import Cascade, Vector
from jaxsysid.record import Record

TRIAL_STEPS = 2  # for each start
FINAL_STEPS = 50  # at most, for the best of them
TOLERANCE = 0.3  # nats: a gain well inside the statistical error


class Mode(NamedTuple):
    """The state of the search. `line` and `freedom` are from its last linearisation."""

    model: Cascade
    weight: Signal
    line: Linearisation
    freedom: Vector
    evidence: Scalar  # its logarithm
    likelihood: Scalar  # the part of it that rewards the fit
    gain: Scalar  # in log evidence, from the last step
    move: Hyper  # the hyperparameters' last change
    pace: Scalar  # the share of their Newton step that they take
    steps: Int[Array, ""]


def find_mode(model: Cascade, record: Record, learn: bool = True, steps: int = FINAL_STEPS) -> Mode:
    """Take a few steps from every start, and climb on from the best.

    With `learn` off, the hyperparameters stay as they are given.
    """
    if model.has_weights:
        return _by_stand_ins(model, record, learn, steps)
    model = model.placed(record.u, record.y, record.observed)
    problem = Problem.of(model, record)
    starts = model.starts(problem.lead, record.y, record.observed)
    if not learn:
        starts = [start.with_hyper(model.hyper) for start in starts]
    own = jnp.where(model.blank, 0, TRIAL_STEPS)  # an unfitted model is no start in itself
    budgets = jnp.array([own] + [TRIAL_STEPS] * (len(starts) - 1) + [steps])
    stacked = stack(starts)

    # One scan serves the trials and the final climb, so that the step is compiled once.
    def stage(best: Mode, k: Int[Array, ""]) -> tuple[Mode, None]:
        final = k == len(starts)
        state = choose(final, best, _begin(problem, take(stacked, k)))
        state = _climb(problem, state, budgets[k], learn)
        return choose(final | (state.evidence > best.evidence), state, best), None

    best, _ = jax.lax.scan(stage, _begin(problem, starts[0]), jnp.arange(len(budgets)))
    silent = _silenced(problem, best)
    return choose(learn & (best.evidence < silent.evidence), silent, best)


def _by_stand_ins(model: Cascade, record: Record, learn: bool, steps: int) -> Mode:
    """Search with stand-ins for the blocks that have weights, and go on from their imitations."""
    rough = find_mode(model.with_blocks(b.stand_in() for b in model.blocks), record, learn)
    pairs = zip(model.blocks, rough.model.blocks, strict=True)
    model = rough.model.with_blocks(block.imitating(fitted) for block, fitted in pairs)
    problem = Problem.of(model, record)
    return _climb(
        problem, _begin(problem, model)._replace(weight=rough.weight), max(steps, 1), learn
    )


def _climb(problem: Problem, start: Mode, steps: ArrayLike, learn: bool) -> Mode:
    return queued_loop(
        lambda state: (state.steps < start.steps + steps) & (state.gain > TOLERANCE),
        lambda state: gauss_newton_step(problem, state, learn),
        start,
    )


def _silenced(problem: Problem, mode: Mode) -> Mode:
    """The rival with no response to its input. Without it, the search finds shapes in noise."""
    last = mode.model.blocks[-1]
    prior = last.prior.with_scale(0.5 / jnp.sqrt(problem.count))
    last = replace(last, coefficients=0 * last.coefficients, prior=prior)
    model = with_noise(mode.model.with_block(-1, last), jnp.ones(()))
    evidence = -problem.count * jnp.log(2 * jnp.pi * jnp.e) / 2
    return mode._replace(
        model=model,
        weight=problem.weight,
        line=Linearisation.flat(model, mode.line.pins),
        evidence=evidence,
        likelihood=evidence,
    )


def _begin(problem: Problem, model: Cascade) -> Mode:
    line = Linearisation.flat(model, jnp.zeros((len(model.blocks) - 1, model.size)))
    return Mode(
        model=model,
        weight=problem.weight,
        line=line,
        freedom=jnp.zeros(model.size),
        evidence=jnp.array(-jnp.inf, float),
        likelihood=jnp.zeros(()),
        gain=jnp.array(jnp.inf, float),
        move=jnp.zeros_like(model.hyper),
        pace=jnp.ones(()),
        steps=jnp.int32(0),
    )


def gauss_newton_step(problem: Problem, state: Mode, learn: bool = True) -> Mode:
    """Update the last block and the noise, then every coefficient and hyperparameter."""
    problem = replace(problem, weight=state.weight)
    model = problem.solve_last(state.model.settled(problem.lead, problem.trusted))
    model = problem.renoised(model, state.freedom.sum())
    problem, likelihood = problem.reweighted(model)

    def cost(coefficients: Vector) -> Scalar:
        white = model.whiten(coefficients)
        return problem.energy(model.with_coefficients(coefficients)) + white @ white / 2

    line = problem.linearise(model)
    laplace = Laplace.of(model, line)
    coefficients, gain = backtrack(cost, line.origin, laplace.shift(laplace.step))
    likelihood += gain
    evidence = likelihood + laplace.log_occam - model.restraint @ model.hyper**2 / 2

    move, pace = state.move, state.pace
    if learn:
        gradient, bend = evidence_slope(model, laplace)
        overshot = gradient @ state.move < 0
        pace = jnp.where(overshot, 0.6 * pace, jnp.minimum(1.5 * pace, 1))
        move = pace * newton_step(gradient, bend)
        gain += gradient @ move / 2
        evidence = jnp.where(jnp.isfinite(gain), evidence, jnp.nan)  # it must not pass as converged
    model = model.with_coefficients(coefficients).with_hyper(model.hyper + move)
    freedom, steps = laplace.freedom, state.steps + 1
    return Mode(model, problem.weight, line, freedom, evidence, likelihood, gain, move, pace, steps)


def evidence_slope(model: Cascade, laplace: Laplace) -> tuple[Hyper, Array]:
    """The evidence's gradient in the hyperparameters, and its curvature."""
    # It has the same gradient as EM's Q, but less curvature, so it moves faster.
    gradient = jax.grad(prior_q)(model.hyper, model, laplace.moment)
    known = jnp.eye(model.size) - laplace.covariance
    return gradient, curvature(model, laplace.colourer, laplace.mean[None], known)
