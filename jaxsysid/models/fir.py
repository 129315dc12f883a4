"""Linear blocks, and the chief one: a finite impulse response with a Gaussian-process prior."""

import abc
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.fft
from jaxtyping import Array, Float

from jaxsysid._tools import Scalar, replace
from jaxsysid.data import as_signal
from jaxsysid.models import lags
from jaxsysid.models.block import Block, Mask, Misfit, Signal, State, Units, checked_size
from jaxsysid.models.kernels import Adaptive, Kernel

MOST_TAPS = 4096
FRAME = 32_768  # samples
DIRECT = 16  # taps: past this, a convolution is faster by FFT


class Filter(Block):
    """A convolution, after a `delay`."""

    delay: int = eqx.field(static=True)

    DYNAMIC: ClassVar = True

    @abc.abstractmethod
    def response(self, coefficients: Float[Array, " size"]) -> Float[Array, " lags"]:
        """Between standardised signals, from lag `delay` to lag `memory`."""

    @property
    def taps(self) -> Float[Array, " memory+1"]:
        """The impulse response in the user's units, from lag 0."""
        gain = self.output_units.spread / self.input_units.spread
        return jnp.pad(gain * self.response(self.coefficients), (self.delay, 0))

    def polynomials(self) -> tuple[Float[Array, " _"], Float[Array, " _"]]:
        """`b` and `a` in the user's units, as `scipy.signal.lfilter` takes them."""
        return self.taps, jnp.ones(1)

    def evaluate(
        self, coefficients: Float[Array, " size"], x: Float[Array, " memory+time"]
    ) -> Signal:
        return self._convolved(self.response(coefficients), x)

    def advance(self, state: State, u: Scalar) -> tuple[State, Scalar]:
        window = jnp.append(state, u)
        standard = self.input_units.standardise(window[: len(window) - self.delay])
        return window[1:], self.output_units.restore(
            self.response(self.coefficients)[::-1] @ standard
        )

    def placed(self, u: Signal, mask: Mask, centred: bool) -> Self:
        # An input counts if any output that it drives is observed.
        seen = jnp.cumsum(jnp.pad(mask, (1, self.memory)))
        units = Units.of(u, seen[self.memory + 1 :] > seen[: len(u)], centred)
        spread = jnp.ones(()) if centred else units.spread
        return replace(self, input_units=units, output_units=Units(jnp.zeros(()), spread))

    def reach(self, marked: Float[Array, " memory+time"]) -> Signal:
        energy = self.response(self.coefficients) ** 2
        shares = self._convolved(jnp.nan_to_num(energy / energy.sum()), marked)
        return jnp.where(shares > 1e-6, shares, 0)  # the rest is the FFT's rounding

    def _convolved(self, taps: Float[Array, " lags"], x: Float[Array, " memory+time"]) -> Signal:
        x = x[: len(x) - self.delay]
        if len(taps) <= DIRECT:
            return jnp.convolve(x, taps, mode="valid")
        samples, overlap = len(x) - len(taps) + 1, len(taps) - 1
        length = scipy.fft.next_fast_len(min(len(x), max(FRAME, 8 * len(taps))), real=True)
        if len(x) > length:  # in overlapping frames, which stay in the cache
            step = length - overlap
            x = jnp.pad(x, (0, -samples % step + step - overlap)).reshape(-1, step)
            x = jnp.hstack([x[:-1], x[1:, :overlap]])
        whole = jnp.fft.irfft(jnp.fft.rfft(x, length) * jnp.fft.rfft(taps, length), length)
        return whole[..., overlap:].ravel()[:samples]


class FIR(Filter):
    """`n` taps at lags `delay` to `delay + n − 1`. With `n` open, `fit` chooses it."""

    LADDER: ClassVar = (8, 16, 32, 64, 128, 256, 512, 1024, 2048)

    def __init__(self, n: int | None = None, delay: int = 0, kernel: Kernel | None = None) -> None:
        size = 0 if n is None else checked_size(n, "The number of taps", 1, MOST_TAPS)
        if not isinstance(kernel, Kernel | None):
            raise TypeError(f"kernel must be an instance such as kernels.TC(), not {kernel!r}.")
        Block.__init__(self, size, kernel or Adaptive())
        self.delay = checked_size(delay, "delay", 0, 100_000)

    @classmethod
    def from_taps(cls, taps: Any, delay: int = 0) -> "FIR":
        """A known filter, to simulate or to start a fit from."""
        taps = as_signal(taps, "taps")
        return cls(len(taps), delay).with_coefficients(taps)

    def response(self, coefficients: Float[Array, " size"]) -> Float[Array, " size"]:
        return coefficients

    @property
    def memory(self) -> int:
        return max(self.delay + self.size - 1, 0)

    def design(self, x: Float[Array, " memory+time"]) -> Float[Array, "size time"]:
        standard, length = self.input_units.standardise(x), len(x) - self.memory
        window = lambda start: jax.lax.dynamic_slice_in_dim(standard, start, length)  # noqa: E731
        return jax.vmap(window)(jnp.arange(self.size)[::-1])

    def resized(self, size: int) -> Self:
        if not self.size:
            return super().resized(size)
        return self.with_coefficients(np.pad(self.coefficients, (0, size - self.size)))

    def first_size(self, samples: int) -> int:
        return max([self.LADDER[0]] + [n for n in self.LADDER if n <= min(64, samples / 3)])

    def next_size(self, misfit: Misfit) -> int:
        return lags.length_needed(np.asarray(self.coefficients), self.delay, misfit)

    def __str__(self) -> str:
        delay = f", delay={self.delay}" if self.delay else ""
        return f"FIR({self.size or 'open'}{delay})"
