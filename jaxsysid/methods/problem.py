"""The likelihood of one record, and its linearisation."""

from typing import NamedTuple, Self

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxsysid._tools import Scalar, epsilon, replace, solve_positive
from jaxsysid.models.block import Signal
from jaxsysid.models.cascade import Cascade, Lead, Vector
from jaxsysid.record import Record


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
    weight: Signal  # multiplies each error: 0 where missing, below 1 where the past is felt

    @classmethod
    def of(cls, model: Cascade, record: Record) -> Self:
        return cls(record, model.blocks[0].design(record.u), record.observed.astype(float))

    @property
    def count(self) -> Scalar:
        return self.record.observed.sum(dtype=float)

    def weighted(self, output: Signal) -> Signal:
        """The weighted errors of an output."""
        return self.weight * (self.record.y - output)

    def errors(self, model: Cascade) -> Signal:
        return self.weighted(model.outputs(self.lead)[-1])

    def energy(self, model: Cascade, first: Signal | None = None) -> Scalar:
        """Minus the log likelihood, up to terms free of the coefficients.

        `first` is the first block's standardised output, if the caller has it already.
        """
        outputs = model.outputs(self.lead) if first is None else model.signals(first)
        return model.noise.energy(self.weighted(outputs[-1])) @ self.record.observed.astype(float)

    def log_likelihood(self, model: Cascade) -> Scalar:
        """Of the output in its standard units, so that it does not depend on the user's."""
        std = model.noise.std / model.blocks[-1].output_units.spread
        weights = jnp.sum(jnp.log(jnp.where(self.record.observed, self.weight, 1)))
        return (
            weights - self.energy(model) - self.count * jnp.log(jnp.sqrt(2 * jnp.pi * jnp.e) * std)
        )

    def linearise(self, model: Cascade) -> Linearisation:
        std = model.noise.std
        rows = model.jacobian(self.lead) * (self.weight / std)
        gradient = rows @ (self.errors(model) / std)
        pins = model.pins(self.lead, self.record.observed)
        return Linearisation(model.coefficients, gradient, rows @ rows.T, pins, std)

    def last_rows(self, model: Cascade) -> Float[Array, "last time"]:
        """The weighted output's derivative with respect to the last block's coefficients."""
        return model.designs(self.lead)[-1] * (model.blocks[-1].output_units.spread * self.weight)

    def solve_last(self, model: Cascade) -> Cascade:
        """The model with its most probable last block, given the others: a linear problem."""
        last, std = model.blocks[-1], model.noise.std
        colourer = last.prior.colourer(last.size)
        rows = colourer.T @ self.last_rows(model) / std
        # Solving for the change lets repeated calls refine the solution in float32.
        gradient = rows @ (self.errors(model) / std) - last.prior.whiten(last.coefficients)
        change = colourer @ solve_positive(rows @ rows.T + jnp.eye(last.size), gradient)
        return model.with_block(-1, last.with_coefficients(last.coefficients + change))

    def reweighted(self, model: Cascade) -> Self:
        """Weights that allow for the start-up transient of an unknown past.

        The transient is extra noise that fades as the response does. Its size is the likeliest on
        a grid, so a record that did start at rest keeps all its samples.
        """
        record = self.record
        if record.guessed is None:
            return self
        std, spread = model.noise.std, model.blocks[-1].output_units.spread
        sizes = jnp.logspace(-5, 1.5, 14)[:, None] * (spread / std) ** 2
        inflation = 1 + sizes * jnp.abs(model.reach(record.guessed.astype(float)))
        squares = ((record.y - model.outputs(self.lead)[-1]) / std) ** 2
        cost = jnp.sum(squares / inflation + jnp.log(inflation), axis=1, where=record.observed)
        return replace(self, weight=record.observed / jnp.sqrt(inflation[jnp.argmin(cost)]))


def with_noise(model: Cascade, variance: Scalar) -> Cascade:
    """The model with a noise variance in the output's standard units, kept above rounding error."""
    std = jnp.sqrt(jnp.maximum(variance, epsilon() ** 0.75)) * model.blocks[-1].output_units.spread
    return replace(model, noise=replace(model.noise, std=std))
