"""Stochastic approximation EM, with elliptical slice sampling as its E-step."""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Int, PRNGKeyArray

from jaxsysid._tools import Scalar, precise, replace
from jaxsysid.data import Data, as_experiments, as_floats
from jaxsysid.methods import mstep
from jaxsysid.methods.hyper import Moment
from jaxsysid.methods.laplace import Laplace
from jaxsysid.methods.method import Method, Result
from jaxsysid.methods.mode import Mode, find_mode
from jaxsysid.methods.problem import Linearisation, Problem
from jaxsysid.methods.slice import sample
from jaxsysid.models.block import checked_size
from jaxsysid.models.cascade import Cascade
from jaxsysid.record import Record

import os
MOST_THINNING = int(os.environ.get("THIN",8))


class State(NamedTuple):
    model: Cascade  # the present hyperparameters, with the chain's position as its coefficients
    problem: Problem
    line: Linearisation  # makes the ellipse, along with the model's priors
    statistics: mstep.Statistics
    iteration: Int[Array, ""]
    change: Scalar  # of the parameters in the last iteration, relative to their size
    cosine: Scalar  # the mean over all steps, which is about the draws' autocorrelation


class SAEM(Method):
    """Learn the hyperparameters by SAEM, then draw from the posterior. This is the default.

    Iteration k takes `samples` slice steps and learns at the rate `k ** -exponent`. The run stops
    after `iterations`, or once the relative change is under `tolerance`. The first iteration and
    the final `draws` follow the two numbers of steps in `burn_in`.

    When `tuned`, it starts at the mode, samples every coefficient on a Laplace ellipse, and thins
    a chain that mixes slowly. Otherwise it is the paper's algorithm: see `as_published`.
    """

    iterations: int = eqx.field(static=True)
    samples: int = eqx.field(static=True)
    draws: int = eqx.field(static=True)
    burn_in: tuple[int, int] = eqx.field(static=True)
    exponent: Scalar
    tolerance: Scalar

    SAMPLES: ClassVar = True

    def __init__(
        self,
        *,
        iterations: int = 3,
        samples: int = 16,
        draws: int = 256,
        burn_in: tuple[int, int] = (8, 0),
        exponent: ArrayLike = 0.6,
        tolerance: ArrayLike = 0.0,
        tuned: bool = True,
    ) -> None:
        self.iterations = checked_size(iterations, "iterations", 0, 100_000)
        self.samples = checked_size(samples, "samples", 1, 10_000)
        self.draws = checked_size(draws, "draws", 8, 1_000_000)
        first, final = (checked_size(steps, "burn_in", 0, 10_000) for steps in burn_in)
        self.burn_in = (first, final)
        self.exponent = as_floats(exponent, "exponent")
        self.tolerance = as_floats(tolerance, "tolerance")
        self.tuned = tuned

    @classmethod
    def as_published(cls, exponent: ArrayLike = 0.6, samples: int = 50) -> "SAEM":
        """W-SA: a fixed start, the prior as the ellipse, θ maximised, and a grid for the decay."""
        return cls(
            iterations=200,
            samples=samples,
            draws=3000,
            burn_in=(10, 100),
            exponent=exponent,
            tolerance=1e-3,
            tuned=False,
        )

    @precise
    def init(self, model: Cascade, data: Data | Sequence[Data]) -> State:
        """The state before the first `step`, for a model whose sizes are all given."""
        record = Record(as_experiments(data), model.memory)
        return self._start(model, record, find_mode(model, record) if self.tuned else None)

    @precise
    def step(self, key: PRNGKeyArray, state: State) -> State:
        """One iteration: sample, update the statistics, and maximise."""
        model, problem, k = state.model, state.problem, state.iteration + 1
        ellipse, burn = self._ellipse(state), self.burn_in[0]
        run = sample(
            key, problem, model, ellipse, ellipse.locate(model), burn + self.samples, burn * (k > 1)
        )
        draws = run.coefficients[burn:]
        fresh = mstep.Statistics.of(
            problem, model, draws, state.statistics.moment.colourer, theta=not self.tuned
        )
        statistics = state.statistics.blend(fresh, k.astype(float) ** -self.exponent)
        new = mstep.maximise_likelihood(model.with_coefficients(draws[-1]), statistics, problem.count)
        if self.tuned:
            new = mstep.raise_priors(new, statistics, ellipse.colourer, draws[::4])
        else:
            new = mstep.best_decay(new, statistics)
        before, after = self._parameters(model), self._parameters(new)
        change = jnp.linalg.norm(after - before) / jnp.linalg.norm(before)
        cosine = state.cosine + (run.moves.cosine[burn:].mean() - state.cosine) / k
        return State(new, problem, state.line, statistics, k, change, cosine)

    @precise
    def finish(self, key: PRNGKeyArray, state: State) -> Result:
        """The final draws, with the hyperparameters and the ellipse frozen."""
        ellipse, count, thinning = self._ellipse(state), 2 * self.samples, jnp.int32(1)
        if self.tuned:
            steps_per_draw = (1 + state.cosine) / (1 - state.cosine) / float(os.environ.get("TAU",3))
            thinning = jnp.clip(jnp.round(steps_per_draw).astype(jnp.int32), 1, MOST_THINNING)

        def advance(i: Array, carry: tuple) -> tuple:
            normal, draws, stuck = carry
            run = sample(jax.random.fold_in(key, i), state.problem, state.model, ellipse, normal, count)
            steps = i * count + jnp.arange(count) - self.burn_in[1]
            rows = jnp.where((steps >= 0) & (steps % thinning == 0), steps // thinning, self.draws)
            draws = draws.at[rows].set(run.coefficients, mode="drop")
            return run.normal, draws, stuck + run.moves.stuck.mean(dtype=float)

        rounds = -(-(self.burn_in[1] + self.draws * thinning) // count)
        start = ellipse.locate(state.model), jnp.zeros((self.draws, state.model.size)), 0.0
        _, draws, stuck = jax.lax.fori_loop(0, rounds, advance, start)
        model = state.model.with_coefficients(draws.mean(axis=0))
        return Result(model, draws, state.iteration, stuck > rounds / 2)

    def run(self, key: PRNGKeyArray, model: Cascade, record: Record, mode: Mode | None) -> Result:
        learn_key, draw_key = jax.random.split(key)
        state = jax.lax.while_loop(
            lambda state: (state.iteration < self.iterations) & (state.change >= self.tolerance),
            lambda state: self.step(jax.random.fold_in(learn_key, state.iteration), state),
            self._start(model, record, mode),
        )
        return self.finish(draw_key, state)

    def _start(self, model: Cascade, record: Record, mode: Mode | None) -> State:
        if mode is None:
            model, problem = _published_start(model, record)
            last = model.whiten(jnp.eye(model.size)).T[model.parts[-1]]
            line = Linearisation.flat(model, pins=last)
        else:
            model, line = mode.model, mode.line
            problem = replace(Problem.of(model, record), weight=mode.weight)
        rows = 1 if self.tuned else model.blocks[-1].size + 1
        moment = Moment(model.colourer(), jnp.zeros_like(line.information))
        statistics = mstep.Statistics(moment, jnp.zeros((rows, rows)))
        return State(model, problem, line, statistics, jnp.int32(0), jnp.array(jnp.inf, float), jnp.zeros(()))

    def _ellipse(self, state: State) -> Laplace:
        """The Laplace fit. The paper's prior is the case of no information, and θ pinned."""
        line = state.line if self.tuned else state.line._replace(origin=state.model.coefficients)
        return Laplace.of(state.model, line)

    def _parameters(self, model: Cascade) -> Array:
        """What the stopping rule watches. The paper's is in the user's units."""
        last = model.blocks[-1]
        if self.tuned:
            return jnp.append(model.hyper, jnp.log(model.noise.std / last.output_units.spread))
        theta = last.output_units.spread * last.coefficients
        return jnp.concatenate([theta, model.decays, model.noise.std[None] ** 2])


def MCEM(samples: int = 400) -> SAEM:
    """W-MC: the published algorithm with its statistics computed afresh at every iteration."""
    return SAEM.as_published(exponent=0.0, samples=samples)


def _published_start(model: Cascade, record: Record) -> tuple[Cascade, Problem]:
    """No response, the identity as the last block, and noise of unit variance."""
    model = model.with_plain_priors().placed(record.u, record.y, record.observed)
    problem = Problem.of(model, record)
    model = model.settled(problem.lead, record.observed)
    last = model.blocks[-1]
    identity = last.identity(last.size) / (1 if model.centred else last.output_units.spread)
    model = model.with_coefficients(jnp.pad(identity, (model.size - last.size, 0)))
    std = last.output_units.spread if model.centred else jnp.ones(())
    return replace(model, noise=replace(model.noise, std=std)), problem
