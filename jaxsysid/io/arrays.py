"""Named arrays as columns: MAT and NPZ files, and data frames."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import scipy

from jaxsysid.data import as_floats
from jaxsysid.io import files
from jaxsysid.io.columns import Columns, check_size, key
from jaxsysid.stamps import as_array


class Arrays(Columns):
    """A matrix `m` gives the columns `m[0]`, `m[1]` and so on, and a struct `s` gives `s.field`."""

    def __init__(self, origin: object, arrays: Mapping[str, Any]) -> None:
        # Single numbers come last, so that positions count the signals.
        found = sorted(_flattened("", arrays), key=lambda pair: np.size(pair[1]) == 1)
        if not found:
            raise ValueError(f"{origin} holds no arrays. Save each signal as a plain vector.")
        self.origin, self.names = str(origin), [name for name, _ in found]
        self._values = [values for _, values in found]

    @classmethod
    def of_frame(cls, frame: Any) -> "Arrays":
        """Of pandas or polars. An index of times is a column too."""
        if len(set(names := [str(name) for name in frame.columns])) < len(names):
            raise ValueError(f"The data frame repeats a column's name: {names}.")
        arrays = {str(name): frame[name] for name in frame.columns}
        index = getattr(frame, "index", None)
        if index is not None and (index.name is not None or index.dtype.kind in "mM"):
            arrays.setdefault(str(index.name or "time"), index)
        return cls("The data frame", arrays)

    @classmethod
    def of_mat(cls, path: Path) -> "Arrays":
        with path.open("rb") as stream, files.understood(path, "a MAT file"):
            if not (hdf5 := scipy.io.matlab.matfile_version(stream)[0] == 2):
                size = sum(
                    8 * np.prod(shape, dtype=float) for _, shape, _ in scipy.io.whosmat(stream)
                )
                check_size(path, size)
                found = scipy.io.loadmat(stream, simplify_cells=True)
        if hdf5:
            raise ValueError(f"{path} is a MAT file of version 7.3. Save it again with '-v7'.")
        return cls(path, {name: x for name, x in found.items() if not name.startswith("__")})

    @classmethod
    def of_npz(cls, path: Path) -> "Arrays":
        return cls(path, files.read_npz(path, "an NPZ file", check_size))

    def find(self, column: str | int) -> list[int]:
        wanted, keys = key(str(column)), list(enumerate(map(key, self.names)))
        if wanted not in dict(keys).values():
            if matrix := [i for i, name in keys if name.rpartition("[")[0] == wanted]:
                return matrix
            if len(fields := [i for i, name in keys if name.endswith(f".{wanted}")]) == 1:
                return fields
        if all(np.ndim(values) > 1 or np.size(values) == 1 for values in self._values):
            self.numbers(0)  # no column can be taken, and this says why
        return super().find(column)

    def beside(self, signals: list[int]) -> list[int]:
        """Those in the signal's own struct, and then in the ones around it."""
        holders = {i: "".join(self.names[i].rpartition(".")[:2]) for i in super().beside(signals)}
        own = [i for i, holder in holders.items() if self.names[signals[-1]].startswith(holder)]
        return sorted(own, key=lambda i: -len(holders[i]))

    def numbers(self, position: int) -> np.ndarray:
        name = f"{self.name(position)!r} in {self.origin}"
        values = np.atleast_1d(as_floats(self._values[position], name))
        if values.ndim > 1:
            raise ValueError(
                f"{name} has the shape {values.shape}. Time must be the first of two axes."
            )
        return values

    def stamps(self, position: int, rows: int | None = None) -> np.ndarray:
        values = np.ravel(as_array(self._values[position]))[:rows]
        return (
            values
            if values.dtype.kind in "fimM"
            else values.astype(float if values.dtype.kind in "ub" else str)
        )

    def place(self, row: int) -> str:
        return f"{self.origin}, row {row} counting from 0"


def _flattened(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, scipy.io.matlab.MatlabOpaque):  # such as a table or an iddata
        return
    if isinstance(value, np.ndarray) and value.dtype.names:
        value = {field: value[field] for field in value.dtype.names}
    if isinstance(value, Mapping):
        for field, own in value.items():
            yield from _flattened(f"{name}.{field}" if name else str(field), own)
    elif hasattr(value, "shape") or isinstance(value, int | float):
        value = np.squeeze(value) if isinstance(value, np.ndarray) else value
        if np.ndim(value) == 2 and value.shape[0] >= value.shape[1]:
            yield from ((f"{name}[{k}]", column) for k, column in enumerate(value.T))
        elif np.size(value):
            yield name, value
