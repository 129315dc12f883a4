"""Finding the table of numbers in a text file, and its columns."""

import collections
import contextlib
import csv
import io
import math
import re
from pathlib import Path

import charset_normalizer
import numpy as np

from jaxsysid.io.columns import Columns, bare

DELIMITERS = "\t;,| "  # earlier ones win ties: a comma may also be a decimal mark
MISSING = {"", "na", "n/a", "#n/a", "null", "none", "-"}
_NUMBER = re.compile(r"[-+−]?((\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?|nan|inf)", re.IGNORECASE)
_THOUSANDS = re.compile(r"(-?([1-9]\d{0,2},\d{3}|\d{1,3}))?")
_STAMP = re.compile(r"\d+([-/]\w+[-/]\d|\.\d+\.\d|:\d\d)")
_TORN = re.compile(r"\d[\d.,]*[;|\t ]+[-+\d][-+\d.,;|\t eE]*")
_FOOTER = 12  # lines, at most
_SAMPLE = 200  # lines looked at to find the delimiter

Row = tuple[int, list[str]]  # a line number, from 1, and the line's cells


class Table(Columns):
    """`wanted` are names that should stand in its header, which helps to tell that from a title."""

    def __init__(self, path: Path, wanted: list[str]) -> None:
        text = str(charset_normalizer.from_path(path).best() or "")
        try:
            merits = {d: _regularity(_split(text, d, _SAMPLE)) for d in DELIMITERS}
            self._delimiter = max(merits, key=merits.__getitem__)
            rows = _split(text, self._delimiter)
        except csv.Error as error:
            raise ValueError(f"{path} is not a text table: {error}.") from None
        sample = [cells for _, cells in rows[:_SAMPLE]]
        data = list(filter(_is_data, sample)) or [c for c in sample if _count_numbers(c) == len(c)]
        if not data:
            raise ValueError(f"{path} holds no text table of numbers.")
        self._width = collections.Counter(map(len, data)).most_common(1)[0][0]
        full = [cells for cells in data if len(cells) == self._width]
        self._commas = any("," in c and _NUMBER.fullmatch(c) for cells in full for c in cells)
        body = _body(rows, full)
        self.origin, self._rows = str(path), rows[body]
        above = [self._labels(cells) for _, cells in rows[: body.start]]
        self._header, units = _header(above, self._width, wanted)
        self._widest = max(len(cells) for _, cells in self._rows[:_SAMPLE])
        size = max(self._widest, len(self._header))
        self.names, self._units = ((cells + [""] * size)[:size] for cells in (self._header, units))
        self._check_rows()
        if self._ends_in_totals():
            self._rows.pop()

    def find(self, column: str | int) -> list[int]:
        found, count = super().find(column), len(self._header)
        # Spaces cannot show an empty cell, or tell a name of two words from two names.
        doubtful = count < self._width or (self._delimiter == " " and count > self._widest)
        if doubtful and bare(str(column)) == bare(self.names[found[0]]):
            raise ValueError(
                f"{self.origin} has {count} names over {self._width} columns, so {column!r} "
                "could be the wrong one. Give the columns' positions, from 0."
            )
        return found

    def unit(self, position: int) -> str:
        return self._units[position].strip("[]()-") or super().unit(position)

    def place(self, row: int) -> str:
        return f"{self.origin}, line {self._rows[row][0]}"

    def numbers(self, position: int, rows: int | None = None) -> np.ndarray:
        cells = self._cells(position, rows)
        comma = next((i for i, cell in enumerate(cells) if "," in cell), None)
        if comma is not None and self._delimiter != ";" and all(map(_THOUSANDS.fullmatch, cells)):
            raise ValueError(
                f"{self.place(comma)}: the comma in {cells[comma]!r} could mark decimals or "
                "thousands. Save the file with decimal points only."
            )
        point = next((i for i, cell in enumerate(cells) if "." in cell), None)
        if point is not None and (
            comma is not None
            or (self._commas and all(_THOUSANDS.fullmatch(c.replace(".", ",")) for c in cells))
        ):
            raise ValueError(
                f"{self.place(point)}: the file has both points and commas, and {cells[point]!r} "
                "is in doubt. Save it with one decimal mark, and none for thousands."
            )
        values = np.empty(len(cells))
        for i, cell in enumerate(cells):
            try:
                text = "nan" if cell.casefold() in MISSING else cell.replace("−", "-")
                values[i] = float(text.replace(",", "."))
            except ValueError:
                raise ValueError(
                    f"{self.place(i)}: {cell!r} in {self.name(position)!r} is not a number."
                ) from None
        return values

    def stamps(self, position: int, rows: int | None = None) -> np.ndarray:
        first = next((c for c in self._cells(position, 9) if c.casefold() not in MISSING), "")
        if _NUMBER.fullmatch(first) and first.count(".") + first.count(",") < 2:
            return self.numbers(position, rows) if rows != 1 else np.zeros(1)
        return np.array(self._cells(position, rows))

    def _cells(self, position: int, rows: int | None) -> list[str]:
        return [row[position] if position < len(row) else "" for _, row in self._rows[:rows]]

    def _labels(self, cells: list[str]) -> list[str]:
        """A line above the data, less any comment sign. Spaces do not part a name and its unit."""
        cells = [cells[0].lstrip("#% "), *cells[1:]][cells[0] in ("#", "%") :]
        if self._delimiter != " " or all(cell[:1] in "([" for cell in cells):
            return cells
        return re.sub(r"\n(?=[(\[])", " ", "\n".join(cells)).split("\n")

    def _ends_in_totals(self) -> bool:
        """Whether the last row, though it has no label, holds the sums of the columns."""
        last = self._rows[-1][1]
        filled = [i for i, cell in enumerate(last) if _NUMBER.fullmatch(cell)]

        def is_sum(position: int) -> bool:
            *values, total = self.numbers(position)
            return bool(total) and math.isclose(np.nansum(values), total, rel_tol=0.005)

        with contextlib.suppress(ValueError):  # a faulty column is named if it is asked for
            return len(self._rows) > _FOOTER and len(filled) > 1 and all(map(is_sum, filled))
        return False

    def _check_rows(self) -> None:
        """Refuse a row whose values may have shifted to other columns, or that hides others."""
        count = len(self._header) if len(self._header) >= self._width else np.inf
        for i, (line, cells) in enumerate(self._rows):
            if len(cells) > count and _count_numbers(cells[len(self._header) :]):
                raise ValueError(f"{self.place(i)} has {len(cells)} cells under {count} names.")
            if self._delimiter == " " and len(cells) < self._width:
                raise ValueError(
                    f"{self.place(i)} has {len(cells)} of {self._width} cells, and spaces do not "
                    "show which is empty. Write NaN for a missing value."
                )
            previous = self._rows[i - 1][0] if i else 0
            if line > previous + 1 and any(
                "\n" in cell and cell.count(self._delimiter) >= self._width - 1 for cell in cells
            ):
                raise ValueError(f"{self.origin} has a quote left open after line {previous}.")


def _header(above: list[list[str]], width: int, wanted: list[str]) -> tuple[list[str], list[str]]:
    """The line that names the columns, and any line of units under it."""
    lines = [i for i, cells in enumerate(above) if len(cells) >= max(width - 1, 1)]
    if not lines:
        return [], []

    def merit(i: int) -> tuple[int, int, bool]:
        names = set(map(bare, above[i]))
        named = sum(bare(name) in names for name in wanted)
        return named, min(sum(map(bool, above[i])), width), i >= len(above) - 2

    best = max(lines, key=merit)
    return above[best], above[best + 1] if best + 1 in lines else []


def _split(text: str, delimiter: str, most: int | None = None) -> list[Row]:
    """The lines that hold anything, less their trailing empty cells."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    rows = []
    for raw in reader:
        cells = [cell.strip() for cell in raw]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            rows.append((reader.line_num, cells))
        if len(rows) == most:
            break
    return rows


def _count_numbers(cells: list[str]) -> int:
    return sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)


def _is_data(cells: list[str]) -> bool:
    """Two numbers, or one after a time stamp."""
    count = _count_numbers(cells)
    return count >= 2 or (count == 1 and bool(_STAMP.match(cells[0])))


def _regularity(rows: list[Row]) -> float:
    """How many rows look like data when split this way. A torn number counts against a row."""
    return sum(1 - any(map(_TORN.fullmatch, cells)) / 2 for _, cells in rows if _is_data(cells))


def _body(rows: list[Row], full: list[list[str]]) -> slice:
    """The data rows, of which `full` are typical. One with a faulty cell is kept, to be named."""
    width = len(full[0])
    numeric = [i for i in range(width) if _count_numbers([c[i] for c in full]) > len(full) / 2]

    def share_of_numbers(cells: list[str]) -> float:
        given = [cells[i] for i in numeric if i < len(cells) and cells[i].casefold() not in MISSING]
        return _count_numbers(given) / max(len(given), 1)

    def is_faulty(cells: list[str]) -> bool:
        return share_of_numbers(cells) > 0 and (len(cells) == width or _is_data(cells))

    def is_footer(cells: list[str]) -> bool:
        """Such as a total, labelled in a first column that otherwise holds numbers or times."""
        label = cells[0].casefold() not in MISSING and not re.search(r"\d|nan", cells[0], re.I)
        return label and (0 in numeric or bool(_STAMP.match(full[0][0])))

    start = next((i for i, (_, cells) in enumerate(rows) if share_of_numbers(cells) == 1), 0)
    while start and is_faulty(rows[start - 1][1]):
        start -= 1
    # pandas heads unnamed columns with their positions.
    counting = rows[start][1] == list(map(str, range(width))) and start == 0
    if counting and all(any("." in cell for cell in cells) for cells in full[1:] or [[]]):
        start += 1
    end = len(rows)
    while end > max(start + 1, len(rows) - _FOOTER) and is_footer(rows[end - 1][1]):
        end -= 1
    return slice(start, end)
