"""What every estimate has, whatever its model and method."""

import abc
import functools
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxsysid._tools import Scalar, epsilon, import_late, is_traced
from jaxsysid.band import Band
from jaxsysid.data import Experiments
from jaxsysid.status import FitError, Status

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Estimate(eqx.Module):
    """A fitted model with its uncertainty. It is a pytree."""

    model: Any
    status: Int[Array, ""]
    weights: tuple[Float[Array, "time *outputs"], ...]  # how far each sample counted, from 0 to 1
    freedom: Scalar  # the effective number of unknowns, which priors keep below their count
    iterations: Int[Array, ""]
    data: Experiments
    method: str = eqx.field(static=True)

    @property
    def ok(self) -> Bool[Array, ""]:
        return self.status == Status.OK

    @property
    @abc.abstractmethod
    def warning(self) -> str | None:
        """A doubt about a fit that succeeded, which `fit` passes on to the user."""

    @abc.abstractmethod
    def simulate(self, u: Any, past: Any = None, level: float = 0.95, noise: bool = False) -> Band:
        """The free-run output for `u`, or with `noise`, the band for new measurements of it."""

    def free_runs(self, level: float = 0.95) -> list[Band]:
        """Each fitted experiment, simulated from its input alone."""
        return [self.simulate(e.u, e.past, level) for e in self.data]

    @property
    def filtered(self) -> bool:
        """Whether the fit judged one-step predictions, and not free runs."""
        return False

    def predictions(self) -> list[Band]:
        """What the fit compared each experiment with."""
        return self.free_runs()

    def measured(self, band: Band, level: float = 0.95, runs: list[Band] | None = None) -> Band:
        """A band widened for new measurements, by the errors of `runs`, or of the free runs."""
        pairs = zip(self.data, runs or self.free_runs(), strict=True)
        errors = jnp.concatenate([e.y - run.value for e, run in pairs])
        lower, upper = jnp.nanquantile(errors, (1 + jnp.array([-1, 1]) * level) / 2, axis=0)
        return band.widened(jnp.fmin(lower, 0), jnp.fmax(upper, 0))

    def raise_if_failed(self) -> None:
        """Raise `FitError` if the fit failed. Under a trace, look at `ok` instead."""
        if is_traced(self.status):
            return
        if np.ndim(self.status):
            raise ValueError(
                "This holds a batch of estimates. Use it under jax.vmap, or take member i with "
                "jax.tree.map(lambda x: x[i], estimate)."
            )
        if int(self.status) != Status.OK:
            raise FitError(Status(int(self.status)))

    def plot(self) -> "Figure":
        """A matplotlib figure of the fit against the data, and of what was estimated."""
        from jaxsysid.plot import overview  # matplotlib is slow to import

        self.raise_if_failed()
        return overview(self)

    def __str__(self) -> str:
        from jaxsysid.summary.text import describe  # it sits above this module

        return repr(self) if is_traced(self) else describe(self)


@jax.jit
@functools.partial(jnp.vectorize, signature="(chains,draws,size)->()")
def least_effective(draws: Array) -> Scalar:
    """How many independent draws some chains are worth, for their worst unknown."""
    changes = draws - draws[0, 0]
    spread = jnp.abs(changes).max(axis=(0, 1))
    sampled = spread > 100 * epsilon() * jnp.abs(draws[0, 0])  # some are pinned or maximised
    diagnostics = import_late("blackjax.diagnostics")
    sizes = diagnostics.effective_sample_size(changes / jnp.where(sampled, spread, 1))
    return jnp.min(sizes, where=sampled, initial=draws[..., 0].size * sampled.any())
