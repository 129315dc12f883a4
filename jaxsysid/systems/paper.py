"""The random Wiener systems of Risuleo, Lindsten and Hjalmarsson (section V), and their scores."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy
from numpy.polynomial import legendre

from jaxsysid.data import Data
from jaxsysid.models.cascade import Cascade
from jaxsysid.models.fir import FIR
from jaxsysid.models.static import Legendre
from jaxsysid.models.structures import Wiener
from jaxsysid.scores import fit_score

TAPS = 50


@dataclasses.dataclass(frozen=True)
class RandomSystem:
    """A rational filter of unit norm, then Legendre polynomials of degree 1 and up."""

    numerator: np.ndarray
    denominator: np.ndarray
    theta: np.ndarray
    data: Data

    @property
    def model(self) -> Cascade:
        """The model that the paper fits to this system."""
        return Wiener(FIR(TAPS, delay=1), Legendre(len(self.theta), constant=False))

    @property
    def taps(self) -> np.ndarray:
        """The impulse response from lag 0, which is zero, to lag 50."""
        return scipy.signal.lfilter(self.numerator, self.denominator, np.eye(1, TAPS + 1)[0])

    def scores(self, taps: Any, nonlinearity: Callable[[np.ndarray], Any]) -> tuple[float, float]:
        """FIT_g and FIT_f of a response from lag 0 and its nonlinearity, at any scale and sign."""
        taps, x = np.asarray(taps), np.linspace(-1, 1, 100)
        gain = np.copysign(np.linalg.norm(taps), taps @ self.taps)
        return (
            float(fit_score(self.taps[1:], taps[1:] / gain)),
            float(fit_score(legendre.legval(x, [0, *self.theta]), nonlinearity(gain * x))),
        )

    def best_fit_f(self) -> float:
        """FIT_f of least squares with the inner signal known: about the best that is possible."""
        w = scipy.signal.lfilter(self.numerator, self.denominator, self.data.u)
        theta = legendre.legfit(w, self.data.y, range(1, len(self.theta) + 1))
        return self.scores(self.taps, lambda x: legendre.legval(x, theta))[1]


def random_systems(count: int = 150, seed: int = 0, samples: int = 500) -> list[RandomSystem]:
    """Systems with one record each. As in the paper, uninformative records are discarded."""
    rng = np.random.default_rng(seed)
    systems: list[RandomSystem] = []
    while len(systems) < count:
        order, degree = rng.integers(3, 11, 2)
        numerator = np.append(0, _polynomial(rng, order - 1, 0.0, 0.9))
        denominator = _polynomial(rng, order, 0.4, 0.8)
        numerator /= np.linalg.norm(scipy.signal.lfilter(numerator, denominator, np.eye(1, 500)))
        theta, u = rng.uniform(-1, 1, degree), rng.uniform(-1, 1, samples)
        y = legendre.legval(scipy.signal.lfilter(numerator, denominator, u), [0, *theta])
        y += rng.normal(0, np.sqrt(0.1 * y.var()), samples)
        system = RandomSystem(numerator, denominator, theta, Data(u, y, past=0.0))
        if system.best_fit_f() >= 0:
            systems.append(system)
    return systems


def _polynomial(rng: np.random.Generator, order: int, low: float, high: float) -> np.ndarray:
    """Roots in conjugate pairs, with one left real when the order is odd."""
    pairs = rng.uniform(low, high, order // 2) * np.exp(1j * rng.uniform(0, np.pi / 3, order // 2))
    return np.poly([*pairs, *pairs.conj(), *rng.uniform(low, high, order % 2)]).real
