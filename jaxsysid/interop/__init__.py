"""Bridges to other libraries, none of which is needed until its bridge is called."""

from jaxsysid.interop.arrays import to_arrays
from jaxsysid.interop.control import control_block, control_linearisation, control_system
from jaxsysid.interop.draws import numpyro_sample, to_arviz

__all__ = [
    "control_block",
    "control_linearisation",
    "control_system",
    "numpyro_sample",
    "to_arrays",
    "to_arviz",
]
