"""A grey-box estimate's uncertainty, carried to its outputs, states and parameters."""

from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, PyTree

from jaxsysid._compiling import compiled
from jaxsysid._tools import replace, rms, take
from jaxsysid.band import Band
from jaxsysid.data import Data, as_rows
from jaxsysid.methods import opening, robust
from jaxsysid.methods.records import Unknowns
from jaxsysid.methods.task import linearised
from jaxsysid.models import parameters
from jaxsysid.models.grey import GreyBox, State

Quantity = Callable[[GreyBox, Unknowns, State], Array]


class _Start(NamedTuple):
    """The uncertainty of an initial state that was estimated after the fit."""

    scales: Float[Array, " states"]
    axes: Float[Array, "size states"]


class Fitted(eqx.Module):
    """One experiment's part of an estimate. It has no data, whose shapes force compilations."""

    model: GreyBox
    unknowns: Unknowns
    scales: Float[Array, " local"]
    axes: Float[Array, "size local"]
    x0: State
    start: _Start | None
    differences: bool = eqx.field(static=True)
    sampled: bool = eqx.field(static=True)

    def band(self, quantity: Quantity, level: float) -> Band:
        if self.sampled and self.start is None:
            return Band.sampled(
                jax.vmap(lambda c: self._at(quantity, c))(as_draws(self.axes)), level
            )
        value, rows = self.deviations(quantity)
        return Band.normal(value, _length(rows), level)

    def deviations(self, quantity: Quantity) -> tuple[Array, Array]:
        """A quantity, and its change along each axis of the uncertainty."""
        axes = self.axes if self.start is None else jnp.hstack([self.axes, self.start.axes])
        zero = jnp.zeros(axes.shape[1])
        value, rows = linearised(lambda c: self._at(quantity, c), zero, self.differences)
        return value, jnp.tensordot(axes, rows, 1)

    def _at(self, quantity: Quantity, change: Array) -> Array:
        local, shift = jnp.split(change, [len(self.scales)])
        unknowns, x0 = parameters.moved(self.unknowns, self.scales * local), self.x0
        if self.start is not None:
            flat, unravel = ravel_pytree(x0)
            x0 = unravel(flat + self.start.scales * shift)
        return quantity(replace(self.model, params=unknowns.params), unknowns, x0)


def as_draws(axes: Float[Array, "draws local"]) -> Float[Array, "draws local"]:
    return axes * len(axes) ** 0.5


def _length(rows: Float[Array, "size *shape"]) -> Float[Array, "*shape"]:
    return rms(jnp.moveaxis(rows, 0, -1), jnp.ones(len(rows), bool)) * len(rows) ** 0.5


@compiled()
def simulate(fitted: Fitted, u: Array, past: Array | None, level: float) -> Band:
    return fitted.band(lambda model, _, x0: model(u, x0, past), level)


@compiled()
def one_step(fitted: Fitted, data: Data) -> Band:
    drive, y = fitted.model.drive(data.u, data.past), as_rows(data.y).T
    value, rows = fitted.deviations(
        lambda model, unknowns, x0: unknowns.predictor.run(model, drive, x0, y).outputs  # type: ignore[union-attr]
    )
    return Band.normal(value.reshape(data.y.shape), _length(rows).reshape(data.y.shape), 0.95)


@compiled()
def states(fitted: Fitted, data: Data, level: float) -> PyTree[Band]:
    drive, y = fitted.model.drive(data.u, data.past), as_rows(data.y).T
    flatten = jax.vmap(lambda x: ravel_pytree(x)[0])

    def states(model: GreyBox, unknowns: Unknowns, x0: State) -> Array:
        if unknowns.predictor is None:
            return flatten(model.run(drive, x0)[0])
        return flatten(unknowns.predictor.run(model, drive, x0, y).states)

    band = fitted.band(states, level)
    if (predictor := fitted.unknowns.predictor) is not None:
        # The filter knows only the ratios of the noises. Its errors give their size.
        run, known = predictor.run(fitted.model, drive, fitted.x0, y), ~jnp.isnan(y).reshape(1, -1)
        errors = (y - run.outputs) / predictor.output_units.value / jnp.sqrt(run.expected)
        errors = jnp.where(known, errors.reshape(1, -1), 0)
        size = rms(errors, known & (jnp.abs(errors) < 30 * robust.scale(errors, known, 0.0)))
        std = size * predictor.state_units.value * jnp.abs(run.variances) ** 0.5
        band = band.widened(*Band.normal(0 * std, std, level)[1:])
    unravel = jax.vmap(ravel_pytree(fitted.model.initial())[1])
    return jax.tree.map(Band, *map(unravel, band))


@compiled()
def opened(fitted: Fitted, data: Data, training: Data) -> Fitted:
    model = fitted.model
    visited = model.run(model.drive(training.u, training.past), fitted.x0)[0]
    task = opening.Opening(model, data, visited, fitted.x0, fitted.differences)
    x0, response, own = opening.estimated(task)
    # The state was fitted to suit the parameters, so it moves with them.
    _, rows = replace(fitted, x0=x0).deviations(lambda model, _, x0: model.run(task.drive, x0)[1].T)
    start = _Start(task.scales, jnp.vstack([response(rows), own]))
    return replace(fitted, x0=x0, start=start, axes=jnp.pad(fitted.axes, ((0, len(own)), (0, 0))))


@compiled(static_argnames=("own", "sampled"))
def parameter_bands(
    unknowns: Unknowns,
    scales: Array,
    axes: Array,
    seen: Array,
    level: float,
    own: tuple[bool, ...],
    sampled: bool,
) -> tuple[PyTree[Band], PyTree[Array]]:
    def one(
        unknowns: Unknowns, scales: Array, axes: Array, seen: Array
    ) -> list[tuple[Band, Array]]:
        def values(change: Array) -> list[Array]:
            return [p.value for p in parameters.listed(parameters.moved(unknowns, change).params)]

        if sampled:
            drawn = jax.vmap(values)(as_draws(axes) * scales)
            return [
                (Band.sampled(draws, level), jnp.ones(draws.shape[1:], bool)) for draws in drawn
            ]
        fitted, push = jax.linearize(values, 0 * scales)
        parts = parameters.listed(unknowns.params), fitted, jax.vmap(push)(axes * scales)
        results = []
        for parameter, value, rows, blind in zip(*parts, push(scales * ~seen), strict=True):
            band = Band.normal(value, jnp.where(blind == 0, _length(rows), jnp.inf), level)
            results.append((band.within(*parameter.limits), blind == 0))
        return results

    results = jax.vmap(one)(unknowns, scales, axes, seen)
    results = [r if o and len(axes) > 1 else take(r, 0) for r, o in zip(results, own, strict=False)]
    structure = jax.tree.structure(unknowns.params, is_leaf=parameters.is_parameter)
    bands, determined = (jax.tree.unflatten(structure, part) for part in zip(*results, strict=True))
    return bands, determined
