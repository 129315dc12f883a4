"""Learn dynamical systems from measured data, with honest uncertainty, in JAX."""

from jaxsysid import criteria, interop, signals, systems
from jaxsysid.band import Band
from jaxsysid.batch.many import fit_many
from jaxsysid.batch.results import Estimates
from jaxsysid.data import Data, split
from jaxsysid.estimates.base import Estimate
from jaxsysid.estimates.extents import ExtrapolationWarning
from jaxsysid.fit import fit
from jaxsysid.io.read import read
from jaxsysid.io.saving import load, save
from jaxsysid.methods.density import information_potential, renyi_entropy
from jaxsysid.methods.learning import IterativeLearning
from jaxsysid.methods.map import MAP
from jaxsysid.methods.posterior import Posterior
from jaxsysid.methods.saem import MCEM, SAEM
from jaxsysid.methods.variational import Variational
from jaxsysid.models import kernels, noise
from jaxsysid.models.cascade import Cascade
from jaxsysid.models.curves import GaussianProcess, Monotone
from jaxsysid.models.fir import FIR
from jaxsysid.models.grey import StateSpace
from jaxsysid.models.network import Network
from jaxsysid.models.ode import ODE
from jaxsysid.models.parameters import Bounded, Fixed, LogNormal, Normal, Positive
from jaxsysid.models.rational import Rational
from jaxsysid.models.static import Basis, Legendre, Offset, PiecewiseLinear, Spline
from jaxsysid.models.structured import Curve, Diagonal, Symmetric, Varying
from jaxsysid.models.structures import (
    Hammerstein,
    HammersteinWiener,
    Linear,
    Parallel,
    Wiener,
    WienerHammerstein,
)
from jaxsysid.posterior import posterior
from jaxsysid.scores import fit_score
from jaxsysid.select import Selection, select
from jaxsysid.status import FitError, Status
from jaxsysid.validation import Validation, validate

__all__ = [
    "FIR",
    "MAP",
    "MCEM",
    "ODE",
    "SAEM",
    "Band",
    "Basis",
    "Bounded",
    "Cascade",
    "Curve",
    "Data",
    "Diagonal",
    "Estimate",
    "Estimates",
    "ExtrapolationWarning",
    "FitError",
    "Fixed",
    "GaussianProcess",
    "Hammerstein",
    "HammersteinWiener",
    "IterativeLearning",
    "Legendre",
    "Linear",
    "LogNormal",
    "Monotone",
    "Network",
    "Normal",
    "Offset",
    "Parallel",
    "PiecewiseLinear",
    "Positive",
    "Posterior",
    "Rational",
    "Selection",
    "Spline",
    "StateSpace",
    "Status",
    "Symmetric",
    "Validation",
    "Variational",
    "Varying",
    "Wiener",
    "WienerHammerstein",
    "criteria",
    "fit",
    "fit_many",
    "fit_score",
    "information_potential",
    "interop",
    "kernels",
    "load",
    "noise",
    "posterior",
    "read",
    "renyi_entropy",
    "save",
    "select",
    "signals",
    "split",
    "systems",
    "validate",
]
