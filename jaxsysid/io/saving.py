"""`save` and `load`: an estimate in one file. The manual describes the format."""

import json
import os
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxsysid._tools import is_traced, replace
from jaxsysid.estimates.base import Estimate
from jaxsysid.estimates.outputs import Outputs
from jaxsysid.io import files, likeness, schema
from jaxsysid.models.block import Block
from jaxsysid.models.cascade import Cascade
from jaxsysid.models.grey import GreyBox

FORMAT, VERSION = "jaxsysid estimate", 1
MOST_BYTES = 8_000_000_000
_KIND = "a saved estimate"


def save(path: str | os.PathLike[str], estimate: Estimate) -> None:
    """Write an estimate, with its draws and its data, as an NPZ file with no pickle in it."""
    if not isinstance(estimate, Estimate):
        raise TypeError(
            f"save takes a path and then one estimate, not a {type(estimate).__name__}."
        )
    if is_traced(estimate) or np.ndim(estimate.status):
        raise ValueError("save takes one estimate, outside jit and vmap. Save a batch's in turn.")
    encoder = schema.Encoder()
    manifest = {
        "format": FORMAT,
        "version": VERSION,
        "written by": f"jaxsysid {version('jaxsysid')}",
        "precision": str(np.asarray(estimate.freedom).dtype),
        "estimate": encoder(estimate),
    }
    arrays = encoder.arrays
    if (encoder.functions or encoder.classes) and int(estimate.status) == 0:
        arrays["check/states"], arrays["check/results"] = likeness.behaviour(estimate)
    _check_size(Path(path), sum(array.nbytes for array in arrays.values()))
    with files.replacing(path) as stream:
        text = np.frombuffer(json.dumps(manifest).encode(), np.uint8)
        np.savez(stream, manifest=text, **arrays)  # type: ignore[arg-type]


def load(path: str | os.PathLike[str], like: Any = None, *, rounded: bool = False) -> Any:
    """The estimate that `save` wrote. A model that holds your functions needs that model as `like`.

    A float64 estimate is refused while JAX works in float32, unless it may be `rounded`.
    """
    arrays = files.read_npz(Path(path), _KIND, _check_size)
    manifest = _manifest(path, arrays)
    dtype = jax.numpy.result_type(float)
    with files.understood(path, _KIND):
        double, needs = manifest["precision"] == "float64", schema.borrowed(manifest["estimate"])
    if double and dtype != "float64" and not rounded:
        raise ValueError(
            f"{path} was fitted in float64, and float32 would change its results. First call "
            'jax.config.update("jax_enable_x64", True), or pass rounded=True.'
        )
    lender = _lender(path, needs, like, arrays)
    with files.understood(path, _KIND):
        estimate = schema.decoded(
            manifest["estimate"],
            arrays,
            lambda node: (
                lender.classes[node["class"]]
                if "class" in node
                else lender.functions[node["function"]]
            ),
        )
        fitted = jax.tree.map(lambda x: _placed(x, dtype), replace(estimate, data=()))
        estimate = fitted.with_data(estimate.data)
    if like is not None:
        _require_alike(path, estimate, _model(like, estimate.data[0].inputs), arrays)
    return estimate


def _check_size(path: Path, size: int) -> None:
    if size > MOST_BYTES:
        raise ValueError(f"{path} would hold more than the limit of {MOST_BYTES // 10**9} GB.")


def _manifest(path: object, arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    if "manifest" not in arrays:
        raise ValueError(f"{path} is not {_KIND}. For measured data, use read.")
    with files.understood(path, _KIND):
        manifest = json.loads(arrays["manifest"].tobytes())
        ours, later = manifest["format"] == FORMAT, manifest["version"] > VERSION
    if not ours:
        raise ValueError(f"{path} is not {_KIND}.")
    if later:
        raise ValueError(
            f"{path} has format version {manifest['version']}, and this release reads up to "
            f"{VERSION}. Upgrade jaxsysid."
        )
    return manifest


def _model(like: Any, inputs: int) -> Cascade | GreyBox:
    model = like.model if isinstance(like, Estimate) else like
    model = model.models[0] if isinstance(model, Outputs) else model
    model = Cascade(model) if isinstance(model, Block) else model
    if not isinstance(model, Cascade | GreyBox):
        raise TypeError(f"like must be a model such as ODE(...), not {type(like).__name__}.")
    return model.widened(inputs) if isinstance(model, Cascade) else model


def _lender(path: object, needs: list, like: Any, arrays: dict[str, np.ndarray]) -> schema.Encoder:
    """It holds the functions and classes of `like`, which must be those that the file lacks."""
    lender = schema.Encoder()
    if like is not None:
        u = arrays.get("data/0/u", np.zeros(1))
        lender(_model(like, max(u[0].size, 1)))
    for node in needs:
        name = node.get("class") or node["function"]
        if like is None:
            raise ValueError(
                f"{path} needs your own code, for {name}. Load it in Python, against the model "
                "that was fitted: load(path, like=model)."
            )
        if name not in (lender.classes if "class" in node else lender.functions):
            raise ValueError(f"{path} does not match like, which has nothing for {name}.")
        if "leaves" in node:
            shapes = {key: arrays[own["array"]].shape for key, own in node["leaves"].items()}
            if shapes != {key: x.shape for key, x in schema.leaves(lender.functions[name]).items()}:
                raise ValueError(f"{path} does not match like: its {name} has the shapes {shapes}.")
        if "class" in node and set(node["fields"]) != set(
            schema.fields(lender.classes[name]) or ()
        ):
            raise ValueError(f"{path} does not match like: its {name} has {list(node['fields'])}.")
    return lender


def _placed(leaf: Any, dtype: np.dtype) -> Any:
    if not isinstance(leaf, np.ndarray):
        return leaf
    return jax.device_put(leaf.astype(dtype) if leaf.dtype.kind == "f" else leaf)


def _require_alike(path: object, estimate: Estimate, like: Any, arrays: dict) -> None:
    if difference := likeness.difference(_model(estimate, 1), like):
        raise ValueError(f"{path} does not match like: {difference}.")
    if "check/results" in arrays:
        states, message = arrays["check/states"], f"{path} does not match like, whose functions"
        try:
            found = likeness.behaviour(estimate, states)[1]
        except Exception as error:  # whatever the user's functions raise
            raise ValueError(f"{message} fail on its parameters or state: {error!r}.") from error
        if not likeness.agree(arrays["check/results"], found, states):
            raise ValueError(f"{message} give other results than those that were fitted.")
