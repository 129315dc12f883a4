"""Trying a fit again while its trouble has a remedy. This runs outside any trace."""

from collections.abc import Callable
from typing import Any, TypeVar

from jaxsysid._tools import is_traced
from jaxsysid.data import Experiments

T = TypeVar("T")


def mended(
    attempt: Callable[[Any, Any], T],
    remedy: Callable[[Any, Experiments, Any, T], tuple[Any, Any] | None],
    model: Any,
    experiments: Experiments,
    method: Any,
) -> T:
    """`attempt` takes a model and a method, and `remedy` gives the next pair to try, if any."""
    result = attempt(model, method)
    if is_traced(result) or not (cure := remedy(model, experiments, method, result)):
        return result
    return mended(attempt, remedy, cure[0], experiments, cure[1])
