"""Finding a file's time stamps, and the sampling interval that they give."""

import re
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np

from jaxsysid import stamps
from jaxsysid.io.columns import Columns, bare

IGNORING = "To ignore the stamps, give dt and time=False (--no-time)."
REMEDY = f"Fill a gap with rows that have no output, or split the file there. {IGNORING}"
_SUFFIX = r"(?:[ _/](?:in )?(ns|us|µs|ms|s|secs?|seconds|min|minutes|h|hours))?"
_TIME = re.compile(
    rf"(?:(?:date|elapsed)?[ _/-]?time[ _-]?(?:stamps?)?|elapsed|tout|zeit|temps){_SUFFIX}"
)
_PERHAPS = re.compile(
    rf"(?:t|ts|x_value|secs?|seconds|ms|millis){_SUFFIX}"
)  # T may be a temperature
_DATE = re.compile(r"\d+([-/.])(\d+|[a-z]{3,9})\1\d+|\b[a-z]{3,9}\.?,? (\d\d?,? )?\d{4}", re.I)
_HOUR = re.compile(r"\d:\d\d")
_DURATION = re.compile(r"[\d.]+ ?[a-z]+")
_MINUTES = re.compile(r"\d+:\d\d[.,]\d+")  # as spreadsheets save a short time

Step = tuple[float | None, str]  # with its unit


def step(columns: Columns, time: str | int | None, signals: list[int], samples: int) -> Step:
    """From the column `time`, or from one that plainly holds times or the interval itself."""
    others = columns.beside(signals)
    found = _time_columns(columns, others) if time is None else columns.find(time)[:1]
    if not found or samples < 2:
        return _stated(columns, others), ""
    values = columns.stamps(found[0], samples)
    if len(values) != samples:
        raise ValueError(f"{columns.origin} has {len(values)} time stamps for {samples} samples.")
    for position in found[1:]:
        values = np.strings.add(np.strings.add(values, " "), columns.stamps(position, samples))
    if values.dtype.kind == "U":
        values = _parsed(values, columns.place)
    named = _TIME.fullmatch(name := _name(columns, found[0])) or _PERHAPS.fullmatch(name)
    unit = columns.unit(found[0]) or (named and named[1]) or ""
    unit = "s" if re.fullmatch("sec(ond)?s?", unit, re.I) else unit
    return stamps.interval(
        values, columns.place, REMEDY
    ), "s" if values.dtype.kind in "mM" else unit


def _name(columns: Columns, position: int) -> str:
    """Less its unit, and any struct that holds it."""
    return bare(columns.names[position]).rpartition(".")[2]


def _time_columns(columns: Columns, others: list[int]) -> list[int]:
    """One column, or a date and a time of day."""
    firsts = {i: columns.stamps(i, 1) for i in others}
    texts = {i: str(first[0]) for i, first in firsts.items() if first.dtype.kind == "U"}
    dates, hours = ([i for i in texts if kind.search(texts[i])] for kind in (_DATE, _HOUR))
    for i in others:
        name = _name(columns, i)
        if i in hours:
            return [i] if i in dates else [*(k for k in dates[:1] if k not in hours), i]
        plainly = firsts[i].dtype.kind in "mM" or (_TIME.fullmatch(name) and i not in dates)
        if plainly and columns.stamps(i, 2).size > 1:
            return [i]
        if _PERHAPS.fullmatch(name) and _ticks(columns.stamps(i)):
            return [i]
    # A column that only says on which day the log was made is no clock.
    return [i for i in dates if len(np.unique(days := columns.stamps(i))) > len(days) / 2][:1]


def _ticks(values: np.ndarray) -> bool:
    """Whether most are distinct and evenly spaced, in whatever order."""
    if values.dtype.kind not in "fi":
        return False
    distinct = np.unique(values[np.isfinite(values)])
    return len(distinct) > max(len(values) / 2, 1) and stamps.evenness(distinct) >= 0.6


def _stated(columns: Columns, others: list[int]) -> float | None:
    """A lone number under the name dt, Ts or fs."""
    for i in others:
        if (name := _name(columns, i)) in ("dt", "ts", "fs"):
            values = columns.stamps(i)
            if values.dtype.kind in "fi" and len(known := values[values > 0]) == 1:
                return float(1 / known[0] if name == "fs" else known[0])
    return None


def _parsed(texts: np.ndarray, place: Callable[[int], str]) -> np.ndarray:
    """Dates or times of day. Where day and month could swap, the even spacing tells them apart."""
    import pandas as pd  # slow to import

    cells = pd.Series(texts).str.replace(r"(?<=:\d\d),(?=\d)", ".", regex=True)
    date, minutes = partial(pd.to_datetime, utc=True), bool(_MINUTES.fullmatch(texts[0]))
    cells, dated = (
        "00:" * minutes + cells,
        _DATE.search(texts[0]) or not (_HOUR.search(texts[0]) or _DURATION.fullmatch(texts[0])),
    )
    attempts: list[list[Callable]] = [
        [partial(date, format="ISO8601") if dated else pd.to_timedelta],
        [partial(date, dayfirst=first) for first in (False, True)],
        [partial(date, format="mixed", dayfirst=first) for first in (False, True)],
    ]
    for readings in attempts:
        with warnings.catch_warnings(action="ignore"):
            found = [stamps.as_array(read(cells, errors="coerce")) for read in readings]
        if whole := [times for times in found if np.array_equal(np.isnat(times), texts == "")]:
            times = min(whole, key=lambda times: np.ptp(np.diff(stamps.as_times(times))))
            if dated or np.isnat(times).any():
                return times
            turn = np.timedelta64(1 if minutes else 24, "h")  # the clock starts again
            return times + turn * np.cumsum(np.diff(times, prepend=times[0]) < -0.9 * turn)
    row = int(np.argmax(np.isnat(found[0]) & (texts != "")))
    raise ValueError(f"{place(row)}: {str(texts[row])!r} is not a time or a date. {IGNORING}")
