"""Traced programs on disk. JAX keeps what it compiles, but traces it afresh to look it up."""

import contextlib
import functools
import hashlib
import pickle
import zlib
from collections.abc import Callable, Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

import equinox as eqx
import jax

import jaxsysid
from jaxsysid._compiling import TRACERS
from jaxsysid.io.files import replacing

LIBRARIES = "blackjax", "equinox", "jax", "jaxlib", "numpy", "scipy"


@contextlib.contextmanager
def kept(folder: Path) -> Iterator[None]:
    """Only the commands may ask: a user's own code could change unseen."""
    TRACERS.append(functools.partial(_recalled, folder))
    try:
        yield
    finally:
        TRACERS.pop()


def _recalled(folder: Path, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    arrays, static = eqx.partition((args, kwargs), eqx.is_array)
    leaves, structure = jax.tree.flatten(arrays)
    types = list(map(jax.typeof, leaves))
    call = f"{function.__module__}.{function.__name__}{eqx.tree_pformat((args, kwargs))}{types}"
    path = folder / f"{hashlib.sha256(f'{_stamp()}{call}'.encode()).hexdigest()}-trace"
    try:
        program, places = pickle.loads(zlib.decompress(path.read_bytes()))  # it has a checksum
    except (OSError, zlib.error):
        found: list = []

        def flat(*leaves: Any) -> list:
            args, kwargs = eqx.combine(jax.tree.unflatten(structure, leaves), static)
            found[:] = jax.tree.flatten(function(*args, **kwargs))
            return found[0]

        program = jax.export.export(jax.jit(flat))(*leaves).serialize()
        places = jax.tree.unflatten(found[1], range(len(found[0])))
        with contextlib.suppress(OSError):  # it only saves time
            folder.mkdir(parents=True, exist_ok=True)
            with replacing(path) as stream:
                stream.write(zlib.compress(pickle.dumps((program, places))))
    return jax.tree.map(jax.export.deserialize(program).call(*leaves).__getitem__, places)


@functools.cache
def _stamp() -> tuple[str, ...]:
    """All else that a trace depends on."""
    files = sorted(Path(jaxsysid.__file__).parent.rglob("*.py"))
    source = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
    return source, jax.default_backend(), *map(version, LIBRARIES)
