"""Iterative learning: simulate the whole record, and move the unknowns down a criterion."""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray, PyTree

from jaxsysid._tools import Scalar, by_precision, precise
from jaxsysid.data import Data, as_experiments, as_number, as_rows
from jaxsysid.methods import blocks, law, marquardt, rounds, sandwich, tracking
from jaxsysid.methods.criterion import Criterion
from jaxsysid.methods.entropy import Entropy
from jaxsysid.methods.marquardt import Descent
from jaxsysid.methods.method import Method, Result
from jaxsysid.methods.mode import Mode
from jaxsysid.methods.records import Records
from jaxsysid.methods.robust import Channels
from jaxsysid.methods.sandwich import Spread
from jaxsysid.methods.task import Task, Vector
from jaxsysid.models.block import checked_size
from jaxsysid.models.cascade import Cascade
from jaxsysid.models.grey import GreyBox
from jaxsysid.record import Record


class History(NamedTuple):
    """Row d is from before iteration d + 1, so the first is the start and the last the estimate."""

    criterion: Float[Array, " rows"]
    parameters: PyTree[Float[Array, "rows ..."]]  # the first experiment's
    errors: Float[Array, "rows time *outputs"]  # of the experiments end to end
    accepted: Bool[Array, " rows"]  # whether the step to this row passed the test


class Outcome(NamedTuple):
    fit: Descent
    change: Vector  # the estimate: the fit's own, or the mean of draws
    spread: Spread
    history: History | None = None
    stuck: Bool[ArrayLike, ""] = False


class State(NamedTuple):
    model: GreyBox  # with the present parameters
    criterion: Scalar  # on the latest batch, as are the errors
    errors: Float[Array, "time *outputs"]
    walk: law.Walk
    task: Records


class IterativeLearning(Method):
    """Minimise a criterion of the errors, by default their entropy. It is deterministic.

    With no `optimiser`, the tuned solver goes on until under `tolerance` nats are left to gain:
    by default 1e-3 in float32, and 1e-6 in float64.

    Otherwise this is the paper's eq. 15, for so many `iterations`: `optimiser` is a rate, a matrix
    of rates, a function from the iteration to a rate, or an optax optimiser. With `test`, a step
    is kept only if the criterion falls.

    `process_noise` judges the one-step errors of a Kalman filter in place of simulation errors.
    `differences` takes derivatives by finite differences, as `fit` does by itself where JAX's
    are not finite.
    """

    criterion: Criterion
    law: law.Law
    tolerance: Scalar | None
    iterations: int = eqx.field(static=True)
    test: bool = eqx.field(static=True)
    process_noise: bool = eqx.field(static=True)
    differences: bool = eqx.field(static=True)

    SAMPLES: ClassVar = False

    def __init__(
        self,
        criterion: Criterion | None = None,
        optimiser: Any = None,
        *,
        process_noise: bool = False,
        iterations: int = 300,
        tolerance: ArrayLike | None = None,
        test: bool = True,
        differences: bool = False,
    ) -> None:
        if not isinstance(criterion, Criterion | None):
            raise TypeError(f"criterion must be an instance such as Squared(), not {criterion!r}.")
        self.criterion, self.tuned = criterion or Entropy(), optimiser is None
        self.law = None if optimiser is None else law.as_law(optimiser)
        self.iterations = checked_size(iterations, "iterations", 1, 1_000_000)
        self.tolerance = None if tolerance is None else as_number(tolerance, "tolerance", True)
        self.test, self.process_noise, self.differences = test, process_noise, differences

    @property
    def name(self) -> str:
        how = (
            "" if self.tuned else ", with a learning law"
        ) + ", with process noise" * self.process_noise
        return f"IterativeLearning({type(self.criterion).__name__}){how}"

    @property
    def from_mode(self) -> bool:
        return False

    @precise
    def init(self, model: GreyBox, data: Data | Sequence[Data]) -> State:
        """The state before the first `step`."""
        if not isinstance(model, GreyBox):
            raise TypeError(f"init takes a StateSpace or an ODE, not a {type(model).__name__}.")
        task = self.task(model, data)
        walk = law.begin(self.law, len(task.sized))
        return _state(task, walk, self._score(task, task.predict(walk.change)))

    @precise
    def step(self, state: State, data: Data | Sequence[Data] | None = None) -> State:
        """One iteration, on a new batch of measurements if one is given."""
        task, walk = state.task, state.walk
        if data is not None:
            task = task.with_data(as_experiments(data))
        if not self.tuned:
            walk, _, after = self._descend(task, walk)
            return _state(task, walk, after)
        weight, start = task.observed.astype(float), walk.change / task.units
        criterion = task.adapted(self.criterion, task.predict(start), weight)
        fit = marquardt.descend(task, criterion, start, weight, task.pull, 0.0, 10, once=True)
        walk = walk._replace(change=fit.change * task.units, accepted=fit.gain > 0)
        return _state(task, walk, self._score(task, fit.predicted))

    @precise
    def track(
        self, model: GreyBox, data: Data, forgetting: ArrayLike = 0.9, window: int = 32
    ) -> PyTree[Float[Array, "time ..."]]:
        """Follow drifting parameters by the inner loop of eq. 37: one step at each sample.

        The criterion covers the last `window` samples, each weighted by `forgetting ** age`.
        """
        if self.tuned or self.process_noise:
            raise ValueError("track needs a rate or an optimiser, and takes no process noise.")
        return tracking.track(self.criterion, self.law, self.test, model, data, forgetting, window)

    def task(self, model: GreyBox, data: Data | Sequence[Data]) -> Records:
        return Records(model, as_experiments(data), self.process_noise, self.differences)

    def solve(self, task: Task, search: bool = True) -> Descent:
        """The tuned solver. With `search` it looks past local minima, by a growing horizon."""
        tolerance = by_precision(1e-3, 1e-6) if self.tolerance is None else self.tolerance
        return rounds.solve(task, self.criterion, tolerance, self.iterations, search)

    @property
    def chains(self) -> int:
        return 0

    def estimate(self, key: PRNGKeyArray, task: Records) -> Outcome:
        fit, history = (self.solve(task), None) if self.tuned else self._learn(task)
        spread = sandwich.spread(task, fit)
        if not self.tuned:  # a law stops where its iterations end, so the rest counts as error
            spread = spread._replace(axes=jnp.vstack([spread.axes, spread.shortfall / 1.5]))
        return Outcome(fit, fit.change, spread, history)

    def _learn(self, task: Records) -> tuple[Descent, History]:
        """All the iterations of the learning law."""

        def iteration(walk: law.Walk, _: None) -> tuple[law.Walk, tuple[Array, History]]:
            following, before, _after = self._descend(task, walk)
            model, value, errors = _state(task, walk, before)[:3]
            return following, (walk.change, History(value, model.values, errors, walk.accepted))

        walk = law.begin(self.law, len(task.sized))
        changes, history = jax.lax.scan(iteration, walk, length=self.iterations + 1)[1]
        change, no = changes[-1] / task.units, jnp.array(False)
        predicted = task.y - as_rows(history.errors[-1])
        criterion = task.adapted(self.criterion, predicted, task.observed.astype(float))
        steps = jnp.int32(self.iterations)
        return Descent(change, predicted, criterion, jnp.zeros(()), steps, no, no), history

    def no_gradient(self, model: Cascade) -> str | None:
        return "A block model's fit under a criterion cannot be differentiated. Fit it with MAP()."

    def run(self, key: PRNGKeyArray, model: Cascade, record: Record, mode: Mode | None) -> Result:
        return blocks.run(key, model, record, lambda task: self.solve(task, search=False))

    def _descend(self, task: Records, walk: law.Walk) -> tuple[law.Walk, law.Score, law.Score]:
        weight = task.observed.astype(float)
        return law.step(
            self.law,
            lambda change: task.errors(task.predict(change / task.units), weight),
            lambda errors: task.adapted(self.criterion, task.y - errors, weight),
            weight,
            walk,
            self.test,
        )

    def _score(self, task: Records, predicted: Channels) -> law.Score:
        weight = task.observed.astype(float)
        errors = task.errors(predicted, weight)
        return law.Score(
            task.adapted(self.criterion, predicted, weight).value(errors, weight), errors
        )


def _state(task: Records, walk: law.Walk, score: law.Score) -> State:
    model = task.moved(walk.change / task.units)
    errors = jnp.concatenate(task.separate(jnp.where(task.observed, score.errors, jnp.nan)))
    return State(model, score.criterion, errors, walk, task)
