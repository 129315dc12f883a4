"""A fitted grey-box model. Its bands come from draws, or from linearising about the estimate."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float, PyTree

from jaxsysid._tools import Scalar, is_traced, replace, take
from jaxsysid.band import Band, checked_level
from jaxsysid.data import (
    Data,
    as_arrays,
    as_input,
    as_past,
    as_rows,
    require_finite,
    unnamed,
)
from jaxsysid.estimates import extents, spread
from jaxsysid.estimates.base import Estimate, Run
from jaxsysid.estimates.spread import Fitted
from jaxsysid.methods.learning import History
from jaxsysid.methods.records import Unknowns
from jaxsysid.models.grey import GreyBox, State

OPENING = 15  # measurements for each state, to estimate it from
NOTEWORTHY = 1e-3  # errors of the step, relative to the output's spread


class GreyEstimate(Estimate):
    """`model` has the first experiment's initial state, where that was estimated."""

    model: GreyBox
    unknowns: Unknowns  # with a row for each experiment, as have the next three
    scales: Float[Array, "experiments local"]  # the units of their changes
    axes: Float[Array, "experiments size local"]  # normal rows times these have their spread
    seen: Bool[Array, "experiments local"]  # whether the data determine each
    inflation: Scalar  # of the variances, by the correlation of the errors
    step_error: Scalar  # the output's change under half the step, if it matters, over its spread
    history: History | None  # under a learning law
    own: tuple[bool, ...] = eqx.field(static=True)  # the parameters that experiments do not share
    differences: bool = eqx.field(static=True)
    chains: int = eqx.field(static=True)  # if any, `axes` are their draws, centred and scaled

    @property
    def sampled(self) -> bool:
        return self.chains > 0

    @property
    def draws(self) -> PyTree[Float[Array, "chains draws ..."]]:
        """Of each parameter, under its name. An initial state is the first experiment's."""
        drawn = jax.vmap(jax.vmap(self.model.moved))(self.walks * self.scales[0])
        return jax.vmap(jax.vmap(lambda model: model.values))(drawn)

    @property
    def walks(self) -> Float[Array, "chains draws local"]:
        self.raise_if_failed()
        if not self.chains:
            raise ValueError(f"{self.method} makes no draws. Give priors, and fit with SAEM().")
        return spread.as_draws(self.axes[0]).reshape(self.chains, -1, self.axes.shape[-1])

    @property
    def warning(self) -> str | None:
        if float(self.step_error) < NOTEWORTHY:
            return None
        return (
            f"halving the step changes the output by {self.step_error:.2%} of its spread, which is "
            "enough to bias the parameters. Raise substeps, or pass a diffrax solver."
        )

    @property
    def determined(self) -> PyTree[Bool[Array, "..."]]:
        """For each element of each parameter, whether the data can determine it at all."""
        return self._parameters(0.95)[1]

    def parameters(self, level: float = 0.95) -> PyTree[Band]:
        """A band under each parameter's name. One that the data cannot determine spans its limits.

        With several experiments, an initial state has a first axis with a row for each.
        """
        return self._parameters(level)[0]

    def run(self, u: Any, past: Any, level: float, noise: bool, x0: Any = None) -> Run:
        u, past = as_input(u), as_past(past)
        require_finite(u=u, past=past)
        self._require_channels("u", u)
        if isinstance(x0, Data):
            lead = len(x0.u)
            if not is_traced((u, x0)) and not (
                lead <= len(u) and np.allclose(x0.u, u[:lead], 1e-5, 0)
            ):
                raise ValueError(
                    "x0 must hold the first samples of the record that is simulated, but its input "
                    "is not the start of u. Pass the whole input, those samples included."
                )
            fitted = self._opened(x0)
        else:
            require_finite(x0=(x0 := as_arrays(x0, "x0")))
            fitted = self._experiment(0, x0)
        return self._checked_run(
            self._finite(spread.simulate, fitted, u, past, level), u, level, noise
        )

    def run_beside(self, data: Data, level: float, place: int = 0) -> tuple[Run, int]:
        # Outputs held out of a fitted record follow from that record's own initial state.
        if (index := self._place(data, place)) is not None:
            return self._checked_run(self._free_run(index, level), data.u, level, True), 0
        known = np.isfinite(as_rows(data.y))
        if data.x0 is not None or not any(self.own):
            return self.run(data.u, data.past, level, True, data.x0), 0
        wanted = min(OPENING * len(ravel_pytree(self.model.initial())[0]), known.sum() // 2)
        lead = int(np.searchsorted(np.cumsum(known.sum(axis=0)), wanted)) + 1
        opening = replace(data, u=data.u[:lead], y=data.y[:lead])
        return self.run(data.u, data.past, level, True, opening), lead

    def _checked_run(self, band: Band, u: Array, level: float, noise: bool) -> Run:
        beyond = []
        if not is_traced((band, self.data)):
            covered = extents.of(np.concatenate([e.y for e in self.trusted_data]))
            outputs = extents.beyond(self.data[0].labels[1], extents.of(band.value), covered)
            beyond = self._beyond_inputs(u) + outputs
        return Run(self.measured(band, level) if noise else band, beyond)

    def states(self, data: Data, level: float = 0.95) -> PyTree[Band]:
        """The hidden state at each sample of `data`, as a band in place of each of its arrays.

        A fit with process noise filters the record, and any other simulates it. For a record that
        was not fitted, an initial state that was estimated is estimated anew.
        """
        self.require_alike(data)
        index = next((i for i, e in enumerate(self.data) if _same(e, data)), None)
        if index is not None or data.x0 is not None or not any(self.own):
            fitted = self._experiment(index or 0, data.x0)
        else:
            fitted = self._opened(data)
        return self._finite(spread.states, fitted, *unnamed((data,)), checked_level(level))

    def free_runs(self, level: float = 0.95) -> list[Band]:
        return [self._free_run(i, checked_level(level)) for i in range(len(self.data))]

    @property
    def filtered(self) -> bool:
        return self.unknowns.predictor is not None

    def _judged_runs(self) -> list[Band]:
        if not self.filtered:
            return self.free_runs()
        pairs = enumerate(unnamed(self.data))
        return [self._finite(spread.one_step, self._experiment(i, e.x0), e) for i, e in pairs]

    def _free_run(self, index: int, level: float) -> Band:
        e = self.data[index]
        return self._finite(spread.simulate, self._experiment(index, e.x0), e.u, e.past, level)

    def _parameters(self, level: float) -> tuple[PyTree[Band], PyTree[Array]]:
        self.raise_if_failed()
        stacked = self.unknowns, self.scales, self.axes, self.seen
        return spread.parameter_bands(*stacked, checked_level(level), self.own, self.sampled)

    def _place(self, data: Data, preferred: int) -> int | None:
        matches = [i for i, e in enumerate(self.data) if _agree(e, data)]
        return preferred if preferred in matches else next(iter(matches), None)

    def _experiment(self, index: int, x0: State) -> Fitted:
        self.raise_if_failed()
        unknowns, scales, axes = take((self.unknowns, self.scales, self.axes), index)
        x0 = jax.tree.map(jnp.asarray, x0 if index or x0 is not None else self.data[0].x0)
        model = replace(self.model, params=unknowns.params)
        return Fitted(model, unknowns, scales, axes, x0, None, self.differences, self.sampled)

    def _opened(self, data: Data) -> Fitted:
        self.require_alike(data)
        fitted, states = self._experiment(0, None), len(ravel_pytree(self.model.initial())[0])
        if not is_traced(data) and (count := np.isfinite(data.y).sum()) <= states:
            raise ValueError(f"{count} measured outputs are too few to estimate {states} states.")
        return self._finite(spread.opened, fitted, *unnamed((data, self.data[0])))

    def _finite(self, function: Callable[..., Any], fitted: Fitted, *arguments: Any) -> Any:
        """A new input may take the model to where its derivatives are not finite, or it is not."""
        for attempt in (fitted, replace(fitted, differences=True)):
            result = function(attempt, *arguments)
            if is_traced(result) or all(np.isfinite(x).all() for x in jax.tree.leaves(result)):
                return result
        raise ValueError(
            "The simulation diverges for this input and initial state. If an ODE should be stable "
            "here, fit it with more substeps."
        )


def _same(a: Data, b: Data) -> bool:
    if a is b or is_traced((a, b)):
        return a is b
    return np.array_equal(a.u, b.u) and np.array_equal(a.y, b.y, equal_nan=True)


def _agree(a: Data, b: Data) -> bool:
    """Whether they could be one record, of which either lacks some outputs."""
    return np.array_equal(a.u, b.u) and not np.any(np.abs(np.asarray(a.y) - b.y) > 0)
