"""Finished chunks on disk, so that a run that was killed can resume."""

import hashlib
import json
import zipfile
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxsysid.batch.chunk import Chunk, Settings
from jaxsysid.batch.groups import Group
from jaxsysid.data import Experiments
from jaxsysid.fit import family
from jaxsysid.io.files import replacing

LABEL = "jaxsysid-run.json"


def digest(tree: Any) -> str:
    """Of the values and shapes of a pytree's arrays."""
    total = hashlib.sha256()
    for leaf in jax.tree.leaves(tree, is_leaf=lambda node: node is None):
        if isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            leaf = jax.random.key_data(leaf)
        array = np.asarray(() if leaf is None else leaf)
        total.update(f"{array.shape}{array.dtype}".encode() + array.tobytes())
    return total.hexdigest()


class Program:
    """A member's traced fit. Its text covers the static settings and the user's own functions."""

    def __init__(self, settings: Settings, group: Group, member: Experiments) -> None:
        model = family(settings.model).sized(settings.model, member)
        fit = jax.jit(Settings.fit).lower(settings._replace(model=model), group.padded(member), 0)
        self.digest = hashlib.sha256(fit.as_text().encode()).hexdigest()
        self.structure = jax.tree.structure(fit.out_info)


class Shelf:
    """The files of one group, under one program."""

    def __init__(self, folder: Path, program: Program, group: Group) -> None:
        self._stem = folder / digest((program.digest, group.indices))[:24]
        self._group, self._structure = group, program.structure

    def finished(self) -> list[Chunk]:
        chunks = []
        for path in sorted(self._stem.parent.glob(f"{self._stem.name}-*.npz")):
            try:
                with path.open("rb") as stream, np.lib.npyio.NpzFile(stream) as file:
                    indices, *leaves = (file[name] for name in file.files)
            except zipfile.BadZipFile:
                continue  # its members are fitted again
            estimates = jax.tree.unflatten(self._structure, leaves)
            chunks.append(Chunk(self._group._replace(indices=indices), estimates))
        return chunks

    def keep(self, chunk: Chunk) -> None:
        arrays = chunk.group.indices, *jax.tree.leaves(chunk.estimates)
        path = Path(f"{self._stem}-{chunk.group.indices[0]}.npz")
        with replacing(path) as stream:
            np.savez(stream, *arrays)


def claim(
    folder: Path, members: list[Experiments], settings: Settings, program: Program, write: bool
) -> None:
    """Label a new folder as this run's, or refuse one that is not."""
    label = {
        "data": digest(([len(member) for member in members], members)),
        "starting values, settings or key": digest(settings),
        "model, method, precision, kind of device or version of a library": program.digest,
    }
    if (folder / LABEL).exists():
        found = json.loads((folder / LABEL).read_text(encoding="utf-8"))
        if other := [name for name in label if found.get(name) != label[name]]:
            raise ValueError(f"{folder} holds a run with other {other[0]}. Use another folder.")
    elif folder.exists() and any(
        not path.name.startswith((".", LABEL)) for path in folder.iterdir()
    ):
        raise ValueError(f"{folder} holds other files, and no run. Use a new or empty folder.")
    elif write:
        folder.mkdir(parents=True, exist_ok=True)
        with replacing(folder / LABEL) as stream:
            stream.write(json.dumps(label, indent=1).encode())
