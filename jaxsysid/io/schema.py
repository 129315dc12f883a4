"""An estimate as named arrays and a tree of JSON, and back. Every field goes by its name."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxsysid import data
from jaxsysid._tools import replace
from jaxsysid.estimates import blocks, grey, outputs
from jaxsysid.methods import learning, records
from jaxsysid.models import (
    block,
    cascade,
    counts,
    curves,
    fir,
    kalman,
    kernels,
    network,
    noise,
    ode,
    parameters,
    priors,
    rational,
    static,
    structured,
    wiring,
)
from jaxsysid.models.grey import GreyBox, StateSpace

Node = Any  # of JSON

# A file names these classes and their fields, so a change to either needs a migration.
TYPES: dict[str, type] = {
    kind.__name__.lstrip("_"): kind
    for group in (
        (blocks.BlockEstimate, grey.GreyEstimate, outputs.OutputsEstimate, outputs.Outputs),
        (data.Data, cascade.Cascade, wiring.Series, wiring.Sum, block.Units),
        (fir.FIR, rational.Rational, curves.GaussianProcess, curves.Monotone, network.Network),
        (static.Offset, static.Legendre, static.Basis, static.Spline, static.PiecewiseLinear),
        (kernels.TC, kernels.DC, kernels.StableSpline, kernels.Resonant, kernels.Adaptive),
        (priors.Ridge, priors.Smooth, rational._Lattice, curves._Matern, curves._Slopes),
        (network._Held, noise.Gaussian, noise.StudentT, counts.Poisson, counts.Bernoulli),
        (StateSpace, ode.ODE, records.Unknowns, kalman.Kalman, learning.History),
        (parameters.Free, parameters.Fixed, parameters.Positive, parameters.Bounded),
        (parameters.Normal, parameters.LogNormal),
        (structured.Diagonal, structured.Symmetric, structured.Curve, structured.Varying),
    )
    for kind in group
}
_NAMES = {kind: name for name, kind in TYPES.items()}


@dataclasses.dataclass
class _Foreign:
    """A network. Only its arrays are kept, since another library may change its other fields."""

    module: Any


class Encoder:
    """Gathers the arrays, and what a file cannot hold: the user's functions and classes."""

    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self.functions: dict[str, Any] = {}  # by their place in the model
        self.classes: dict[str, type] = {}

    def __call__(self, value: Any, path: str = "", root: int = 0, fixed: bool = False) -> Node:
        """`root` is where the model begins in `path`, and `fixed` marks a static field."""
        kind = type(value)
        root = len(path) if isinstance(value, cascade.Cascade | GreyBox) else root

        def inner(name: object, item: Any, static: bool = False) -> Node:
            return self(item, f"{path}/{name}", root, fixed or static)

        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, _Foreign):
            self.functions[path[root + 1 :]] = value.module
            arrays = {name: inner(name, leaf) for name, leaf in leaves(value.module).items()}
            return {"function": path[root + 1 :], "leaves": arrays}
        if kind is network.Network:
            value = replace(value, arrays=_Foreign(value.arrays))
        if isinstance(value, jax.Array | np.ndarray | np.generic) and value.dtype != object:
            name = path[1:] + "+" * (path[1:] in self.arrays)
            self.arrays[name] = np.asarray(value)
            return {"array": name}
        if kind in (tuple, list):
            return {kind.__name__: [inner(*pair) for pair in enumerate(value)]}
        if kind is dict and all(isinstance(name, str | int) for name in value):
            return {"dict": [[name, inner(name, item)] for name, item in value.items()]}
        if (names := fields(kind)) is not None and (kind in _NAMES or not fixed):
            found = {name: inner(name, getattr(value, name), own) for name, own in names.items()}
            if kind in _NAMES:
                return {"type": _NAMES[kind], "fields": found}
            if self.classes.setdefault(kind.__qualname__, kind) is not kind:
                raise TypeError(f"Two of your classes are named {kind.__qualname__}. Rename one.")
            return {"class": kind.__qualname__, "fields": found}
        if not (fixed or callable(value)):
            raise TypeError(
                f"A {kind.__name__} cannot be saved, at {path[1:]}. Use dicts, lists, tuples, "
                "named tuples, dataclasses or Equinox modules."
            )
        self.functions[path[root + 1 :]] = value
        return {"function": path[root + 1 :]}


def leaves(tree: Any) -> dict[str, Any]:
    return {_key(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def _key(path: tuple) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")


def fields(kind: type) -> dict[str, bool] | None:
    """Of a dataclass or a named tuple, with whether each is static."""
    if dataclasses.is_dataclass(kind):
        return {f.name: f.metadata.get("static", False) for f in dataclasses.fields(kind)}
    return dict.fromkeys(kind._fields, False) if hasattr(kind, "_fields") else None


def decoded(node: Node, arrays: dict[str, np.ndarray], lent: Callable[[Node], Any]) -> Any:
    """`lent` gives the user's function or class for a node."""

    def inner(node: Node) -> Any:
        return decoded(node, arrays, lent)

    match node:
        case {"array": name}:
            return arrays[name]
        case {"tuple": items}:
            return tuple(map(inner, items))
        case {"list": items}:
            return list(map(inner, items))
        case {"dict": pairs}:
            return {name: inner(item) for name, item in pairs}
        case {"function": _, "leaves": given}:
            return jax.tree.map_with_path(lambda path, _: inner(given[_key(path)]), lent(node))
        case {"function": _}:
            return lent(node)
        case {"fields": given}:
            kind = TYPES[node["type"]] if "type" in node else lent(node)
            if set(given) != set(fields(kind) or ()):
                raise ValueError(f"its {kind.__name__} has the fields {sorted(given)}")
            values = {name: inner(item) for name, item in given.items()}
            if issubclass(kind, tuple):
                return kind(**values)
            found = object.__new__(kind)
            for name, value in values.items():
                object.__setattr__(found, name, value)
            return found
    return node


def borrowed(node: Node) -> list[Node]:
    """The nodes that stand for the user's functions and classes."""
    if not isinstance(node, dict | list):
        return []
    if isinstance(node, list):
        return [found for item in node for found in borrowed(item)]
    if "function" in node:
        return [node]
    return [node] * ("class" in node) + borrowed(list(node.get("fields", node).values()))
