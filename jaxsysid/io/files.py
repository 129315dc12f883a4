"""Writing a file whole or not at all, and naming one that cannot be read."""

import contextlib
import os
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

import numpy as np


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A stream that takes the place of `path` once it is complete."""
    path = Path(path).resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {path.parent} to write {path.name} in.")
    partial = path.with_name(f".{path.name[:100]}.{os.urandom(4).hex()}")
    try:
        with partial.open("xb") as stream:
            if path.exists():
                partial.chmod(path.stat().st_mode)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def understood(path: object, kind: str) -> Iterator[None]:
    """Parsers fail on damaged input with errors of every type."""
    try:
        yield
    except Exception as error:
        raise ValueError(f"{path} cannot be read as {kind}, and may be damaged: {error}") from error


def read_npz(
    path: Path, kind: str, check_size: Callable[[Path, int], None]
) -> dict[str, np.ndarray]:
    with path.open("rb") as stream:
        with understood(path, kind):
            archive = zipfile.ZipFile(stream)
        check_size(path, sum(member.file_size for member in archive.infolist()))
        with understood(path, kind), np.lib.npyio.NpzFile(stream) as file:
            if damaged := archive.testzip():
                raise ValueError(f"{damaged} fails its checksum")
            return {name: np.asarray(file[name]) for name in file.files}
