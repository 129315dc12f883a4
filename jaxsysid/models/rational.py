"""A stable rational filter, as a lattice of reflections with a ladder of gains."""

from typing import ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Complex, Float

from jaxsysid._linalg import solve_positive
from jaxsysid._tools import Scalar, replace
from jaxsysid.data import as_floats
from jaxsysid.models.block import Block, checked_size
from jaxsysid.models.fir import FIR, Filter
from jaxsysid.models.priors import Prior, Rows

Coefficients = Float[Array, "2*order+1"]

STAND_IN = 128  # taps
LESSONS = 40  # steps of Levenberg-Marquardt


class _Lattice(Prior):
    """The gains have a learned size. The reflections may put a pole anywhere inside the circle."""

    def __init__(self) -> None:
        self.hyper = as_floats(np.zeros(1), "hyper")

    def whiten(self, coefficients: Rows) -> Rows:
        n = coefficients.shape[-1]
        return coefficients * jnp.where(np.arange(n) <= n // 2, jnp.exp(-self.hyper[0]), 1 / 3)


class Rational(Filter):
    """`z^-delay · B(z) / A(z)`, each of the given order. It is stable whatever its coefficients.

    They are the gains of `order + 1` orthonormal responses, and then the arctanh of each
    reflection. The response is followed for so many `lags`.
    """

    lags: int = eqx.field(static=True)

    LINEAR: ClassVar = False

    def __init__(self, order: int, delay: int = 0, lags: int = 4096) -> None:
        Block.__init__(self, 2 * checked_size(order, "order", 1, 30) + 1, _Lattice())
        self.delay = checked_size(delay, "delay", 0, 100_000)
        self.lags = checked_size(lags, "lags", 4 * order + 4, 2**17)

    @property
    def order(self) -> int:
        return self.size // 2

    @property
    def memory(self) -> int:
        return self.delay + self.lags - 1

    @property
    def growth(self) -> Coefficients:
        return self.coefficients * (np.arange(self.size) <= self.order)

    @property
    def cut_off(self) -> Bool[Array, ""]:
        energy = self.response(self.coefficients) ** 2
        return energy[-self.lags // 8 :].sum() > 1e-4 * energy.sum()

    def scaled(self, gain: Scalar) -> Self:
        return self.with_coefficients(self.coefficients + (gain - 1) * self.growth)

    def response(self, coefficients: Coefficients) -> Float[Array, " lags"]:
        numerator, denominator = self._on_circle(coefficients, 2 * self.lags)
        return jnp.fft.irfft(numerator / denominator)[: self.lags]

    def polynomials(self) -> tuple[Float[Array, " delay+order+1"], Float[Array, " order+1"]]:
        b, a = jnp.fft.irfft(jnp.stack(self._on_circle(self.coefficients, 2 * self.size)))
        gain = self.output_units.spread / self.input_units.spread / a[0]
        return jnp.pad(gain * b[: self.order + 1], (self.delay, 0)), a[: self.order + 1] / a[0]

    def _on_circle(
        self, coefficients: Coefficients, points: int
    ) -> tuple[Complex[Array, " _"], ...]:
        """B and A, by Szegő's recursion."""
        shift = jnp.exp(-2j * jnp.pi * jnp.fft.rfftfreq(points))

        def stage(last: tuple[Array, ...], own: tuple[Scalar, Scalar]) -> tuple[tuple, None]:
            (total, forward, backward), (gain, angle) = last, own
            cosh, sinh, backward = jnp.cosh(angle), jnp.sinh(angle), shift * backward
            forward, backward = cosh * forward + sinh * backward, cosh * backward + sinh * forward
            return (total + gain * backward, forward, backward), None

        one, stages = jnp.ones_like(shift), tuple(jnp.reshape(coefficients[1:], (2, -1)))
        return jax.lax.scan(stage, (coefficients[0] * one, one, one), stages)[0][:2]  # type: ignore[arg-type]

    def stand_in(self) -> Block:
        return FIR(min(self.lags, STAND_IN), self.delay)

    def imitating(self, fitted: Block) -> Self:
        """From Burg's poles for the stand-in's taps, to the least-squares fit of them."""
        target, identity = fitted.coefficients, jnp.eye(self.size)
        size, short = jnp.linalg.norm(target) + 1e-15, replace(self, lags=min(self.lags, 1024))

        def errors(c: Coefficients) -> Array:
            misses = short.response(c)[: len(target)] - target / size
            return jnp.append(misses, 1e-3 * c)

        def lesson(_: int, state: tuple[Coefficients, Scalar]) -> tuple[Coefficients, Scalar]:
            (c, damping), slopes = state, jax.jacfwd(errors)(state[0])
            trial = c - solve_positive(slopes.T @ slopes + damping * identity, errors(c) @ slopes)
            better = jnp.sum(errors(trial) ** 2) < jnp.sum(errors(c) ** 2)
            return jnp.where(better, trial, c), damping * jnp.where(better, 0.3, 5)

        start = jnp.pad(_reflections(target / size, self.order), (self.order + 1, 0))
        found, _ = jax.lax.fori_loop(0, LESSONS, lesson, (start, jnp.full((), 1e-2, float)))
        block = replace(self, coefficients=found, prior=self.prior.with_scale(size))
        return block.scaled(size).in_units_of(fitted)

    def __str__(self) -> str:
        return f"Rational({self.order}{f', delay={self.delay}' if self.delay else ''})"


def _reflections(x: Float[Array, " n"], order: int) -> Float[Array, " order"]:
    forward, backward, found = x, x, []
    for _ in range(order):
        forward, backward = forward[1:], backward[:-1]
        k = -2 * forward @ backward / (forward @ forward + backward @ backward + 1e-6)
        forward, backward = forward + k * backward, backward + k * forward
        found.append(k)
    return jnp.arctanh(jnp.clip(jnp.stack(found), -0.9999, 0.9999))
