"""Small numerical and pytree helpers shared by every layer."""

import functools
import importlib.util
from collections.abc import Callable
from types import ModuleType
from typing import Any, ParamSpec, TypeVar

import jax
import jax.extend
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

P = ParamSpec("P")
T = TypeVar("T")
Scalar = Float[Array, ""]


def replace(module: T, **fields: Any) -> T:
    """A copy of a module with some fields changed. `eqx.tree_at` would cost a tenth of a fit."""
    copy = object.__new__(type(module))
    vars(copy).update(vars(module), **fields)
    return copy


def choose(condition: Bool[ArrayLike, ""], yes: T, no: T) -> T:
    """`jnp.where` over whole pytrees."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), yes, no)


def blank(function: Callable[..., T], *arguments: Any) -> T:
    """Zeros in the shape of a function's result, to start a loop without compiling it twice."""
    return jax.tree.map(jnp.zeros_like, jax.eval_shape(function, *arguments))


def stack(trees: list[T]) -> T:
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *trees)


def take(tree: T, index: Any) -> T:
    return jax.tree.map(lambda leaf: leaf[index], tree)


def is_traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def under_trace() -> bool:
    """Whether any transformation is running, even one that has left our arguments alone."""
    with jax.core.eval_context():
        outside = jax.extend.core.get_opaque_trace_state()
    return jax.extend.core.get_opaque_trace_state() != outside


def precise(function: Callable[P, T]) -> Callable[P, T]:
    """Use full matmul precision, where GPUs would round float32 to ten bits."""

    @functools.wraps(function)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> T:
        with jax.default_matmul_precision("highest"):
            return function(*args, **kwargs)

    return wrapped


def traced_once(method: Callable[P, T]) -> Callable[P, T]:
    """For what a fit calls at many places, each of which would otherwise trace it again."""
    return jax.jit(method)


def bound(method: Callable[..., T]) -> Any:
    """A module's method that `jit` and `scan` accept. They hash it, which Equinox's own refuse."""
    return property(lambda self: jax.tree_util.Partial(method, self), doc=method.__doc__)


def import_late(name: str) -> ModuleType:
    """Import at first use, even under a trace.

    blackjax makes arrays as it loads, and that starts JAX's backend before the user can set it up.
    """
    with jax.ensure_compile_time_eval():
        return importlib.import_module(name)


def import_extra(name: str) -> ModuleType:
    """A library that is not installed with this one."""
    if importlib.util.find_spec(name) is None:
        raise ModuleNotFoundError(f"This needs {name}: pip install {name}", name=name)
    return import_late(name)


def epsilon() -> float:
    """The rounding error of JAX's current default float."""
    return float(jnp.finfo(jnp.result_type(float)).eps)


def by_precision(single: float, double: float) -> float:
    """The first number in float32, and the second in float64."""
    return single if epsilon() > 1e-10 else double


def safe_sqrt(x: Array) -> Array:
    """With a derivative of zero at zero, where a missing sample would otherwise give NaN."""
    return jnp.where(x == 0, 0, jnp.sqrt(jnp.where(x == 0, 1, x)))


def rms(
    x: Float[Array, "*batch time"], mask: Bool[Array, "*#batch time"]
) -> Float[Array, "*batch"]:
    """Root mean square where `mask` holds, safe from overflow in any units."""
    x = jnp.where(mask, x, 0)
    unit = jnp.mean(jnp.abs(x), axis=-1, keepdims=True)
    unit = jnp.where(unit > 0, unit, 1)
    return unit[..., 0] * safe_sqrt(
        jnp.sum((x * (1 / unit)) ** 2, axis=-1) / jnp.maximum(mask.sum(-1), 1)
    )
