"""A block model under a criterion. The Gaussian search still learns its priors."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jaxsysid._tools import blank, replace, rms
from jaxsysid.methods import sandwich
from jaxsysid.methods.laplace import Laplace
from jaxsysid.methods.marquardt import Descent
from jaxsysid.methods.method import DRAWS, Result
from jaxsysid.methods.mode import find_mode
from jaxsysid.methods.problem import Linearisation, Problem
from jaxsysid.methods.robust import Channels
from jaxsysid.methods.task import Pull, Rows, Task, Vector
from jaxsysid.models.block import Signal
from jaxsysid.models.cascade import Cascade, Lead
from jaxsysid.models.noise import fenced
from jaxsysid.models.weighting import Weighting
from jaxsysid.record import Record

ROUNDS = 3


class Blocks(Task):
    """A change is in the coordinates where the prior is standard normal."""

    model: Cascade
    lead: Lead
    weigh: Weighting  # applied to the outputs and to their predictions
    laplace: Laplace

    def __init__(self, model: Cascade, problem: Problem, line: Linearisation) -> None:
        self.model, self.lead, self.weigh = model, problem.lead, problem.weigh
        y = jnp.where(self.weigh.each > 0, self.weigh(problem.record.y), jnp.nan)
        self.measure([y[None]], False)
        self.laplace = Laplace.of(model, line._replace(origin=model.coefficients))
        self.sized = jnp.ones(model.size)
        self.pull = Pull(-self.laplace.allowed(self.laplace.whitened), self.sized)
        self.limited = self.sized < 0

    @property
    def unknowns(self) -> Array:
        return self.laplace.freedom.sum()

    @property
    def log_weight(self) -> Array:
        return self.weigh.log_gain

    def moved(self, change: Vector) -> Cascade:
        return self.model.with_coefficients(self.model.coefficients + self.laplace.shift(change))

    def predict(self, change: Vector) -> Channels:
        return self.weigh(self.moved(change).output(self.lead))[None]

    def linearise(self, change: Vector) -> tuple[Channels, Rows]:
        shifts = self.laplace.shift(jnp.eye(len(change)))
        rows = self.weigh(shifts @ self.moved(change).jacobian(self.lead))
        return self.predict(change), rows[:, None]


def run(
    key: PRNGKeyArray, model: Cascade, record: Record, solve: Callable[[Task], Descent]
) -> Result:
    """In turn, learn the priors, and minimise the criterion under them.

    The priors are learned from stand-in outputs, whose errors are Gaussian enough, and as
    informative as the true ones are to the criterion.
    """

    def another(
        _: int, state: tuple[Cascade, Signal, Result | None]
    ) -> tuple[Cascade, Signal, Result]:
        model, outputs, _last = state
        mode = find_mode(model, replace(record, y=outputs))
        # The samples that an unknown past disturbs would blur the density of the others.
        settled = (mode.weigh.each > mode.weigh.each.max() / 2).astype(float)
        task = Blocks(mode.model, Problem.of(mode.model, record, Weighting(settled)), mode.line)
        fit = solve(task)
        spread, model = sandwich.spread(task, fit), task.moved(fit.change)
        errors = task.errors(fit.predicted, task.observed)
        weight = sandwich.weights(task, fit)[0]
        model = replace(model, noise=model.noise.with_std(rms(errors[0], weight > 0)))
        normals = jax.random.normal(key, (1, DRAWS, model.size))
        draws = model.coefficients + task.laplace.shift(normals @ spread.axes)
        # Samples that were set aside keep a weight, since a zero marks a gross error.
        weight = jnp.where(record.observed & ~task.observed[0], 0.1, weight)
        result = Result(
            model, draws, weight, spread.freedom, fit.steps, jnp.array(False), jnp.array(True)
        )
        return model, jnp.where(task.observed, fit.predicted + spread.stand_ins, outputs)[0], result

    outputs = fenced(record.y, record.observed, 0.05)
    state = model, outputs, blank(another, 0, (model, outputs, None))[2]
    return jax.lax.fori_loop(0, ROUNDS, another, state)[2]
