"""`read`: a logged file as `Data`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from jaxsysid.data import SAME_STEP, Data
from jaxsysid.io import clock
from jaxsysid.io.arrays import Arrays
from jaxsysid.io.columns import Columns, check_size
from jaxsysid.io.table import Table

Wanted = str | int | Sequence[str | int]

SPREADSHEETS = (".xls", ".xlsx", ".xlsm", ".ods")


def read(
    source: str | os.PathLike[str] | Any,
    u: Wanted | None,
    y: Wanted | None,
    *,
    dt: float | None = None,
    time: str | int | Literal[False] | None = None,
    past: Any = None,
) -> Data:
    """The columns `u` and `y` of a text table, a MAT or NPZ file, or a data frame.

    Columns go by name, or by position from 0. Each of `u` and `y` may be a list, or None. An empty
    cell in `y` is a missing sample. Time stamps are checked, and give `dt` unless you do. `time`
    names their column if that is not plain, and False ignores them.
    """
    wanted = _listed(u), _listed(y)
    columns = _opened(source, [name for own in wanted for name in own if isinstance(name, str)])
    inputs, outputs = ([i for column in own for i in columns.find(column)] for own in wanted)
    if not (chosen := inputs + outputs):
        raise ValueError("u and y name no column.")
    if repeated := [i for i in chosen if chosen.count(i) > 1]:
        raise ValueError(f"The same column, {columns.name(repeated[0])!r}, is given twice.")
    signals = [columns.numbers(i) for i in chosen]
    if len(set(map(len, signals))) > 1:
        lengths = {columns.name(i): len(x) for i, x in zip(chosen, signals, strict=True)}
        raise ValueError(f"The signals in {columns.origin} differ in length: {lengths}.")
    values = np.column_stack(signals)
    # Columns may end before the table does.
    values = values[: 1 + np.flatnonzero(~np.isnan(values).all(axis=1)).max(initial=0)]
    given, measured = np.split(values, [len(inputs)], axis=1)
    for row, k in np.argwhere(np.hstack([~np.isfinite(given), np.isinf(measured)]))[:1]:
        raise ValueError(
            f"{columns.place(row)}: {columns.name(chosen[k])!r} has no finite value. "
            "An input must have one. Mark a missing output by an empty cell or NaN."
        )
    step, unit = (None, "") if time is False else clock.step(columns, time, chosen, len(values))
    units = {columns.name(i): own for i in chosen if (own := columns.unit(i))}
    if step is not None and (dt is None or np.isclose(dt, step, SAME_STEP, 0)):
        units["time"] = unit  # even if empty, it shows that a dt of 1 is no default
    names = [[columns.name(i) for i in own] for own in (inputs, outputs)]
    if not outputs:
        measured, names[1] = np.full(len(values), np.nan), ["y"]
    return Data(
        given,
        measured,
        step if dt is None else dt,
        past,
        [own[0] if len(own) == 1 else own for own in names],
        units=units,
    )


def _opened(source: Any, names: list[str]) -> Columns:
    if hasattr(source, "columns"):
        return Arrays.of_frame(source)
    path = Path(source)
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} is not a plain file.")
    check_size(path, path.stat().st_size)
    if (suffix := path.suffix.lower()) in SPREADSHEETS:
        raise ValueError(f"{path} is a spreadsheet. Save it as CSV, or read it into a data frame.")
    binary = {".mat": Arrays.of_mat, ".npz": Arrays.of_npz}
    return binary[suffix](path) if suffix in binary else Table(path, names)


def _listed(columns: Wanted | None) -> Sequence[str | int]:
    if columns is None:
        return []
    return [columns] if isinstance(columns, str | int | np.integer) else list(columns)
