"""The posterior's mode as a point estimate."""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jaxsysid._tools import precise, replace
from jaxsysid.data import Data
from jaxsysid.methods import published
from jaxsysid.methods.laplace import Laplace
from jaxsysid.methods.method import DRAWS, Method, Result, prepared
from jaxsysid.methods.mode import Mode, find_mode, gauss_newton_step, is_deep
from jaxsysid.methods.problem import Problem
from jaxsysid.methods.stationary import polished
from jaxsysid.methods.widening import widened
from jaxsysid.models import scales
from jaxsysid.models.cascade import Cascade
from jaxsysid.record import Record


class State(NamedTuple):
    mode: Mode
    problem: Problem


class MAP(Method):
    """The mode, at the hyperparameters of greatest evidence. It is deterministic.

    Its bands are those of the Laplace approximation. For most models it can be differentiated.
    """

    SAMPLES: ClassVar = False

    def __init__(self, *, tuned: bool = True) -> None:
        self.tuned = tuned

    @classmethod
    def as_published(cls) -> "MAP":
        """W-MAP: the decay on the paper's grid that best predicts the last third of the data."""
        return cls(tuned=False)

    @precise
    def init(self, model: Cascade, data: Data | Sequence[Data]) -> State:
        """The best start, for a model whose sizes are all given."""
        model, record = prepared(model, data)
        mode = find_mode(model, record, final=False)
        return State(mode, Problem.of(mode.model, record))

    @precise
    def step(self, state: State) -> State:
        """One Gauss-Newton step, which also moves the noise and the hyperparameters."""
        return state._replace(mode=gauss_newton_step(state.problem, state.mode))

    def no_gradient(self, model: Cascade) -> str | None:
        if not self.tuned:
            return f"{self.name} picks its decay from a grid, so it has no derivative. Use MAP()."
        if model.has_weights:
            return "A network is not trained to a stationary point, so its fit has no derivative."
        if scales.pin_count(model) >= len(model.junctions) or is_deep(model):
            return f"The mode of {model} lies in a flat valley, so it has no useful derivative."
        return None

    def run(self, key: PRNGKeyArray, model: Cascade, record: Record, mode: Mode | None) -> Result:
        if mode is None:
            mode = _hold_out(published.plain(model), record)
        elif not self.no_gradient(model):
            mode = polished(mode, record)
        laplace = Laplace.of(mode.model, mode.line)
        draws = laplace.draws(key, mode.model.coefficients, (1, DRAWS))
        if self.tuned:
            draws = widened(Problem.of(mode.model, record, mode.weigh), mode.model, laplace, draws)
        return Result(
            mode.model,
            draws,
            mode.weigh.each,
            laplace.freedom.sum(),
            mode.steps,
            jnp.array(False),
            jnp.array(True),
        )


def _hold_out(model: Cascade, record: Record) -> Mode:
    early = jnp.cumsum(record.observed) <= 2 * record.observed.sum() // 3
    training = replace(record, observed=record.observed & early)

    def late_error(decay: Array) -> Array:
        fitted = find_mode(published.with_decay(model, decay), training, learn=False).model
        errors = (record.y - fitted.apply(record.u)) / fitted.units.spread
        return jnp.sum(errors**2, where=record.observed & ~early)

    decays = jnp.asarray(published.DECAYS)
    best = decays[jnp.nanargmin(jax.lax.map(late_error, decays))]
    return find_mode(published.with_decay(model, best), record, learn=False)
