"""Simulated systems with a known truth, for demonstrations, tests and benchmarks."""

from jaxsysid.systems.paper import RandomSystem, random_systems
from jaxsysid.systems.plants import NONLINEARITIES, Plant, plant

__all__ = ["NONLINEARITIES", "Plant", "RandomSystem", "plant", "random_systems"]
