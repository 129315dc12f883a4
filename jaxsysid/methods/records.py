"""A grey-box model and its experiments, as a task for the solver."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PyTree

from jaxsysid._tools import choose, replace, stack, take
from jaxsysid.data import Experiments, as_rows
from jaxsysid.methods import robust
from jaxsysid.methods.robust import Channels
from jaxsysid.methods.task import Pull, Rows, Task, Vector, linearised
from jaxsysid.models import parameters
from jaxsysid.models.grey import Drive, GreyBox, State
from jaxsysid.models.kalman import Kalman
from jaxsysid.models.parameters import Parameter

NOISE_PRECISION = 0.1  # of the prior on the logarithm of each noise ratio


class Unknowns(NamedTuple):
    """All that is estimated from one experiment."""

    params: PyTree[Parameter]
    predictor: Kalman | None


class _Run(NamedTuple):
    drive: Drive
    y: Float[Array, "time outputs"]
    x0: State
    known: Bool[Array, ""]  # whether that state was given


class Records(Task):
    """The experiments are simulated side by side, and their outputs then laid end to end.

    A change is in units of each unknown's start. It lists the first experiment's unknowns, and
    then those that each further one does not share.
    """

    model: GreyBox
    start: Unknowns
    runs: _Run  # stacked, and padded to the longest
    scales: Float[Array, " local"]
    own: tuple[bool, ...] = eqx.field(static=True)  # for each parameter

    def __init__(
        self,
        model: GreyBox,
        experiments: Experiments,
        process_noise: bool = False,
        differences: bool = False,
    ) -> None:
        self.measure([as_rows(e.y) for e in experiments], differences)
        self.model = model = model.placed(max(self.lengths), experiments[0].dt)
        self.runs = _runs(model, experiments)
        drive, predictor = take(self.runs.drive, 0), None
        if process_noise:
            predictor = Kalman.of(model, drive, robust.spread(self.y, self.observed)[:, 0])
        self.start, own = Unknowns(model.params, predictor), model.starts_only(drive)
        self.own = (*own, *[False] * len(parameters.listed(predictor)))
        units, sizes = parameters.units(self.start), parameters.sizes(self.start)
        self.scales, self.sized = robust.positive(units), self._gathered(units > 0).astype(float)
        limited = [parameter.limited for parameter in parameters.listed(self.start)]
        self.limited = self._gathered(np.repeat(limited, sizes))
        noise = self._gathered(np.repeat(np.arange(len(sizes)) >= len(own), sizes))
        priors = np.repeat(
            [parameter.has_prior for parameter in parameters.listed(self.start)], sizes
        )
        precision = self._gathered(priors) + NOISE_PRECISION * noise.astype(float)
        self.pull = Pull(self._gathered(parameters.offsets(self.start)), precision)

    def with_data(self, experiments: Experiments) -> "Records":
        """The same unknowns, for a new batch of measurements."""
        if any(self.own) and len(experiments) != len(self.lengths):
            raise ValueError(
                "Each batch must have as many experiments as there are initial states."
            )
        fresh = Records(self.model, experiments, False, self.differences)
        fields = {
            name: getattr(fresh, name) for name in ("y", "observed", "lengths", "model", "runs")
        }
        return replace(self, **fields)

    @property
    def units(self) -> Vector:
        """From a change to the parameters' own, unscaled ones."""
        return self._gathered(self.scales)

    @property
    def slots(self) -> np.ndarray:
        """For each experiment, where its unknowns lie in a change."""
        own = np.repeat(self.own, parameters.sizes(self.start))
        place = np.where(own, np.cumsum(own) - 1, np.arange(len(own)))
        later = np.arange(len(self.lengths) - 1)[:, None] * own.sum() + len(own)
        return np.vstack([np.arange(len(own)), place + own * later])

    def estimates(self, change: Vector) -> Unknowns:
        """Stacked, with a row for each experiment."""
        return jax.vmap(self._moved)(change[self.slots])

    def moved(self, change: Vector) -> GreyBox:
        """With the first experiment's initial state."""
        return replace(self.model, params=self._moved(change[self.slots[0]]).params)

    def predict(self, change: Vector) -> Channels:
        return self._joined(jax.vmap(self._run)(change[self.slots], self.runs))

    def linearise(self, change: Vector) -> tuple[Channels, Rows]:
        def one(local: Vector, run: _Run) -> tuple[Array, Array]:
            return linearised(lambda local: self._run(local, run), local, self.differences)

        slots = self.slots
        predicted, rows = jax.vmap(one)(change[slots], self.runs)
        if len(slots) > 1 and any(self.own):
            shape = (len(slots), len(change), *rows.shape[2:])
            rows = jnp.zeros(shape).at[np.arange(len(slots))[:, None], slots].set(rows)
        return self._joined(predicted), self._joined(rows)

    def _moved(self, local: Float[Array, " local"]) -> Unknowns:
        return parameters.moved(self.start, self.scales * local)

    def _run(self, local: Float[Array, " local"], run: _Run) -> Channels:
        params, predictor = self._moved(local)
        model = replace(self.model, params=params)
        x0 = None if run.x0 is None else choose(run.known, run.x0, model.initial())
        if predictor is None:
            return model.run(run.drive, x0)[1].T
        return predictor.run(model, run.drive, x0, run.y).outputs.T

    def _joined(self, stacked: Float[Array, "experiments *rows longest"]) -> Array:
        return jnp.concatenate([stacked[i, ..., :n] for i, n in enumerate(self.lengths)], axis=-1)

    def _gathered(self, local: Array | np.ndarray) -> Array:
        """A property of one experiment's unknowns, for all those of a change."""
        slots = self.slots
        return jnp.asarray(local)[np.unique(slots, return_index=True)[1] % slots.shape[1]]


def _runs(model: GreyBox, experiments: Experiments) -> _Run:
    longest, given = max(len(e.y) for e in experiments), any(e.x0 is not None for e in experiments)

    def padded(leaf: Array) -> Array:
        return jnp.pad(leaf, [(0, longest - len(leaf))] + [(0, 0)] * (leaf.ndim - 1), mode="edge")

    runs = []
    for e in experiments:
        drive, y = jax.tree.map(padded, (model.drive(e.u, e.past), as_rows(e.y).T))
        runs.append(
            _Run(drive, y, model.initial(e.x0) if given else None, jnp.array(e.x0 is not None))
        )
    _check_outputs(model, runs[0].drive, experiments[0].y.shape)
    return stack(runs)


def _check_outputs(model: GreyBox, drive: Drive, shape: tuple[int, ...]) -> None:
    _, outputs = jax.eval_shape(lambda: model.stepper()(model.initial(), take(drive, 0)))
    if outputs.size != np.prod(shape[1:], dtype=int):
        raise ValueError(
            f"output gives {outputs.size} values for each sample, but y has the shape {shape}. "
            "Time must be its first axis."
        )
