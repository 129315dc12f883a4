"""Compiling the library's programs. A first fit spends most of its time here."""

import contextlib
import contextvars
import functools
import os
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, TypeVar

import jax

from jaxsysid._control import on_cpu
from jaxsysid._tools import precise, under_trace

P = ParamSpec("P")
T = TypeVar("T")

_HURRIED = contextvars.ContextVar("hurried", default=False)


def compiled(**static: Any) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """`jax.jit` at full matmul precision, with the compiler's options set for our programs."""

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        exact = precise(function)

        @functools.cache
        def program(hurried: bool | None) -> Callable[P, T]:
            chosen = None if hurried is None else options(hurried)
            return jax.jit(exact, compiler_options=chosen, **static)

        @functools.wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> T:
            # Only the outermost program may have options.
            return program(None if under_trace() else _HURRIED.get())(*args, **kwargs)

        return call

    return decorate


@contextlib.contextmanager
def hurried(wanted: bool = True) -> Iterator[None]:
    """For small programs that run once: they compile in half the time, and run at a third."""
    token = _HURRIED.set(wanted or _HURRIED.get())
    try:
        yield
    finally:
        _HURRIED.reset(token)


def options(hurried: bool = False) -> dict[str, Any]:
    """For a CPU, less any that the user has set in `XLA_FLAGS`."""
    found: dict[str, Any] = {"xla_backend_optimization_level": 0} if hurried else {}
    if jax.__version_info__ < (0, 11):  # these double the compile time there, and gain nothing
        found["xla_cpu_use_fusion_emitters"] = False
    given = os.environ.get("XLA_FLAGS", "")
    return {name: value for name, value in found.items() if on_cpu() and name not in given}
