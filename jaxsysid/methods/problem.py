"""The likelihood of one record, and its linearisation."""

from collections.abc import Callable
from typing import NamedTuple, Self, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxsysid._linalg import solve_positive
from jaxsysid._tools import Scalar, blank, epsilon, replace
from jaxsysid.methods.search import backtrack
from jaxsysid.models import scales
from jaxsysid.models.block import Mask, Signal
from jaxsysid.models.cascade import SEGMENT, Cascade, Lead, Vector
from jaxsysid.models.weighting import Weighting
from jaxsysid.models.wiring import OUTPUT
from jaxsysid.record import Record

T = TypeVar("T")

PROBE = 0.3  # of a step, at which its curvature is measured


class Linearisation(NamedTuple):
    """The Gauss-Newton model of the log likelihood about `origin`, for noise of size `std`."""

    origin: Vector
    gradient: Vector
    information: Float[Array, "size size"]
    pins: Float[Array, "pins size"]
    std: Scalar

    @classmethod
    def flat(cls, model: Cascade, pins: Float[Array, "pins size"]) -> "Linearisation":
        """A likelihood that says nothing."""
        zeros = jnp.zeros(model.size)
        return cls(model.coefficients, zeros, jnp.diag(zeros), pins, model.noise.std)


class Problem(eqx.Module):
    """A record, with what stays the same while a model's coefficients and priors change."""

    record: Record
    lead: Lead
    weigh: Weighting

    @classmethod
    def of(cls, model: Cascade, record: Record, weigh: Weighting | None = None) -> Self:
        weigh = weigh or model.noise.weighting(0 * record.y, record.observed.astype(float))
        return cls(record, model.lead(record.u), weigh)

    @property
    def trusted(self) -> Mask:
        return self.weigh.trusted

    def deviations(self, model: Cascade) -> Signal:
        """In the output's standard units. Their mean square estimates the noise's variance."""
        errors = self.record.y - model.output(self.lead)
        return model.noise.deviations(errors, self.weigh) * (1 / model.units.spread)

    def energy(self, model: Cascade, firsts: dict[int, Signal] | None = None) -> Scalar:
        """Minus the log likelihood, up to terms free of the coefficients."""
        terms = model.noise.energy(self.record.y, model.output(self.lead, firsts), self.weigh)
        return terms @ self.record.observed.astype(float)

    def cost(self, model: Cascade) -> Scalar:
        """Minus the log posterior, likewise."""
        white = model.whiten(model.coefficients)
        return self.energy(model) + white @ white / 2

    def summed(self, model: Cascade, function: Callable[["Problem"], T]) -> T:
        """A sum over samples. A long record is taken in segments, so no Jacobian is held whole."""
        samples, order = len(self.record.y), self.weigh.order
        if samples <= SEGMENT:
            return function(self)
        count = -(-samples // (SEGMENT - order))
        step = -(-samples // count)

        def add(k: Array, total: T) -> T:
            start = jnp.clip(k * step - order, 0, samples - step - order)
            weigh = jax.tree.map(
                lambda x: jax.lax.dynamic_slice_in_dim(x, start, step + order, -1), self.weigh
            )
            weigh = weigh.only((start + jnp.arange(step + order)) // step == k)
            part = Problem.of(model, self.record.window(start, step + order, model.memory), weigh)
            return jax.tree.map(jnp.add, total, function(part))

        return jax.lax.fori_loop(0, count, add, blank(function, self))

    def slopes(
        self, model: Cascade, tails: bool = False
    ) -> tuple[Signal, Float[Array, "size time"]]:
        """The residuals, and the fit's derivatives on their scale: all, or the last blocks'."""
        signals = model.signals(self.lead)
        residual, rescale = model.noise.linearised(self.record.y, signals[OUTPUT], self.weigh)
        if tails:
            return residual, rescale(model.rows(model.tails, self.lead, signals))
        return residual, model.jacobian(self.lead, rescale)

    def linearise(self, model: Cascade) -> Linearisation:
        def products(part: Problem) -> tuple[Array, Array]:
            residual, rows = part.slopes(model)
            return rows @ residual, rows @ rows.T

        gradient, information = self.summed(model, products)
        pins = scales.pins(model, self.lead, self.trusted)
        return Linearisation(model.coefficients, gradient, information, pins, model.noise.std)

    def solve_tails(self, model: Cascade) -> Cascade:
        """The model with its most probable last blocks, given the others.

        That is mostly a linear problem. Otherwise it takes one step towards them.
        """
        at, colourer = model.places(model.tails), model.colourer(model.tails)

        def products(part: Problem) -> tuple[Array, Array]:
            residual, rows = part.slopes(model, tails=True)
            rows = colourer.T @ rows
            return rows @ residual, rows @ rows.T

        gradient, information = self.summed(model, products)
        # Solving for the change lets repeated calls refine the solution in float32.
        gradient -= model.whiten(model.coefficients)[at]
        change = colourer @ solve_positive(information + jnp.eye(len(at)), gradient)
        step = jnp.zeros(model.size).at[at].set(change)
        if model.noise.QUADRATIC and all(model.blocks[i].LINEAR for i in model.tails):
            return model.with_coefficients(model.coefficients + step)
        return self.stepped(model, step)[0]

    def stepped(
        self, model: Cascade, step: Vector, bend: Vector | float = 0.0
    ) -> tuple[Cascade, Scalar]:
        """The model after as much of a step as lowers its cost, and by how much it does."""
        found, fall = backtrack(
            lambda c: self.cost(model.with_coefficients(c)), model.coefficients, step, bend
        )
        return model.with_coefficients(found), fall

    def drift(self, model: Cascade, step: Vector) -> Vector:
        """The gradient that the output's curvature along a step would leave at its end."""

        def output(coefficients: Vector) -> Signal:
            return model.with_coefficients(coefficients).output(self.lead)

        signal = output(model.coefficients)
        rescale = model.noise.linearised(self.record.y, signal, self.weigh)[1]
        pull_back = jax.vjp(lambda c: rescale(output(c)), model.coefficients)[1]
        ahead, behind = jax.vmap(output)(model.coefficients + PROBE * jnp.stack([step, -step]))
        return pull_back(rescale(2 * signal - ahead - behind) / (2 * PROBE**2))[0]

    def renoised(self, model: Cascade, freedom: ArrayLike) -> Cascade:
        """The model with the noise that its errors show, when so many unknowns were fitted."""
        deviations = self.deviations(model)
        return with_noise(
            model, deviations @ deviations / jnp.maximum(self.weigh.samples - freedom, 1)
        )

    def reweighted(self, model: Cascade, shape: bool = True) -> tuple[Self, Cascade, Scalar]:
        """New weights, the noise's new `shape`, and the log likelihood in standard units."""
        y, signal, observed = self.record.y, model.output(self.lead), self.record.observed
        each, alone = self._settling(model, signal)
        if shape:
            model = replace(model, noise=model.noise.shaped(y - signal, each))
        noise, weigh = model.noise, model.noise.weighting(y - signal, each)
        single = weigh._replace(each=alone)
        logs = noise.log_constant(y, model.units.spread) - noise.energy(y, signal, single)
        return replace(self, weigh=weigh), model, jnp.sum(logs, where=observed) + single.log_gain

    def _settling(self, model: Cascade, signal: Signal) -> tuple[Signal, Signal]:
        """Weights that allow for an unknown past, and what they would be for one sample alone.

        The start-up transient is extra noise that fades as the response does. Its size is the
        likeliest on a grid, so a record that did start at rest keeps all its samples.
        """
        record, observed = self.record, self.record.observed.astype(float)
        if record.guessed is None:
            return observed, observed
        squares = model.noise.linearised(record.y, signal, Weighting(observed))[0] ** 2
        reach = model.reach(record.guessed.astype(float)) * observed
        extra = (
            jnp.logspace(-7, 1.5, 18)[:, None] * (model.units.spread / model.noise.std) ** 2 * reach
        )
        extra = extra[jnp.argmin((squares / (1 + extra) + jnp.log1p(extra)) @ observed)]
        # A transient is one error that lasts many samples, and does not average out over them.
        duration = jnp.maximum(reach.sum() / record.starts, 1)
        return observed / jnp.sqrt(1 + duration * extra), observed / jnp.sqrt(1 + extra)


def with_noise(model: Cascade, variance: Scalar) -> Cascade:
    """The model with a noise variance in the output's standard units, kept above rounding error."""
    std = jnp.sqrt(jnp.maximum(variance, epsilon() ** 0.75)) * model.units.spread
    return replace(model, noise=model.noise.with_std(std))
