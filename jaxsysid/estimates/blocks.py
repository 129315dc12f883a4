"""A fitted block model, and the bands that follow from its draws."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxsysid import padding
from jaxsysid._compiling import compiled
from jaxsysid._tools import take, under_trace
from jaxsysid.band import Band, checked_level
from jaxsysid.data import Data, as_floats, as_past, as_signal, require_finite, with_past
from jaxsysid.estimates import extents
from jaxsysid.estimates.base import Estimate, Run
from jaxsysid.models import scales
from jaxsysid.models.cascade import Cascade
from jaxsysid.models.fir import Filter
from jaxsysid.models.static import Static

SETTLED = 1e-4  # of a variance
AT_A_TIME = 4096  # samples of a simulation, so that memory does not grow as draws × samples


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
    extents: Float[
        Array, "blocks 2"
    ]  # the least and the greatest input that each block was fitted on
    widened: bool = eqx.field(static=True)  # whether its bands allow for correlated errors
    sampled: bool = eqx.field(static=True)  # whether the method ran chains
    modelled: bool = eqx.field(static=True)  # whether the method went by `model.noise`

    @property
    def warning(self) -> str | None:
        text = f"the response may be longer than this record can show, or {self.model} can hold."
        return text if self.cut_off else None

    @property
    def walks(self) -> Float[Array, "chains draws size"]:
        return self.draws

    def run(self, u: Any, past: Any, level: float, noise: bool) -> Run:
        u, past = self.model.as_input(u), as_past(past)
        require_finite(u=u, past=past)
        own, beyond = noise and self.modelled, []
        if under_trace():
            band = _simulate(self._bare, with_past(u, past, self.model.memory), level, own, len(u))[
                0
            ]
        else:
            # Padded on the host, so that inputs of any length share a few programs.
            whole = with_past(np.asarray(u), jax.device_get(past), self.model.memory, np)
            whole = padding.rows(
                [whole], self.model.memory + padding.rung(len(u), padding.SHORTEST)
            )[0]
            band, reached = jax.device_get(_simulate(self._bare, whole, level, own, len(u)))
            band = jax.device_put(take(band, slice(len(u))))
            beyond = self._beyond_inputs(u) + self._beyond_curves(reached)
        return Run(self.measured(band, level) if noise and not own else band, beyond)

    def run_beside(self, data: Data, level: float, place: int = 0) -> tuple[Run, int]:
        run = self.run(data.u, data.past, level, True)
        if data.past is not None:
            return run, 0
        felt = np.flatnonzero(np.asarray(_unsettled(self.model)) > SETTLED).max(initial=-1) + 1
        return run, min(int(felt), len(data.u) // 2)

    def predictions(self) -> list[Band]:
        if not self.modelled:
            return super().predictions()
        return [self.run(e.u, e.past, 0.95, True).band for e in self.data]

    def _beyond_curves(self, reached: Array) -> list[str]:
        blocks = self.model.blocks
        curves = [i for i, block in enumerate(blocks) if not block.DYNAMIC and block.size > 1]
        names = [f"the input of {blocks[i]}" + f", block {i}," * (len(curves) > 1) for i in curves]
        return extents.beyond(names, np.asarray(reached)[curves], np.asarray(self.extents)[curves])

    def impulse_response(self, block: int | None = None, level: float = 0.95) -> Band:
        """Index k is lag k. A filter beside a static block has unit norm."""
        return _responses(self._bare, self.find(Filter, block), checked_level(level))[0]

    def step_response(self, block: int | None = None, level: float = 0.95) -> Band:
        """The running sum of `impulse_response`. For the whole model's, simulate a step."""
        return _responses(self._bare, self.find(Filter, block), checked_level(level))[1]

    def drawn_taps(self, block: int | None = None) -> Float[Array, "chains draws lags"]:
        """The draws behind `impulse_response`."""
        return self._bare.taps(self.find(Filter, block))[1].reshape(*self.draws.shape[:2], -1)

    def frequency_response(
        self, frequency: Any = None, block: int | None = None, level: float = 0.95
    ) -> FrequencyResponse:
        """Of `impulse_response`, at frequencies in cycles per unit of time, up to `0.5 / dt`."""
        index, dt = self.find(Filter, block), self.data[0].dt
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
        band = _nonlinearity(self._bare, self.find(Static, block), w.ravel(), checked_level(level))
        return Band(*(part.reshape(w.shape) for part in band))

    @property
    def _bare(self) -> "_Posterior":
        return _Posterior(self.model, self.draws, self.linearised)

    def find(self, kind: type, block: int | None) -> int:
        """The index of the one block of this kind, unless `block` chooses among several."""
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
    chains: Float[Array, "chains draws size"]
    linearised: Bool[Array, ""]

    @property
    def draws(self) -> Float[Array, "draws size"]:
        return self.chains.reshape(-1, self.model.size)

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


@compiled()
def _simulate(
    posterior: _Posterior, u: Array, level: float, noise: bool, known: int
) -> tuple[Band, Float[Array, "blocks 2"]]:
    """For an input that begins with its past: the band, and the extents of so many samples."""
    model = posterior.model
    samples = len(u) - model.memory
    length = min(samples, AT_A_TIME)
    padded = jnp.pad(u, [(0, -samples % length)] + [(0, 0)] * (u.ndim - 1), mode="edge")

    def segment(start: Array) -> Band:
        lead = model.lead(jax.lax.dynamic_slice_in_dim(padded, start, model.memory + length))
        band = posterior.band(lambda drawn: drawn.output(lead), level, model.noise.mean)
        return jax.lax.cond(noise, lambda: model.noise.measured(band, level), lambda: band)

    band = jax.lax.map(segment, jnp.arange(0, samples, length))
    reached = scales.extents(model.block_inputs(u), jnp.arange(samples) < known)
    return Band(*(part.ravel()[:samples] for part in band)), reached


@compiled()
def _unsettled(model: Cascade) -> Float[Array, " memory+1"]:
    """The share of each opening sample's variance that comes from before the record."""
    return model.reach((jnp.arange(2 * model.memory + 1) < model.memory).astype(float))


@compiled(static_argnums=1)
def _responses(posterior: _Posterior, index: int, level: float) -> tuple[Band, Band]:
    both = (jnp.stack([x, x.cumsum(axis=-1)], axis=-2) for x in posterior.taps(index))
    band = Band.around(*both, level)  # type: ignore[call-arg, arg-type]
    return take(band, 0), take(band, 1)


@compiled(static_argnums=1)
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


@compiled(static_argnums=1)
def _nonlinearity(posterior: _Posterior, index: int, w: Array, level: float) -> Band:
    link = posterior.model.noise.mean if posterior.model.tails == (index,) else lambda f: f
    return posterior.band(lambda model: model.blocks[index].apply(w), level, link)
