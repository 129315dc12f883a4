"""`read`: a logged file as `Data`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxsysid.data import Data
from jaxsysid.io.table import Table

Columns = str | int | Sequence[str | int]


def read(
    path: str | os.PathLike[str],
    u: Columns | None,
    y: Columns,
    *,
    dt: float = 1.0,
    past: Any = None,
) -> Data:
    """Read the columns `u` and `y`, by name or by position from 0, from a delimited text file.

    Each may be a list, and `u` may be None. An empty cell in `y` is a missing sample. Rows are
    taken to be `dt` apart.
    """
    table = Table.read(Path(path))
    sources, targets = ([table.find(column) for column in _listed(given)] for given in (u, y))
    if not targets:
        raise ValueError("y names no column.")
    if shared := [column for column in sources if column in targets]:
        raise ValueError(f"The input and the output are the same column, {shared[0][1]!r}.")
    values = np.stack([table.numbers(*column) for column in sources + targets], axis=1)
    # Columns may end before the table does.
    end = 1 + max(np.flatnonzero(~np.isnan(values).all(axis=1)), default=0)
    inputs, outputs = np.split(values[:end], [len(sources)], axis=1)
    for row, column in np.argwhere(~np.isfinite(inputs))[:1]:
        raise ValueError(
            f"{path}, line {table.rows[row][0]}: the input {sources[column][1]!r} has no finite "
            "value. Only outputs may be missing."
        )
    names = [[name for _, name in columns] for columns in (sources, targets)]
    return Data(inputs, outputs, dt, past, [own[0] if len(own) == 1 else own for own in names])


def _listed(columns: Columns | None) -> Sequence[str | int]:
    if columns is None:
        return []
    return [columns] if isinstance(columns, str | int | np.integer) else list(columns)
