"""Compiling the library's programs. A first fit spends most of its time here."""

import contextlib
import contextvars
import functools
import gc
import operator
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Generic, ParamSpec, TypeVar

import jax

from jaxsysid._control import carrying, cores, on_cpu
from jaxsysid._tools import precise, under_trace

P = ParamSpec("P")
T = TypeVar("T")

RARELY = 200_000  # objects between collections: tracing makes so many that those add up
MAPS = Path("/proc/self/maps")
MOST_MAPS = 55_000  # Linux ends a process at 65,530, and a compiled fit takes one or two thousand

EMITTERS = "xla_cpu_use_fusion_emitters"
_HURRIED = contextvars.ContextVar("hurried", default=False)
_JITTED: list[Any] = []
TRACERS: list[Callable[..., Any]] = [operator.call]  # the last calls each outermost program


class _Compiled(Generic[P, T]):
    traces = 0  # of all outermost programs

    def __init__(
        self, function: Callable[P, T], own: dict[str, Any], static: dict[str, Any]
    ) -> None:
        @functools.wraps(function)
        def outermost(*args: P.args, **kwargs: P.kwargs) -> T:
            _Compiled.traces += 1
            _make_room()
            return TRACERS[-1](precise(function), *args, **kwargs)

        def jit(function: Callable[P, T], **options: Any) -> Any:
            _JITTED.append(made := jax.jit(function, **options, **static))
            return made

        functools.update_wrapper(self, function)
        self._inner = jit(precise(function))  # only the outermost program may have options
        self._outer = functools.cache(
            lambda hurried: jit(outermost, compiler_options=options(hurried, own))
        )

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> T:
        return (self._inner if under_trace() else self._outer(_HURRIED.get()))(*args, **kwargs)

    def shapes(self, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._outer(_HURRIED.get()).eval_shape(*args, **kwargs)

    def prepare(self, *args: P.args, **kwargs: P.kwargs) -> None:
        """Compile it for arguments of these shapes."""
        self._outer(_HURRIED.get()).lower(*args, **kwargs).compile()


def _make_room() -> None:
    """Before one more program, drop the others if the process is running out of memory maps."""
    if MAPS.exists() and MAPS.read_bytes().count(b"\n") > MOST_MAPS:
        for jitted in _JITTED:
            jitted.clear_cache()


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
    if eager := wanted and 0 < thresholds[0] < RARELY:
        gc.set_threshold(RARELY)
    try:
        yield
    finally:
        _HURRIED.reset(token)
        if eager:
            gc.set_threshold(*thresholds)


@contextlib.contextmanager
def meanwhile(plan: Callable[[], Callable[[], object]]) -> Iterator[None]:
    """If `plan` meets a new program, let a spare core do the job it returns, which may fail."""
    before, job = _Compiled.traces, plan()
    if _Compiled.traces == before or cores() < 2:
        yield
        return
    with ThreadPoolExecutor(1) as pool:
        pool.submit(carrying(job))
        yield


def options(hurried: bool, own: dict[str, Any]) -> dict[str, Any]:
    """For a CPU, less any that the user has set in `XLA_FLAGS`."""
    found: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}  # where the processor has that
    if hurried:
        found["xla_backend_optimization_level"] = 0
    found |= {EMITTERS: False} | own  # they double the compile time, so few programs ask
    if jax.__version_info__ >= (0, 11):  # the old ones are gone
        del found[EMITTERS]
    given = os.environ.get("XLA_FLAGS", "")
    return {name: value for name, value in found.items() if on_cpu() and name not in given}
