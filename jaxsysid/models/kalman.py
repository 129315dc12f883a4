"""A one-step predictor for a grey-box model whose state is disturbed: an extended Kalman filter."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float

from jaxsysid._linalg import invert
from jaxsysid._tools import take
from jaxsysid.models.grey import Drive, GreyBox, State
from jaxsysid.models.parameters import Bounded, Fixed, Parameter

MOST_NOISE = 300  # times the sensor's. Without a bound, the ratio runs away on outliers


class Filtered(NamedTuple):
    states: State  # given the outputs up to and including each sample
    outputs: Float[Array, "time outputs"]  # given those before it
    variances: Float[Array, "time states"]  # of the flattened states, in the filter's units
    expected: Float[Array, "time outputs"]  # the variance of the outputs' errors, likewise


class Kalman(NamedTuple):
    """The sizes of the noises, of which only the ratios matter. A fit learns them."""

    process: Parameter  # in `state_units`
    sensor: Parameter  # in `output_units`
    reach: Parameter  # in those too: the most that an error counts for, which outliers bring down
    state_units: Fixed
    output_units: Fixed

    @classmethod
    def of(cls, model: GreyBox, drive: Drive, spread: Float[Array, " outputs"]) -> Self:
        """A state's unit is the change that would soon move the outputs by their spread."""
        x0, unravel = ravel_pytree(model.initial())
        opening = take(drive, slice(max(2 * len(x0), 10)))
        effects = jax.jacfwd(lambda x: model.run(opening, unravel(x))[1] / spread)(x0)
        peak = jnp.abs(jnp.nan_to_num(effects, posinf=0, neginf=0)).max(axis=(0, 1))
        units = jnp.where(peak > 0, 1 / peak, jnp.where(x0 != 0, jnp.abs(x0), 1))
        ones = jnp.ones_like(spread)
        return cls(
            Bounded(jnp.full_like(x0, 0.3), 0.0, MOST_NOISE),
            Bounded(ones, 0.01, 100.0) if len(ones) > 1 else Fixed(ones),
            Bounded(2 * ones, 0.0, 10.0),
            Fixed(units),
            Fixed(spread),
        )

    def run(self, model: GreyBox, drive: Drive, x0: State, y: Float[Array, "time m"]) -> Filtered:
        """Filter a record, in which NaN is a missing sample."""
        start, unravel = ravel_pytree(model.initial(x0))
        units, spread, stepper = self.state_units.value, self.output_units.value, model.stepper()
        process, sensor = jnp.diag(self.process.value**2), jnp.diag(self.sensor.value**2)

        reach = self.reach.value

        def linearised(part: int, x: Array, drive: Drive) -> tuple[Array, Array]:
            def result(x: Array) -> Array:
                return ravel_pytree(stepper(unravel(x), drive)[part])[0]

            push = jax.vmap(lambda change: jax.jvp(result, (x,), (change,)), out_axes=(None, 1))
            value, slope = push(jnp.diag(units))
            return value, jnp.where(jnp.isfinite(slope), slope, 0)  # a square root's, at zero

        def step(state: tuple[Array, Array], sample: tuple[Drive, Array]) -> tuple[tuple, Filtered]:
            (x, covariance), (drive, measured) = state, sample
            predicted, reading = linearised(1, x, drive)
            known = ~jnp.isnan(measured)
            reading *= (known / spread)[:, None]
            error = (jnp.where(known, measured, 0) - predicted) / spread
            cross = reading @ covariance
            expected = cross @ reading.T + sensor
            gain = (cross / expected if len(error) == 1 else invert(expected) @ cross).T
            x += units * (gain @ (reach * jnp.tanh(error / reach)))
            covariance -= gain @ cross
            result = Filtered(unravel(x), predicted, jnp.diag(covariance), jnp.diag(expected))
            x, motion = linearised(0, x, drive)
            motion /= units[:, None]
            covariance = motion @ covariance @ motion.T + process
            return (x, (covariance + covariance.T) / 2), result

        return jax.lax.scan(step, (start, process), (drive, y))[1]
