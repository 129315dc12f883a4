"""`read`: a logged file as `Data`."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from jaxsysid.data import Data
from jaxsysid.io.table import Table


def read(
    path: str | os.PathLike[str],
    u: str | int,
    y: str | int,
    *,
    dt: float = 1.0,
    past: Any = None,
) -> Data:
    """Read the columns `u` and `y`, by name or by position from 0, from a delimited text file.

    An empty cell in `y` is a missing sample. Rows are taken to be `dt` apart.
    """
    table = Table.read(Path(path))
    source, target = table.find(u), table.find(y)
    if source[0] == target[0]:
        raise ValueError(f"The input and the output are the same column, {source[1]!r}.")
    inputs, outputs = table.numbers(*source), table.numbers(*target)
    # Columns may end before the table does.
    end = 1 + max(np.flatnonzero(~np.isnan(inputs) | ~np.isnan(outputs)), default=0)
    if len(bad := np.flatnonzero(~np.isfinite(inputs[:end]))):
        raise ValueError(
            f"{path}, line {table.rows[bad[0]][0]}: the input {source[1]!r} has no finite value. "
            "Only outputs may be missing."
        )
    return Data(inputs[:end], outputs[:end], dt, past, names=(source[1], target[1]))
