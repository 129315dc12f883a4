"""Learn dynamical systems from measured data, with honest uncertainty, in JAX."""

from jaxsysid import systems
from jaxsysid.band import Band
from jaxsysid.batch import Estimates, fit_many
from jaxsysid.data import Data
from jaxsysid.estimate import Estimate
from jaxsysid.fit import fit
from jaxsysid.io.read import read
from jaxsysid.methods.map import MAP
from jaxsysid.methods.saem import MCEM, SAEM
from jaxsysid.models import kernels, noise
from jaxsysid.models.cascade import Cascade, Wiener
from jaxsysid.models.fir import FIR
from jaxsysid.models.static import Basis, Legendre, PiecewiseLinear, Spline
from jaxsysid.scores import fit_score
from jaxsysid.status import FitError, Status

__all__ = [
    "FIR",
    "MAP",
    "MCEM",
    "SAEM",
    "Band",
    "Basis",
    "Cascade",
    "Data",
    "Estimate",
    "Estimates",
    "FitError",
    "Legendre",
    "PiecewiseLinear",
    "Spline",
    "Status",
    "Wiener",
    "fit",
    "fit_many",
    "fit_score",
    "kernels",
    "noise",
    "read",
    "systems",
]
