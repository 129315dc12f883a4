"""The criteria that `IterativeLearning` can minimise."""

from jaxsysid.methods.criterion import Criterion, Huber, Renyi, Squared
from jaxsysid.methods.entropy import Entropy

__all__ = ["Criterion", "Entropy", "Huber", "Renyi", "Squared"]
