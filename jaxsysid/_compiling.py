"""Compiling the library's programs. A first fit spends most of its time here."""

import contextlib
import contextvars
import functools
import gc
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Generic, ParamSpec, TypeVar

import jax

from jaxsysid._control import cores, on_cpu
from jaxsysid._tools import precise, under_trace

P = ParamSpec("P")
T = TypeVar("T")

RARELY = 200_000  # objects between collections: tracing makes so many that those add up
_HURRIED = contextvars.ContextVar("hurried", default=False)


class _Compiled(Generic[P, T]):
    def __init__(
        self, function: Callable[P, T], own: dict[str, Any], static: dict[str, Any]
    ) -> None:
        functools.update_wrapper(self, function)
        jit = functools.partial(jax.jit, precise(function), **static)
        self._inner = jit()  # only the outermost program may have options
        self._outer = functools.cache(lambda hurried: jit(compiler_options=options(hurried) | own))

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> T:
        return (self._inner if under_trace() else self._outer(_HURRIED.get()))(*args, **kwargs)

    def shapes(self, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._outer(_HURRIED.get()).eval_shape(*args, **kwargs)

    def prepare(self, *args: P.args, **kwargs: P.kwargs) -> None:
        """Compile it for arguments of these shapes."""
        self._outer(_HURRIED.get()).lower(*args, **kwargs).compile()


def compiled(
    own: dict[str, Any] | None = None, **static: Any
) -> Callable[[Callable[P, T]], _Compiled[P, T]]:
    """`jax.jit` at full matmul precision, with the compiler's options set for our programs."""
    return lambda function: _Compiled(function, own or {}, static)


@contextlib.contextmanager
def hurried(wanted: bool = True) -> Iterator[None]:
    """For small programs that run once: they compile in half the time, and run at a third.

    Those that JAX keeps on disk will run again, so they are not hurried.
    """
    token = _HURRIED.set(wanted and not jax.config.jax_compilation_cache_dir)  # type: ignore[attr-defined]
    thresholds = gc.get_threshold()
    if wanted and 0 < thresholds[0] < RARELY:
        gc.set_threshold(RARELY)
    try:
        yield
    finally:
        _HURRIED.reset(token)
        if wanted and 0 < thresholds[0] < RARELY:
            gc.set_threshold(*thresholds)


@contextlib.contextmanager
def meanwhile(plan: Callable[[], Callable[[], object]]) -> Iterator[None]:
    """When hurried, let a spare core do the job that `plan` returns. Its failure is ignored."""
    if not _HURRIED.get() or cores() < 2:
        yield
        return
    with ThreadPoolExecutor(1) as pool:
        job = jax.enable_x64(jax.config.jax_enable_x64)(plan())  # type: ignore[attr-defined]
        pool.submit(contextvars.copy_context().run, job)
        yield


def options(hurried: bool = False) -> dict[str, Any]:
    """For a CPU, less any that the user has set in `XLA_FLAGS`."""
    found: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}  # where the processor has that
    if hurried:
        found["xla_backend_optimization_level"] = 0
    if jax.__version_info__ < (0, 11):  # these double the compile time there, and gain nothing
        found["xla_cpu_use_fusion_emitters"] = False
    given = os.environ.get("XLA_FLAGS", "")
    return {name: value for name, value in found.items() if on_cpu() and name not in given}
