"""From near the mode to exactly the point where nothing moves: coefficients, priors, noise, knots.

The search stops once its gains are statistically negligible. A derivative needs more: a point
that depends on the data alone, and not on the path that led to it.
"""

from typing import NamedTuple, Self

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxsysid._control import queued_loop
from jaxsysid._linalg import solve_positive
from jaxsysid._tools import Scalar, by_precision, choose, epsilon, replace
from jaxsysid.methods.derivatives import retraced, root, solved
from jaxsysid.methods.hyper import Hyper, newton_step
from jaxsysid.methods.laplace import Laplace
from jaxsysid.methods.mode import Mode, evidence_slope, log_evidence, silenced
from jaxsysid.methods.problem import Problem, with_noise
from jaxsysid.models import scales
from jaxsysid.models.block import Units
from jaxsysid.models.cascade import Cascade
from jaxsysid.record import Record

Point = Float[Array, " unknowns"]

MOST_STEPS = 150
PATIENCE = 20  # steps with no better point
REMEMBERED = 8  # steps
TETHER = 0.5  # a precision
CLIMB = 0.02  # nats of evidence that make a point better, though it moves faster
SLIP = 3.0  # nats of evidence that a point may lose and still count as the same mode


class _Frame(eqx.Module):
    """Coordinates about a rough mode, in which one unit is about one standard deviation."""

    mode: Mode
    laplace: Laplace
    sizes: Float[Array, " blocks-1"]  # of the inner signals
    margins: tuple[Units, ...]  # each block's input units, in those that would just suit its input

    @classmethod
    def of(cls, mode: Mode, record: Record) -> Self:
        problem = Problem.of(mode.model, record, mode.weigh)
        on = problem.lead, problem.trusted
        # Rounding frees the sizes and the margins from the search's path.
        sizes = jnp.exp(_rounded(jnp.log(scales.sizes(mode.model, *on))))
        snug = scales.settled(mode.model, *on, slack=0.0, keep=False)
        margins = tuple(
            Units(*map(_rounded, b.input_units.within(fresh.input_units)))
            for b, fresh in zip(mode.model.blocks, snug.blocks, strict=True)
        )
        model = scales.with_sizes(mode.model, *on, sizes)
        laplace = Laplace.of(model, mode.line._replace(origin=model.coefficients))
        return cls(mode._replace(model=model), laplace, sizes, margins)

    @property
    def _sharpness(self) -> Scalar:
        return jnp.linalg.norm(self.mode.weigh.each) * 2**0.5

    def point(self, model: Cascade) -> Point:
        normal = (
            self.mode.model.whiten(model.coefficients - self.laplace.origin) @ self.laplace.root
        )
        noise = jnp.log(_noise(model) / _noise(self.mode.model)) * self._sharpness
        return jnp.hstack([normal, model.hyper - self.mode.model.hyper, noise])

    def update(self, x: Point, record: Record) -> tuple[Point, Mode]:
        """The next point, and the state at this one."""
        start, size = self.mode.model, self.mode.model.size
        model = replace(
            scales.placed(start, record.u, record.y, record.observed), noise=start.noise
        )
        model = with_noise(model, (_noise(start) * jnp.exp(x[-1] / self._sharpness)) ** 2)
        change = x[:size] @ self.laplace.axes @ self.laplace.colourer.T
        model = model.with_coefficients(start.coefficients + change)
        model = model.with_hyper(start.hyper + x[size:-1])

        problem = Problem.of(model, record, self.mode.weigh)
        model = scales.with_sizes(model, problem.lead, problem.trusted, self.sizes)
        model = scales.settled(model, problem.lead, problem.trusted, slack=0.0, keep=False)
        model = model.with_blocks(
            replace(b, input_units=margin.through(b.input_units))
            for b, margin in zip(model.blocks, self.margins, strict=True)
        )
        problem, shaped, _ = problem.reweighted(model)
        problem, model, likelihood = problem.reweighted(problem.solve_tails(shaped))
        line = problem.linearise(model)
        laplace = Laplace.of(model, line)
        here = self.mode._replace(
            model=model,
            weigh=problem.weigh,
            line=line,
            freedom=laplace.freedom,
            evidence=log_evidence(model, laplace, likelihood),
            likelihood=likelihood,
        )
        following = problem.renoised(model, laplace.freedom.sum()).with_coefficients(laplace.mean)
        return self.point(
            following.with_hyper(model.hyper + self._hyper_step(model, laplace))
        ), here

    def _hyper_step(self, model: Cascade, laplace: Laplace) -> Hyper:
        """The evidence may be flat in a hyperparameter with no restraint, so that is tethered."""
        gradient, bend = evidence_slope(model, laplace)
        tether = TETHER * (model.restraint == 0)
        gradient -= tether * (model.hyper - jnp.round(self.mode.model.hyper))
        return newton_step(gradient, bend + jnp.diag(tether)) / 2  # a whole step often overshoots


class _Found(NamedTuple):
    x: Point
    mode: Mode
    distance: Scalar  # squared, that the next update would go


class _State(NamedTuple):
    x: Point
    points: Float[Array, "remembered unknowns"]  # the latest first
    moves: Float[Array, "remembered unknowns"]
    known: Int[Array, ""]  # how many of those hold
    pace: Scalar
    best: _Found
    steps: Int[Array, ""]
    since: Int[Array, ""]  # the best point


def polished(mode: Mode, record: Record) -> Mode:
    """The stationary point near a rough mode. It is differentiable with respect to the record."""
    frame = solved(_Frame.of, mode, record)
    return retraced(_retrace, solved(_iterate, frame, record), frame, record).mode


def _iterate(frame: _Frame, record: Record) -> _Found:
    """Plain updates creep along the evidence's flat valleys, so they are extrapolated."""

    def step(state: _State) -> _State:
        following, here = frame.update(state.x, record)
        move, best = following - state.x, state.best
        sound = jnp.isfinite(move).all() & (
            (here.evidence > best.mode.evidence - SLIP) | (state.steps == 0)
        )
        climbed = here.evidence > best.mode.evidence + CLIMB
        better = sound & ((move @ move < best.distance) | climbed)
        best = choose(better, _Found(state.x, here, move @ move), best)
        points = jnp.vstack([state.x, state.points[:-1]])
        moves = jnp.vstack([jnp.nan_to_num(move), state.moves[:-1]])
        known, pace = sound * (state.known + 1), jnp.where(sound, state.pace, state.pace / 2)
        x = jnp.where(sound, _extrapolated(points, pace * moves, known), best.x)
        since = jnp.where(better, 0, state.since + 1)
        return _State(x, points, moves, known, pace, best, state.steps + 1, since)

    def going(state: _State) -> Array:
        unsettled = (state.best.distance > by_precision(1e-2, 1e-17)) & ~_silent(frame.mode)
        return unsettled & (state.steps < MOST_STEPS) & (state.since < PATIENCE)

    x, zero = frame.point(frame.mode.model), jnp.int32(0)
    past, rough = (
        jnp.zeros((REMEMBERED, len(x))),
        _Found(x, frame.mode, jnp.full((), jnp.inf, float)),
    )
    state = queued_loop(going, step, _State(x, past, past, zero, jnp.ones(()), rough, zero, zero))
    return state.best._replace(mode=state.best.mode._replace(steps=frame.mode.steps + state.steps))


def _extrapolated(points: Array, moves: Array, known: Array) -> Point:
    """Anderson's method: update the blend of the last points whose moves most nearly cancel."""
    used = jnp.arange(1, len(points))[:, None] < known
    changes = jnp.where(used, moves[1:] - moves[0], 0)
    lengths = jnp.linalg.norm(changes, axis=1) + jnp.finfo(moves.dtype).tiny ** 0.5
    changes /= lengths[:, None]
    normal = changes @ changes.T + epsilon() ** 0.6 * jnp.eye(len(changes))
    shares = -solve_positive(normal, changes @ moves[0]) / lengths
    leap = shares @ jnp.where(used, (points + moves)[1:] - (points + moves)[0], 0)
    leap /= jnp.maximum(jnp.abs(leap).max(), 1)  # a long one leaves the linear range
    # A leap backwards heads for a saddle, which the plain updates are leaving.
    return points[0] + moves[0] + jnp.where((moves[0] + leap) @ moves[0] < 0, -leap / 2, leap)


def _retrace(found: _Found, frame: _Frame, record: Record) -> _Found:
    mode = frame.update(root(_residual, found.x, frame, record), record)[1]
    placed = scales.placed(frame.mode.model, record.u, record.y, record.observed)
    silent = silenced(Problem.of(placed, record), frame.mode._replace(model=placed))
    return found._replace(mode=choose(_silent(frame.mode), silent, mode))


def _residual(x: Point, frame: _Frame, record: Record) -> Point:
    return x - frame.update(x, record)[0]


def _silent(mode: Mode) -> Array:
    return ~mode.line.information.any()


def _noise(model: Cascade) -> Scalar:
    return model.noise.std / model.units.spread


def _rounded(x: Array) -> Array:
    return jnp.round(128 * x) / 128
