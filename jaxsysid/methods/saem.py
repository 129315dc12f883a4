"""Stochastic approximation EM, with elliptical slice sampling as its E-step."""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from jaxsysid._control import queued_loop, when
from jaxsysid._tools import Scalar, choose, precise, replace
from jaxsysid.data import Data, as_number
from jaxsysid.methods import mstep, published
from jaxsysid.methods.derivatives import SAMPLER, refused
from jaxsysid.methods.hyper import Moment
from jaxsysid.methods.laplace import Laplace
from jaxsysid.methods.method import Method, Result, prepared
from jaxsysid.methods.mode import Mode, find_mode
from jaxsysid.methods.problem import Linearisation, Problem
from jaxsysid.methods.slice import Run, sample
from jaxsysid.methods.widening import widened
from jaxsysid.models.block import checked_size
from jaxsysid.models.cascade import Cascade
from jaxsysid.record import Record

USUAL_DRAWS = 64  # from each chain
MOST_THINNING = 3
FEWEST_TURNS = 16  # twice the independent draws that each chain must be able to make
THINNED_TIME = 3  # thin until about this many kept draws make one independent draw


class State(NamedTuple):
    model: Cascade  # with the present hyperparameters and noise
    problem: Problem
    line: Linearisation
    ellipse: Laplace  # from that linearisation and the present priors
    normals: Float[Array, "chains size"]  # the chains' positions, in the ellipse's coordinates
    statistics: mstep.Statistics
    iteration: Int[Array, ""]
    change: Scalar  # of the parameters in the last iteration, relative to their size
    cosine: Scalar  # of the angles accepted so far: about the draws' autocorrelation
    draws: Float[Array, "draws chains size"]
    steps: Int[Array, ""]  # taken for the final draws
    stuck: Scalar  # how many of those did not move


class SAEM(Method):
    """Learn the hyperparameters by SAEM, then draw from the posterior. This is the default.

    Iteration k takes `samples` slice steps and learns at the rate `k ** -exponent`. The run stops
    after `iterations`, or once the relative change is under `tolerance`. The first iteration and
    the final `draws` follow the two numbers of steps in `burn_in`.

    When `tuned`, it starts at the mode, samples every coefficient on a Laplace ellipse, and thins
    a chain that mixes slowly. If even that is too slow, it gives the mode and its Laplace fit.
    Otherwise it is the paper's algorithm: see `as_published`.
    """

    iterations: int = eqx.field(static=True)
    samples: int = eqx.field(static=True)
    chains: int = eqx.field(static=True)
    draws: int = eqx.field(static=True)
    burn_in: tuple[int, int] = eqx.field(static=True)
    exponent: Scalar
    tolerance: Scalar

    SAMPLES: ClassVar = True

    def __init__(
        self,
        *,
        iterations: int = 2,
        samples: int = 8,
        chains: int = 4,
        draws: int = USUAL_DRAWS,
        burn_in: tuple[int, int] = (8, 0),
        exponent: ArrayLike = 0.6,
        tolerance: ArrayLike = 0.0,
        tuned: bool = True,
    ) -> None:
        self.iterations = checked_size(iterations, "iterations", 0, 100_000)
        self.samples = checked_size(samples, "samples", 1, 10_000)
        self.chains = checked_size(chains, "chains", 1, 1024)
        self.draws = checked_size(draws, "draws", 8, 100_000)
        first, final = (checked_size(steps, "burn_in", 0, 10_000) for steps in burn_in)
        self.burn_in = (first, final)
        self.exponent = as_number(exponent, "exponent", zero=True)
        self.tolerance = as_number(tolerance, "tolerance", zero=True)
        self.tuned = tuned

    @classmethod
    def as_published(cls, exponent: ArrayLike = 0.6, samples: int = 50) -> "SAEM":
        """W-SA: a fixed start, the prior as the ellipse, θ maximised, and a grid for the decay."""
        return cls(
            iterations=200,
            samples=samples,
            chains=1,
            draws=3000,
            burn_in=(10, 100),
            exponent=exponent,
            tolerance=1e-3,
            tuned=False,
        )

    @precise
    def init(self, model: Cascade, data: Data | Sequence[Data]) -> State:
        """The state before the first `step`, for a model whose sizes are all given."""
        model, record = refused(prepared(model, data), SAMPLER)
        return self._start(model, record, find_mode(model, record) if self.tuned else None)

    @precise
    def step(self, key: PRNGKeyArray, state: State) -> State:
        """One iteration: sample, update the statistics, and maximise."""
        return self._learn(state, self._sample(key, state, learning=True))

    def entries(self, size: int, samples: int) -> int:
        steps = self.burn_in[0] + self.samples
        return self.chains * (self.draws * size + steps * (samples + 3 * size))

    def no_gradient(self, model: Cascade) -> str | None:
        return SAMPLER

    def run(self, key: PRNGKeyArray, model: Cascade, record: Record, mode: Mode | None) -> Result:
        # Learning and the final draws share one loop, so that the sampler is compiled once.
        def phase(state: State, learning: Bool[Array, ""]) -> tuple[State, None]:
            def unfinished(state: State) -> Bool[Array, ""]:
                learn = (state.iteration < self.iterations) & (state.change >= self.tolerance)
                draw = state.steps < self.burn_in[1] + self.draws * self._thinning(state)
                return jnp.where(learning, learn, draw & ~self._crawls(state))

            def advance(state: State) -> State:
                round_key = jax.random.fold_in(key, state.iteration + state.steps)
                run = self._sample(round_key, state, learning)
                return jax.lax.cond(
                    learning, lambda: self._learn(state, run), lambda: self._collect(state, run)
                )

            return queued_loop(unfinished, advance, state), None

        start = self._start(model, record, mode)
        state, _ = jax.lax.scan(phase, start, jnp.array([True, False]))
        model = state.model.with_coefficients(state.draws.mean(axis=(0, 1)))
        draws, stuck = state.draws.swapaxes(0, 1), state.stuck > state.steps / 2
        crawls, ellipse, shape = self._crawls(state), state.ellipse, draws.shape[:2]
        if self.tuned:
            model, ellipse = choose(crawls, (start.model, start.ellipse), (model, ellipse))
            draws = when(crawls, lambda: ellipse.draws(key, model.coefficients, shape), draws)
            draws = widened(state.problem, model, ellipse, draws)
        weight, freedom = state.problem.weigh.each, ellipse.freedom.sum()
        return Result(model, draws, weight, freedom, state.iteration, stuck, crawls)

    def _crawls(self, state: State) -> Bool[Array, ""]:
        """Whether the chains turn so little that their draws would understate the spread."""
        steps = max(self.draws, USUAL_DRAWS) * MOST_THINNING
        return self.tuned & (steps * (1 - state.cosine) < FEWEST_TURNS)

    def _start(self, model: Cascade, record: Record, mode: Mode | None) -> State:
        if mode is None:
            model, problem = published.start(model, record)
            # The prior is the Laplace fit to a likelihood that says nothing, with θ pinned.
            line = Linearisation.flat(
                model, pins=model.whiten(jnp.eye(model.size)).T[model.parts[-1]]
            )
        else:
            model, line = mode.model, mode.line
            problem = Problem.of(model, record, mode.weigh)
        ellipse, rows = Laplace.of(model, line), 1 if self.tuned else model.blocks[-1].size + 1
        moment = Moment(ellipse.colourer, jnp.zeros_like(ellipse.colourer))
        return State(
            model=model,
            problem=problem,
            line=line,
            ellipse=ellipse,
            normals=jnp.tile(ellipse.locate(model, model.coefficients), (self.chains, 1)),
            statistics=mstep.Statistics(moment, jnp.zeros((rows, rows))),
            iteration=jnp.int32(0),
            change=jnp.array(jnp.inf, float),
            cosine=jnp.zeros(()),
            draws=jnp.zeros((self.draws, self.chains, model.size)),
            steps=jnp.int32(0),
            stuck=jnp.zeros(()),
        )

    def _sample(self, key: PRNGKeyArray, state: State, learning: ArrayLike) -> Run:
        burn = self.burn_in[0]
        skip = jnp.where(learning & (state.iteration > 0), burn, 0)
        return sample(
            key, state.problem, state.model, state.ellipse, state.normals, burn + self.samples, skip
        )

    def _learn(self, state: State, run: Run) -> State:
        model, problem, k, burn = state.model, state.problem, state.iteration + 1, self.burn_in[0]
        draws, colourer = run.draws[burn:].reshape(-1, model.size), state.statistics.moment.colourer
        fresh = mstep.Statistics.of(problem, model, draws, colourer, theta=not self.tuned)
        rate = k.astype(float) ** -self.exponent
        statistics = state.statistics.blend(fresh, rate)
        new, line = mstep.maximise_likelihood(model, statistics, problem.weigh.samples), state.line
        if self.tuned:
            new = mstep.raise_priors(
                new, statistics, problem.weigh.samples, state.ellipse.colourer, run.draws[-1]
            )
        else:
            new = published.best_decay(new, statistics.moment)
            line = line._replace(origin=new.coefficients)
        if model.has_weights:
            own = run.draws[-1].at[:, model.parts[-1]].set(new.blocks[-1].coefficients)
            new = mstep.raise_weights(problem, new, run.draws[-1] if self.tuned else own, rate)
            problem = replace(problem, lead=new.lead(problem.record.u))
            if self.tuned:
                line = problem.linearise(new.with_coefficients(line.origin))._replace(
                    pins=line.pins
                )
        ellipse = Laplace.of(new, line)
        before, after = self._parameters(model), self._parameters(new)
        return state._replace(
            model=new,
            problem=problem,
            line=line,
            ellipse=ellipse,
            normals=ellipse.locate(new, run.draws[-1]),
            statistics=statistics,
            iteration=k,
            change=jnp.linalg.norm(after - before) / jnp.linalg.norm(before),
            cosine=state.cosine + (run.moves.cosine[burn:].mean() - state.cosine) / k,
        )

    def _collect(self, state: State, run: Run) -> State:
        steps = state.steps + jnp.arange(len(run.draws)) - self.burn_in[1]
        rows, skipped = jnp.divmod(steps, self._thinning(state))
        rows = jnp.where((steps >= 0) & (skipped == 0), rows, self.draws)
        return state._replace(
            normals=run.normals,
            draws=state.draws.at[rows].set(run.draws, mode="drop"),
            steps=state.steps + len(run.draws),
            stuck=state.stuck + run.moves.stuck.sum(dtype=float) / self.chains,
        )

    def _thinning(self, state: State) -> Int[Array, ""]:
        correlation_time = (1 + state.cosine) / (1 - state.cosine)
        most = MOST_THINNING if self.tuned else 1
        return jnp.clip(jnp.round(correlation_time / THINNED_TIME), 1, most).astype(jnp.int32)

    def _parameters(self, model: Cascade) -> Array:
        """What the stopping rule watches. The paper's is in the user's units."""
        if self.tuned:
            return jnp.append(model.hyper, jnp.log(model.noise.std / model.units.spread))
        theta = model.units.spread * model.blocks[-1].coefficients
        return jnp.concatenate([theta, published.decays(model), model.noise.std[None] ** 2])


def MCEM(samples: int = 400) -> SAEM:
    """W-MC: the published algorithm with its statistics computed afresh at every iteration."""
    return SAEM.as_published(exponent=0.0, samples=samples)
