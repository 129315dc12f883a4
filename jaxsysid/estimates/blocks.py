"""A fitted block model, and the bands that follow from its draws."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxsysid._tools import Scalar, precise
from jaxsysid.band import Band, checked_level
from jaxsysid.data import as_floats, as_past, as_signal, require_finite, with_past
from jaxsysid.estimates.base import Estimate, least_effective
from jaxsysid.models import scales
from jaxsysid.models.cascade import Cascade
from jaxsysid.models.fir import Filter
from jaxsysid.models.static import Static

SEGMENT = 4096  # samples simulated at a time, so that memory does not grow as draws × samples


class FrequencyResponse(NamedTuple):
    frequency: Float[Array, " n"]  # in cycles per unit of time
    magnitude: Band
    phase: Band  # in radians, unwrapped


class BlockEstimate(Estimate):
    """It holds draws from the posterior."""

    model: Cascade
    draws: Float[Array, "chains draws size"]  # each row can replace `model.coefficients`
    cut_off: Bool[Array, ""]  # a filter called for more lags than it, the record or the ladder has
    linearised: Bool[Array, ""]  # `model` is a mode, and bands come from linearising about it
    sampled: bool = eqx.field(static=True)  # whether the method ran chains
    modelled: bool = eqx.field(static=True)  # whether the method went by `model.noise`

    @property
    def warning(self) -> str | None:
        return f"the response may be longer than {self.model} can hold." if self.cut_off else None

    @property
    def effective_sample_size(self) -> Scalar:
        """How many independent draws the chain is worth, for its worst coefficient."""
        return least_effective(self.draws)

    def simulate(self, u: Any, past: Any = None, level: float = 0.95, noise: bool = False) -> Band:
        """The free-run output for `u`, or with `noise`, the band for new measurements of it.

        `past` is a number, an array of earlier inputs, or None: steady at `u[0]`.
        """
        self.raise_if_failed()
        u, past = self.model.as_input(u), as_past(past)
        require_finite(u=u, past=past)
        band = _simulate(self._bare, u, past, checked_level(level))
        return self.measured(band, level) if noise else band

    def measured(self, band: Band, level: float = 0.95, runs: list[Band] | None = None) -> Band:
        if self.modelled:
            return self.model.noise.measured(band, level)
        return super().measured(band, level, runs)

    def impulse_response(self, block: int | None = None, level: float = 0.95) -> Band:
        """Index k is lag k. A filter beside a static block has unit norm."""
        return _impulse_response(self._bare, self._find(Filter, block), checked_level(level))

    def frequency_response(
        self, frequency: Any = None, block: int | None = None, level: float = 0.95
    ) -> FrequencyResponse:
        """Of `impulse_response`, at frequencies in cycles per unit of time, up to `0.5 / dt`."""
        index, dt = self._find(Filter, block), self.data[0].dt
        if frequency is None:
            frequency = np.geomspace(0.1 / (self.model.blocks[index].memory + 1), 0.5, 400) / dt
        frequency = as_signal(frequency, "frequency")
        require_finite(frequency=frequency)
        bands = _frequency_response(self._bare, index, frequency * dt, checked_level(level))
        return FrequencyResponse(frequency, *bands)

    def nonlinearity(self, w: Any, block: int | None = None, level: float = 0.95) -> Band:
        """The static block at `w`: `impulse_response().value` applied to the input as logged."""
        w = as_floats(w, "w")
        require_finite(w=w)
        band = _nonlinearity(self._bare, self._find(Static, block), w.ravel(), checked_level(level))
        return Band(*(part.reshape(w.shape) for part in band))

    @property
    def _bare(self) -> "_Posterior":
        return _Posterior(self.model, self.draws.reshape(-1, self.model.size), self.linearised)

    def _find(self, kind: type, block: int | None) -> int:
        self.raise_if_failed()
        found = [i for i, candidate in enumerate(self.model.blocks) if isinstance(candidate, kind)]
        if block in found or (block is None and len(found) == 1):
            return found[0] if block is None else block
        name = "linear" if kind is Filter else "static"
        choices = f"pass block= one of {found}" if found else "there is none"
        raise ValueError(f"Which {name} block of {self.model}? {choices.capitalize()}.")


class _Posterior(eqx.Module):
    """An estimate without its data, whose shapes would force needless compilations."""

    model: Cascade
    draws: Float[Array, "draws size"]
    linearised: Bool[Array, ""]

    def each(self, quantity: Callable[[Cascade], Array]) -> Float[Array, "draws *shape"]:
        return jax.vmap(lambda draw: quantity(self.model.with_coefficients(draw)))(self.draws)

    def band(
        self, quantity: Callable[[Cascade], Array], level: float, link: Callable[[Array], Array]
    ) -> Band:
        """A Gaussian's draws would leave a curved posterior, so they only give a direction."""
        centre = self.model.coefficients
        value, tangent = jax.linearize(lambda c: quantity(self.model.with_coefficients(c)), centre)
        draws = jax.lax.cond(
            self.linearised,
            lambda: (
                value + jnp.nan_to_num(jax.vmap(tangent)(self.draws - centre), posinf=0, neginf=0)
            ),
            lambda: self.each(quantity),
        )
        value, draws = link(value), link(draws)
        # Averaging differences keeps float32's precision on a large offset.
        mean = value + jnp.where(self.linearised, 0, (draws - value).mean(axis=0))
        return Band.around(mean, draws, level)

    def taps(self, index: int) -> tuple[Array, Float[Array, "draws lags"]]:
        value, draws = self.model.blocks[index].taps, self.each(lambda m: m.blocks[index].taps)  # type: ignore[attr-defined]
        for junction in self.model.junctions[:-1]:
            if index in junction.before and scales.filtered(self.model, junction):
                draws /= self.each(lambda m, j=junction: scales.norm(m, j.before))[:, None]  # type: ignore[misc]
        return value, draws


@jax.jit
@precise
def _simulate(posterior: _Posterior, u: Array, past: Array | None, level: float) -> Band:
    memory, length = posterior.model.memory, min(len(u), SEGMENT)
    padded = jnp.pad(
        with_past(u, past, memory), [(0, -len(u) % length)] + [(0, 0)] * (u.ndim - 1), mode="edge"
    )

    def segment(start: Array) -> Band:
        window = jax.lax.dynamic_slice_in_dim(padded, start, memory + length)
        lead = posterior.model.lead(window)
        return posterior.band(lambda model: model.output(lead), level, posterior.model.noise.mean)

    band = jax.lax.map(segment, jnp.arange(0, len(u), length))
    return Band(*(part.ravel()[: len(u)] for part in band))


@functools.partial(jax.jit, static_argnums=1)
def _impulse_response(posterior: _Posterior, index: int, level: float) -> Band:
    return Band.around(*posterior.taps(index), level)


@functools.partial(jax.jit, static_argnums=1)
@precise
def _frequency_response(
    posterior: _Posterior, index: int, cycles: Array, level: float
) -> tuple[Band, Band]:
    taps, draws = posterior.taps(index)
    waves = jnp.exp(-2j * jnp.pi * jnp.outer(jnp.arange(len(taps)), cycles))
    value, draws = taps @ waves, draws @ waves
    # Unwrap without the main delay, which can turn the phase by more than π between two points.
    delay = 2 * jnp.pi * cycles * jnp.argmax(jnp.abs(taps))
    phase = jnp.unwrap(jnp.angle(value * jnp.exp(1j * delay))) - delay
    phases = phase + jnp.angle(draws * value.conj())
    return Band.around(jnp.abs(value), jnp.abs(draws), level), Band.around(phase, phases, level)


@functools.partial(jax.jit, static_argnums=1)
@precise
def _nonlinearity(posterior: _Posterior, index: int, w: Array, level: float) -> Band:
    link = posterior.model.noise.mean if posterior.model.tails == (index,) else lambda f: f
    return posterior.band(lambda model: model.blocks[index].apply(w), level, link)
