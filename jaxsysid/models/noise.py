"""Models of the measurement noise. Each says how likely outputs are, given a model's signal."""

import abc
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import betainc, gammaln, ndtri
from jaxtyping import Array, ArrayLike

from jaxsysid._tools import Scalar, replace
from jaxsysid.band import Band
from jaxsysid.data import as_floats, as_number
from jaxsysid.models import weighting
from jaxsysid.models.block import Mask, Signal, checked_size
from jaxsysid.models.counts import Bernoulli, Poisson
from jaxsysid.models.likelihood import Noise, Rescale
from jaxsysid.models.weighting import Predictors, Weighting

__all__ = ["AR", "Bernoulli", "Gaussian", "Noise", "Poisson", "StudentT"]


class _Additive(Noise):
    """Added to the signal, and autoregressive over `order` lags."""

    predictors: Predictors

    def __init__(self, std: ArrayLike = 1.0, order: int = 0) -> None:
        self.std = as_number(std, "std")
        self.predictors = as_floats(_white(checked_size(order, "order", 0, 32)), "predictors")

    @property
    def order(self) -> int:
        return self.predictors.shape[-1] - 1

    @property
    def correlation(self) -> Scalar:
        """Of successive samples."""
        return -self.predictors[1, 1] / self.predictors[1, 0] if self.order else jnp.zeros(())

    @abc.abstractmethod
    def quantile(self, probability: ArrayLike) -> Scalar: ...

    def measured(self, band: Band, level: float) -> Band:
        margin = self.quantile((1 + level) / 2)
        return band.widened(-margin, margin)

    def afresh(self, std: Scalar) -> Self:
        return replace(self, std=std, predictors=jnp.asarray(_white(self.order)))

    def with_std(self, std: Scalar) -> Self:
        return replace(self, std=std)

    def shaped(self, errors: Signal, each: Signal) -> Self:
        if not self.order:
            return self
        usable = self._usable(errors, each)
        return replace(self, predictors=weighting.predictors(each * errors, usable, self.order))

    def weighting(self, errors: Signal, each: Signal) -> Weighting:
        return Weighting.of(each, self.predictors, self._usable(errors, each))

    def _usable(self, errors: Signal, each: Signal) -> Mask:
        """The errors from which later ones may be predicted."""
        return each > 0


class Gaussian(_Additive):
    """The default. Its standard deviation is learned."""

    QUADRATIC: ClassVar = True

    def __init__(self, std: ArrayLike = 1.0, order: int = 0) -> None:
        _Additive.__init__(self, std, order)

    def energy(self, y: Signal, f: Signal, weigh: Weighting) -> Signal:
        return ((weigh(y - f) * (1 / self.std)) ** 2 - 1) / 2

    def log_constant(self, y: Signal, unit: Scalar) -> Array:
        return -jnp.log(2 * np.pi * np.e * (self.std / unit) ** 2) / 2

    def linearised(self, y: Signal, f: Signal, weigh: Weighting) -> tuple[Signal, Rescale]:
        weigh = weigh._replace(each=weigh.each / self.std)
        return weigh(y - f), weigh.__call__

    def quantile(self, probability: ArrayLike) -> Scalar:
        return self.std * ndtri(jnp.asarray(probability))

    def __str__(self) -> str:
        return f"standard deviation {self.std:.3g}" + _colour(self)


def AR(order: int = 4) -> Gaussian:
    """Gaussian noise that follows a learned autoregression."""
    return Gaussian(order=order)


class StudentT(_Additive):
    """For heavy tails and outliers. `std` is its scale, and its degrees of freedom are learned."""

    dof: Scalar

    DOFS: ClassVar = np.geomspace(1, 64, 13)
    GROSS: ClassVar = 4.5  # scales

    def __init__(self, std: ArrayLike = 1.0, order: int = 0) -> None:
        super().__init__(std, order)
        self.dof = as_floats(4, "dof")

    def energy(self, y: Signal, f: Signal, weigh: Weighting) -> Signal:
        return (self.dof + 1) / 2 * jnp.log1p(self._squares(y - f, weigh) / self.dof) - 0.5

    def log_constant(self, y: Signal, unit: Scalar) -> Array:
        peak = gammaln((self.dof + 1) / 2) - gammaln(self.dof / 2) - jnp.log(np.pi * self.dof) / 2
        return peak - jnp.log(self.std / unit) - 0.5

    def linearised(self, y: Signal, f: Signal, weigh: Weighting) -> tuple[Signal, Rescale]:
        trust, fisher = self._reweighting(y - f, weigh), jnp.sqrt((self.dof + 1) / (self.dof + 3))
        return trust / fisher * weigh(
            y - f
        ) / self.std, lambda x: trust * fisher / self.std * weigh(x)

    def quantile(self, probability: ArrayLike) -> Scalar:
        def below(log_t: Array) -> Array:
            return 1 - betainc(self.dof / 2, 0.5, 1 / (1 + jnp.exp(2 * log_t) / self.dof)) / 2

        logs = jnp.linspace(-7, 12, 1000)
        upper = jnp.maximum(probability, 1 - jnp.asarray(probability))
        size = jnp.exp(jnp.interp(upper, below(logs), logs))
        return self.std * jnp.sign(jnp.asarray(probability) - 0.5) * size

    def typical(self, y: Signal, mask: Mask) -> Signal:
        return fenced(y, mask, 0.1)

    def afresh(self, std: Scalar) -> Self:
        return replace(super().afresh(std), dof=jnp.full((), 4, float))

    def deviations(self, errors: Signal, weigh: Weighting) -> Signal:
        return self._reweighting(errors, weigh) * weigh(errors)

    def shaped(self, errors: Signal, each: Signal) -> Self:
        noise, on = super().shaped(errors, each), each > 0
        white = Weighting(on.astype(float))
        innovations = noise.weighting(errors, each)(errors)

        def likelihood(dof: Scalar) -> Scalar:
            """At its best scale."""

            def rescaled(_: int, trial: Self) -> Self:
                trust = trial._reweighting(innovations, white) ** 2
                squares = jnp.mean(trust * trial._squares(innovations, white), where=on)
                return trial.with_std(
                    trial.std * jnp.sqrt(squares / jnp.mean(trust, where=on) + 1e-4)
                )

            trial = jax.lax.fori_loop(0, 4, rescaled, replace(noise, dof=dof))
            logs = trial.log_constant(errors, self.std) - trial.energy(
                innovations, 0 * errors, white
            )
            return jnp.sum(logs, where=on)

        shares = jax.nn.softmax(jax.vmap(likelihood)(jnp.asarray(self.DOFS)))
        return replace(noise, dof=jnp.exp(shares @ np.log(self.DOFS)))

    def trust(self, errors: Signal, weigh: Weighting) -> Signal:
        return weigh.each * jnp.minimum(1.5 * self._reweighting(errors, weigh), 1)

    def _usable(self, errors: Signal, each: Signal) -> Mask:
        return (each > 0) & (jnp.abs(each * errors) < self.GROSS * self.std)

    def _squares(self, errors: Signal, weigh: Weighting) -> Signal:
        return jnp.clip(weigh(errors) / self.std, -1e15, 1e15) ** 2

    def _reweighting(self, errors: Signal, weigh: Weighting) -> Signal:
        return jnp.sqrt((self.dof + 1) / (self.dof + self._squares(errors, weigh)))

    def __str__(self) -> str:
        return (
            f"Student's t, scale {self.std:.3g}, {self.dof:.3g} degrees of freedom{_colour(self)}"
        )


def is_default(noise: Noise) -> bool:
    return isinstance(noise, Gaussian) and not noise.order


def fenced(y: Signal, mask: Mask, share: float) -> Signal:
    """The outputs, with those far outside the bulk pulled in."""
    low, high = jnp.nanquantile(jnp.where(mask, y, jnp.nan), jnp.array([share, 1 - share]))
    return jnp.where(high > low, jnp.clip(y, 2 * low - high, 2 * high - low), y)


def _white(order: int) -> np.ndarray:
    return np.eye(1, order + 1).repeat(order + 1, axis=0)


def _colour(noise: _Additive) -> str:
    return f", correlation {noise.correlation:.2f} at lag 1" * bool(noise.predictors[:, 1:].any())
