"""Simulated systems with a known truth, for demonstrations, tests and benchmarks."""

from jaxsysid.systems.chains import STRUCTURES, Chain, chain
from jaxsysid.systems.feedback import NOISES, loop, loop_record
from jaxsysid.systems.heat import rod
from jaxsysid.systems.nerves import axons
from jaxsysid.systems.paper import RandomSystem, random_systems
from jaxsysid.systems.plants import NONLINEARITIES, Plant, plant

__all__ = [
    "NOISES",
    "NONLINEARITIES",
    "STRUCTURES",
    "Chain",
    "Plant",
    "RandomSystem",
    "axons",
    "chain",
    "loop",
    "loop_record",
    "plant",
    "random_systems",
    "rod",
]
