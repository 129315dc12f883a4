"""The likelihood of one record, and its linearisation."""

from typing import NamedTuple, Self

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxsysid._tools import Scalar, epsilon, replace, solve_positive
from jaxsysid.models.block import Mask, Signal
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
        """How many whole samples the weighted ones amount to."""
        return self.weight @ self.weight

    @property
    def trusted(self) -> Mask:
        """The samples whose inner signals are not thrown far out by an unknown past."""
        return self.weight > 0.1 * self.weight.max()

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

    def linearise(self, model: Cascade) -> Linearisation:
        std = model.noise.std
        rows = model.jacobian(self.lead) * (self.weight / std)
        gradient = rows @ (self.errors(model) / std)
        pins = model.pins(self.lead, self.trusted)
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

    def renoised(self, model: Cascade, freedom: Scalar) -> Cascade:
        """The model with the noise that its errors show, when so many unknowns were fitted."""
        errors = self.errors(model) / model.blocks[-1].output_units.spread
        return with_noise(model, errors @ errors / jnp.maximum(self.count - freedom, 1))

    def reweighted(self, model: Cascade) -> tuple[Self, Scalar]:
        """Weights that allow for an unknown past, and the log likelihood in standard units.

        The start-up transient is extra noise that fades as the response does. Its size is the
        likeliest on a grid, so a record that did start at rest keeps all its samples.
        """
        record, std = self.record, model.noise.std / model.blocks[-1].output_units.spread
        squares = ((record.y - model.outputs(self.lead)[-1]) / model.noise.std) ** 2
        if record.guessed is None:
            return self, -self.weight @ (squares + jnp.log(2 * jnp.pi * std**2)) / 2
        reach = jnp.abs(model.reach(record.guessed.astype(float))) * record.observed
        extra = jnp.logspace(-7, 1.5, 18)[:, None] / std**2 * reach
        terms = squares / (1 + extra) + jnp.log(2 * jnp.pi * std**2 * (1 + extra))
        likelihoods = -terms @ record.observed.astype(float) / 2
        # A transient is one error that lasts many samples, and does not average out over them.
        duration = jnp.maximum(reach.sum() / record.starts, 1)
        weight = record.observed / jnp.sqrt(1 + duration * extra[jnp.argmax(likelihoods)])
        return replace(self, weight=weight), likelihoods.max()


def with_noise(model: Cascade, variance: Scalar) -> Cascade:
    """The model with a noise variance in the output's standard units, kept above rounding error."""
    std = jnp.sqrt(jnp.maximum(variance, epsilon() ** 0.75)) * model.blocks[-1].output_units.spread
    return replace(model, noise=replace(model.noise, std=std))
