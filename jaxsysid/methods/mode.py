"""The search for the posterior's mode, and for the hyperparameters of greatest evidence.

This Gauss-Newton loop is written out because each step also moves the priors, the noise and the
knots, which a general least-squares solver holds fixed.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Int

from jaxsysid._control import queued_loop
from jaxsysid._tools import Scalar, choose, replace, stack, take
from jaxsysid.methods.hyper import Hyper, curvature, newton_step, prior_q
from jaxsysid.methods.laplace import Laplace
from jaxsysid.methods.problem import Linearisation, Problem
from jaxsysid.models import scales
from jaxsysid.models.cascade import SEGMENT, Cascade, Vector
from jaxsysid.models.starts import handed_on, sharing_a_delay, split, starts
from jaxsysid.models.weighting import Weighting
from jaxsysid.record import Record

ONWARD = -1
TRIAL_STEPS = (2, 6)  # for each start: of a model up to two blocks deep, and of a deeper one
FINAL_STEPS = 50  # at most, for the best of them, for each inner junction
SHIFTS = (2, -2, 1, -1)  # of a delay that two filters share, tried in turn
PLAIN = 0.5  # a size of errors, relative to the output's spread
WORTH_A_SHIFT = 2.0  # nats
TOLERANCE = 0.3  # nats: a gain well inside the statistical error
SLIGHT = 1e-4  # nats for each sample: that share of the errors' size
LAST_STEPS = 24  # at most, on the whole of a long record


class Mode(NamedTuple):
    """The state of the search. `line` and `freedom` are from its last linearisation."""

    model: Cascade
    weigh: Weighting
    line: Linearisation
    freedom: Vector
    evidence: Scalar  # its logarithm
    likelihood: Scalar  # the part of it that rewards the fit
    gain: Scalar  # in log evidence, from the last step
    move: Hyper  # the hyperparameters' last change
    pace: Scalar  # the share of their Newton step that they take
    damping: Scalar  # of the coefficients' step, as a multiple of the prior's precision
    steps: Int[Array, ""]


class _Stage(NamedTuple):
    start: Any  # its place among the starts, or ONWARD from the best so far
    steps: Any
    shift: Any = 0


def find_mode(model: Cascade, record: Record, learn: bool = True, final: bool = True) -> Mode:
    """Take a few steps from every start, and if `final`, climb on from the best.

    With `learn` off, the hyperparameters stay as they are given.
    """
    mode = _search(
        model, record, learn, final * FINAL_STEPS * min(max(len(model.junctions) - 1, 1), 3)
    )
    # Blocks that trade with each other, in series or side by side, leave a curved valley. There a
    # linearisation holds only at its own origin.
    if len(model.blocks) > 2:
        mode = mode._replace(model=mode.model.with_coefficients(mode.line.origin))
    return mode


def _search(model: Cascade, record: Record, learn: bool, steps: int) -> Mode:
    """A long record is first searched in part, and awkward blocks through their stand-ins."""
    rough = model.with_blocks(block.stand_in() for block in model.blocks)
    stands_in = any(a is not b for a, b in zip(rough.blocks, model.blocks, strict=True))
    if not (stands_in or len(record.y) > SEGMENT):
        return _from_starts(model, record, learn, steps)
    part = record.excerpt(SEGMENT, rough.memory)
    found = _from_starts(rough, part, learn, steps)
    pairs = zip(model.blocks, found.model.blocks, strict=True)
    model = found.model.with_blocks(block.imitating(fitted) for block, fitted in pairs)
    problem = Problem.of(model, record)
    problem, model, _ = problem.reweighted(model)
    start = _begin(problem, model)._replace(damping=found.damping, steps=found.steps)
    return _climb(problem, start, max(steps if stands_in else min(steps, LAST_STEPS), 1), learn)


def _from_starts(model: Cascade, record: Record, learn: bool, steps: int) -> Mode:
    model = scales.placed(model, record.u, record.y, record.observed)
    problem = Problem.of(model, record)
    if _is_forked(model):
        single = _from_starts(model.branches[0], record, learn, FINAL_STEPS).model
        return _climb(problem, _begin(problem, split(single, model)), max(steps, 1), learn)
    typical = model.noise.typical(record.y, record.observed)
    stacked = starts(model, problem.lead, typical, record.observed)
    if not learn:
        stacked = jax.vmap(lambda start: start.with_hyper(model.hyper))(stacked)
    trial, shifting = TRIAL_STEPS[is_deep(model)], bool(sharing_a_delay(model) and steps)
    stages = [
        _Stage(0, jnp.where(model.blank, 0, trial)),  # an unfitted model is no start in itself
        *(_Stage(k, trial) for k in range(1, len(stacked.noise.std))),
        _Stage(ONWARD, steps),
    ]
    if shifting:
        stages += [*(_Stage(ONWARD, trial, shift) for shift in SHIFTS), _Stage(ONWARD, steps)]

    # One scan serves them all, so that the step is compiled once.
    def run(best: Mode, stage: _Stage) -> tuple[Mode, None]:
        onward = (stage.start == ONWARD) & (stage.shift == 0)
        state = choose(onward, best, _begin(problem, take(stacked, stage.start)))
        if shifting:
            moved = best._replace(model=handed_on(best.model, stage.shift), gain=state.gain)
            state = choose(stage.shift == 0, state, moved)
        needless = (stage.start > 1) & _is_plain(best)
        state = _climb(problem, state, jnp.where(needless, 0, stage.steps), learn)
        margin = jnp.where(stage.shift == 0, 0, WORTH_A_SHIFT)
        return choose(onward | (state.evidence > best.evidence + margin), state, best), None

    best, _ = jax.lax.scan(run, _begin(problem, take(stacked, 0)), stack(stages))
    if not learn:
        return best
    silent = silenced(problem, best)
    return choose(best.evidence < silent.evidence, silent, best)


def _is_plain(mode: Mode) -> Bool[Array, ""]:
    """Whether it has found the model's one inner signal, so that other starts would lead to it."""
    model = mode.model
    close = (model.noise.std < PLAIN * model.units.spread) & jnp.isfinite(mode.evidence)
    return close & (len(model.junctions) == 2 and scales.symmetric(model))


def _is_forked(model: Cascade) -> bool:
    """Whether it has deep branches that are all alike. From rough starts they would trade."""
    first, *others = map(_form, model.branches)
    return is_deep(model) and bool(others) and all(other == first for other in others)


def _form(model: Cascade) -> tuple:
    return jax.tree.structure(model), [jnp.shape(leaf) for leaf in jax.tree.leaves(model)]


def is_deep(model: Cascade) -> bool:
    return model.junctions[-1].depth > 2


def _climb(problem: Problem, start: Mode, steps: ArrayLike, learn: bool) -> Mode:
    tolerance = jnp.maximum(TOLERANCE, SLIGHT * problem.weigh.samples)
    return queued_loop(
        lambda state: (state.steps < start.steps + steps) & (state.gain > tolerance),
        lambda state: gauss_newton_step(problem, state, learn),
        start,
    )


def silenced(problem: Problem, mode: Mode) -> Mode:
    """The rival with no response to its input. Without it, the search finds shapes in noise."""
    scale = 0.5 / jnp.sqrt(problem.weigh.samples)
    model = mode.model.changed(
        mode.model.tails,
        lambda b: replace(b.scaled(jnp.zeros(())), prior=b.prior.with_scale(scale)),
    )
    problem = replace(problem, record=replace(problem.record, guessed=None))
    model = replace(model, noise=model.noise.afresh(model.units.spread))
    problem, model, evidence = problem.reweighted(model)
    line = Linearisation.flat(model, mode.line.pins)
    return mode._replace(
        model=model, weigh=problem.weigh, line=line, evidence=evidence, likelihood=evidence
    )


def _begin(problem: Problem, model: Cascade) -> Mode:
    return Mode(
        model=model,
        weigh=problem.weigh,
        line=Linearisation.flat(model, jnp.zeros((scales.pin_count(model), model.size))),
        freedom=jnp.zeros(model.size),
        evidence=jnp.array(-jnp.inf, float),
        likelihood=jnp.zeros(()),
        gain=jnp.array(jnp.inf, float),
        move=jnp.zeros_like(model.hyper),
        pace=jnp.ones(()),
        damping=jnp.zeros(()),
        steps=jnp.int32(0),
    )


def gauss_newton_step(problem: Problem, state: Mode, learn: bool = True) -> Mode:
    """Update the last blocks and the noise, then every coefficient and hyperparameter."""
    problem = replace(problem, weigh=state.weigh)
    model = problem.solve_tails(scales.settled(state.model, problem.lead, problem.trusted))
    model = problem.renoised(model, state.freedom.sum())
    problem, model, likelihood = problem.reweighted(model)
    line = problem.linearise(model)
    laplace = Laplace.of(model, line)
    stepped, gain, damping = _step(problem, model, laplace, state.damping)
    likelihood += gain
    evidence = log_evidence(model, laplace, likelihood)

    move, pace = state.move, state.pace
    if learn:
        # The priors must not run ahead of coefficients that took only a part of their step.
        reached = replace(laplace, step=model.whiten(stepped.coefficients - line.origin))
        gradient, bend = evidence_slope(model, reached)
        overshot = gradient @ state.move < 0
        pace = jnp.where(overshot, 0.6 * pace, jnp.minimum(1.5 * pace, 1))
        move = pace * newton_step(gradient, bend)
        gain += gradient @ move / 2
        evidence = jnp.where(jnp.isfinite(gain), evidence, jnp.nan)  # it must not pass as converged
    return Mode(
        model=stepped.with_hyper(model.hyper + move),
        weigh=problem.weigh,
        line=line,
        freedom=laplace.freedom,
        evidence=evidence,
        likelihood=likelihood,
        gain=gain,
        move=move,
        pace=pace,
        damping=damping,
        steps=state.steps + 1,
    )


def _step(
    problem: Problem, model: Cascade, laplace: Laplace, damping: Scalar
) -> tuple[Cascade, Scalar, Scalar]:
    """The model after one step of its coefficients, the gain, and the next damping.

    Filters in series trade poles along a long, curved valley. There the step is damped, after
    Levenberg, and bent to follow the curve.
    """
    if not is_deep(model):
        return *problem.stepped(model, laplace.shift(laplace.step)), damping
    laplace = laplace.damped(damping)
    step = laplace.shift(laplace.step)
    stepped, gain = problem.stepped(model, step, laplace.response(problem.drift(model, step)))
    promise = jnp.sum((laplace.step @ laplace.root) ** 2) / 2
    whole = jnp.linalg.norm(stepped.coefficients - model.coefficients) > jnp.linalg.norm(step) / 2
    damping = jnp.where(whole, damping * jnp.where(gain > promise / 2, 0.25, 1), 6 * damping + 1)
    return stepped, jnp.where(whole, gain, jnp.maximum(gain, jnp.minimum(promise, 1))), damping


def log_evidence(model: Cascade, laplace: Laplace, likelihood: Scalar) -> Scalar:
    return likelihood + laplace.log_occam - model.restraint @ model.hyper**2 / 2


def evidence_slope(model: Cascade, laplace: Laplace) -> tuple[Hyper, Array]:
    """The evidence's gradient in the hyperparameters, and its curvature."""
    # It has the same gradient as EM's Q, but less curvature, so it moves faster.
    gradient = jax.grad(prior_q)(model.hyper, model, laplace.moment)
    known = jnp.eye(model.size) - laplace.covariance
    return gradient, curvature(model, laplace.colourer, laplace.mean[None], known)
