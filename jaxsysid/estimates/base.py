"""What every estimate has, whatever its model and method."""

import abc
import functools
import os
import warnings
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxsysid._compiling import compiled
from jaxsysid._tools import Scalar, epsilon, import_late, is_traced, replace
from jaxsysid.band import Band, checked_level
from jaxsysid.data import (
    SAME_STEP,
    Data,
    Experiments,
    require_finite,
    require_labels_agree,
    require_order,
)
from jaxsysid.estimates import extents
from jaxsysid.estimates.extents import ExtrapolationWarning
from jaxsysid.status import FitError, Status

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from jaxsysid.summary.layout import Summary
    from jaxsysid.validation import Validation


class Run(NamedTuple):
    band: Band
    beyond: list[str]  # statements on where it leaves the range of the fitted data


class Mixing(NamedTuple):
    """Of some chains, each for their worst unknown."""

    effective: Scalar  # how many independent draws they are worth
    rhat: Scalar  # between their halves: near 1 if all agree


class Estimate(eqx.Module):
    """A fitted model with its uncertainty. It is a pytree."""

    model: Any
    status: Int[Array, ""]
    weights: tuple[Float[Array, "time *outputs"], ...]  # how far each sample counted, from 0 to 1
    freedom: Scalar  # the effective number of unknowns, which priors keep below their count
    iterations: Int[Array, ""]
    data: Experiments
    method: str = eqx.field(static=True)

    def with_data(self, experiments: Experiments) -> Self:
        """With the data as the user gave them. The fit may have run on a padded copy."""
        weights = self.weights if is_traced(self.weights) else jax.device_get(self.weights)
        pairs = zip(weights, experiments, strict=True)
        return replace(self, data=experiments, weights=tuple(w[: len(e.y)] for w, e in pairs))

    @property
    def ok(self) -> Bool[Array, ""]:
        return self.status == Status.OK

    @property
    @abc.abstractmethod
    def warning(self) -> str | None:
        """A doubt about a fit that succeeded, which `fit` passes on to the user."""

    @property
    def walks(self) -> Float[Array, "chains draws size"]:
        raise ValueError("Each output has its own chains: ask estimate.outputs[k].")

    @property
    def effective_sample_size(self) -> Scalar:
        """How many independent draws the chains are worth, for their worst unknown."""
        return mixing(self.walks).effective

    @property
    def rhat(self) -> Scalar:
        """Split R-hat, for the worst unknown. It is near 1 if the chains agree."""
        return mixing(self.walks).rhat

    @property
    def trusted_data(self) -> Experiments:
        """The fitted data, with their gross errors marked as missing."""
        where = jnp.where if is_traced((self.data, self.weights)) else np.where
        pairs = zip(self.data, self.weights, strict=True)
        return tuple(e.with_outputs(where(w > 0, e.y, np.nan)) for e, w in pairs)

    def simulate(
        self, u: Any, past: Any = None, level: float = 0.95, noise: bool = False, **start: Any
    ) -> Band:
        """The free-run output for `u`, or with `noise`, the band for new measurements of it.

        `past` is a number, an array of earlier inputs, or None: steady at `u[0]`. A grey-box model
        takes `x0`: the state at `u[0]`, or a `Data` of the record's first samples to estimate it
        from. With no input, `u` is the number of samples.
        """
        self.raise_if_failed()
        if hasattr(u, "columns"):
            require_order(self.data[0].labels[0], list(map(str, u.columns)))
        band, beyond = self.run(u, past, checked_level(level), noise, **start)
        for statement in beyond[:1]:
            # Equinox's bound method is a frame of its own.
            warnings.warn(statement[0].upper() + statement[1:], ExtrapolationWarning, 3)
        return band

    @abc.abstractmethod
    def run(self, u: Any, past: Any, level: float, noise: bool) -> Run:
        """`simulate`, with its warnings as a result."""

    @abc.abstractmethod
    def run_beside(self, data: Data, level: float, place: int = 0) -> tuple[Run, int]:
        """For the measurements of any record, and how many samples it takes to find the state.

        Of several fitted records that it could be held out of, it continues the one at `place`.
        """

    def require_alike(self, data: Data) -> None:
        """Raise unless `data` could come from the fitted system."""
        if not isinstance(data, Data):
            raise TypeError(f"data must be one Data(u, y), not a {type(data).__name__}.")
        first = self.data[0]
        self._require_channels("u", data.u)
        self._require_channels("y", data.y)
        require_labels_agree(first, data)
        require_finite(u=data.u, past=data.past, x0=data.x0)
        # An unstated dt is 1, and is taken to be the fitted one.
        steps = data.dt, first.dt
        stated = not is_traced(steps) and (data.dt != 1 or "time" in dict(data.units))
        if stated and not np.isclose(*steps, SAME_STEP, 0):
            raise ValueError(f"dt is {data.dt:g}, but the model was fitted with {first.dt:g}.")

    def _require_channels(self, name: str, signal: Array) -> None:
        if signal.shape[1:] != (fitted := getattr(self.data[0], name)).shape[1:]:
            hint = "" if fitted.size else " With no input, give the number of samples."
            raise ValueError(
                f"{name} has the shape {signal.shape}, but the fitted one had {fitted.shape}.{hint}"
            )

    def prefixed(self) -> list[tuple[str, Any]]:
        """The estimate of each output that has its own, with a prefix for its names."""
        return [("", self)]

    def _beyond_inputs(self, u: Any) -> list[str]:
        covered = extents.of(np.concatenate([e.u for e in self.data]))
        return extents.beyond(self.data[0].labels[0], extents.of(u), covered)

    def free_runs(self, level: float = 0.95) -> list[Band]:
        """Each fitted experiment, simulated from its input alone."""
        return [self.run(e.u, e.past, level, False).band for e in self.data]

    @property
    def filtered(self) -> bool:
        """Whether the fit judged one-step predictions, and not free runs."""
        return False

    def predictions(self) -> list[Band]:
        """What the fit compared each experiment with, in a band for measurements."""
        runs = self._judged_runs()
        ends = self._error_ends(runs, 0.95)
        return [_widened(run, *ends) for run in runs]

    def measured(self, band: Band, level: float = 0.95) -> Band:
        """A band widened for new measurements, by the errors of the free runs."""
        return _widened(band, *self._error_ends(self.free_runs(), level))

    def _judged_runs(self) -> list[Band]:
        return self.free_runs()

    def _error_ends(self, runs: list[Band], level: float) -> tuple[Array, Array]:
        return _ends([e.y for e in self.data], [run.value for run in runs], level)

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

    def plot(self, *panels: str) -> "Figure":
        """A matplotlib figure: an overview, or these panels.

        They are "fit", "impulse", "step", "bode", "magnitude", "nonlinearity", "parameters",
        "residuals", "density", "correlation" and "convergence", as far as the model has them.
        """
        import matplotlib.pyplot as plt  # slow to import

        from jaxsysid.plot.figures import figure

        self.raise_if_failed()
        return figure(self, panels, plt.figure)

    def report(self, path: str | os.PathLike[str], validation: "Validation | None" = None) -> None:
        """Write one self-contained HTML page, with the summary and every plot."""
        from jaxsysid.plot import report

        self.raise_if_failed()
        report.write(path, self, validation)

    def summaries(self) -> list["Summary"]:
        from jaxsysid.summary.text import summaries  # it sits above this module

        return summaries(self)

    def __str__(self) -> str:
        return repr(self) if is_traced(self) else "\n".join(map(str, self.summaries()))

    def _repr_html_(self) -> str:
        return "".join(summary.html() for summary in self.summaries())

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))


_widened = compiled()(Band.widened)


@compiled()
def _ends(measured: list[Array], predicted: list[Array], level: float) -> tuple[Array, Array]:
    errors = jnp.concatenate(measured) - jnp.concatenate(predicted)
    lower, upper = jnp.nanquantile(errors, (1 + jnp.array([-1, 1]) * level) / 2, axis=0)
    return jnp.fmin(lower, 0), jnp.fmax(upper, 0)


@compiled()
def mixing(draws: Float[Array, "*batch chains draws size"]) -> Mixing:
    return Mixing(*_mixing(draws))


@functools.partial(jnp.vectorize, signature="(chains,draws,size)->(),()")
def _mixing(draws: Array) -> tuple[Scalar, Scalar]:
    changes, half = draws - draws[0, 0], draws.shape[1] // 2
    spread = jnp.abs(changes).max(axis=(0, 1))
    sampled = spread > 100 * epsilon() * jnp.abs(draws[0, 0])  # some are pinned or maximised
    changes /= jnp.where(sampled, spread, 1)
    diagnostics = import_late("blackjax.diagnostics")
    sizes = diagnostics.effective_sample_size(changes)
    halves = jnp.concatenate([changes[:, :half], changes[:, -half:]])
    return (
        jnp.min(sizes, where=sampled, initial=draws[..., 0].size * sampled.any()),
        jnp.max(jnp.ravel(diagnostics.potential_scale_reduction(halves)), where=sampled, initial=1),
    )
