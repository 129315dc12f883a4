"""Random plants of each named structure."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np
import scipy

from jaxsysid.data import Data
from jaxsysid.systems.plants import NONLINEARITIES, plant

Stage = Callable[[np.ndarray], np.ndarray]

STRUCTURES = {
    "Linear": "L",
    "Wiener": "LS",
    "Hammerstein": "SL",
    "WienerHammerstein": "LSL",
    "HammersteinWiener": "SLS",
}
CURVES: dict[str, Stage] = {
    name: NONLINEARITIES[name]
    for name in ("half-wave rectifier", "saturation", "dead zone", "square")
} | {"tanh": lambda w: np.tanh(1.5 * w), "cubic": lambda w: w + 0.4 * w**2 + 0.2 * w**3}
_LEAD = 500  # samples before a record


@dataclasses.dataclass(frozen=True)
class Chain:
    """Filters and curves in series, driven by white Gaussian noise."""

    stages: tuple[Stage, ...]
    curves: tuple[str, ...]

    def __call__(self, u: np.ndarray) -> np.ndarray:
        for stage in self.stages:
            u = stage(u)
        return u

    def record(
        self, samples: int = 2000, noise: float = 0.1, seed: int = 0
    ) -> tuple[Data, np.ndarray]:
        """A record that does not start at rest, and the inputs before it."""
        rng = np.random.default_rng(seed)
        y = self(u := rng.normal(size=_LEAD + samples))[_LEAD:]
        return Data(u[_LEAD:], y + rng.normal(0, noise * y.std(), samples)), u[:_LEAD]


def chain(structure: str, seed: int = 0) -> Chain:
    """Third-order filters, and `CURVES` that each act on a standardised signal."""
    rng, found = np.random.default_rng(seed), Chain((), ())
    for kind in STRUCTURES[structure]:
        if kind == "L":
            taps = plant(radius=(0.5, 0.88), seed=int(rng.integers(2**31))).taps[1:_LEAD]
            found = Chain(
                (*found.stages, functools.partial(scipy.signal.lfilter, taps, 1)), found.curves
            )
        else:
            name, x = str(rng.choice(list(CURVES))), found(rng.normal(size=10_000))
            stage = functools.partial(_curve, name, x.mean(), x.std())
            found = Chain((*found.stages, stage), (*found.curves, name))
    return found


def _curve(name: str, level: float, spread: float, w: np.ndarray) -> np.ndarray:
    return CURVES[name]((w - level) / spread)
