"""Finding the table of numbers in a text file, and its columns."""

import collections
import csv
import dataclasses
import io
import re
from pathlib import Path

import charset_normalizer
import numpy as np

MOST_BYTES = 500_000_000
DELIMITERS = "\t;,| "  # earlier ones win ties: a comma may also be a decimal mark
MISSING = {"", "na", "n/a", "#n/a", "null", "none", "-"}
_NUMBER = re.compile(r"[-+−]?([\d.,]*\d[.,]?([eE][-+]?\d+)?|nan|inf)", re.IGNORECASE)
_THOUSANDS = re.compile(r"(-?([1-9]\d{0,2},\d{3}|\d{1,3}))?")
_SAMPLE = 200  # lines looked at to find the delimiter

Row = tuple[int, list[str]]  # a line number, from 1, and the line's cells


@dataclasses.dataclass(frozen=True)
class Table:
    path: Path
    headers: list[list[str]]  # the lines above the data that could name its columns
    rows: list[Row]
    delimiter: str
    width: int  # of most rows

    @classmethod
    def read(cls, path: Path) -> "Table":
        if path.stat().st_size > MOST_BYTES:
            raise ValueError(f"{path} is larger than the limit of {MOST_BYTES // 10**6} MB.")
        text = str(charset_normalizer.from_path(path).best() or "")
        try:
            delimiter = max(DELIMITERS, key=lambda d: _regularity(_split(text, d, _SAMPLE)))
            rows = _split(text, delimiter)
        except csv.Error as error:
            raise ValueError(f"{path} is not a text table: {error}.") from None
        width = _usual_width(rows[:_SAMPLE])
        if width < 2:
            raise ValueError(f"{path} holds no text table with two or more columns of numbers.")
        body = _body(rows, width)
        above = [cells[cells[0] in ("#", "%") :] for _, cells in rows[: body.start]]
        headers = [cells for cells in above if len(cells) >= width - 1]
        return cls(path, headers, rows[body], delimiter, width)

    def find(self, column: str | int) -> tuple[int, str]:
        """The position and name of a column, given its name or its position from 0."""
        wanted, width = _key(str(column)), max(len(cells) for _, cells in self.rows[:_SAMPLE])
        for cells in reversed(self.headers if isinstance(column, str) else []):
            exact = [i for i, cell in enumerate(cells) if cell == column]
            found = exact or [i for i, cell in enumerate(cells) if _key(cell) == wanted]
            if len(found) > 1:
                raise ValueError(f"{self.path} has {len(found)} columns named {column!r}.")
            # Spaces cannot show an empty cell, or tell a name of two words from two names.
            if found and (
                len(cells) < self.width or (self.delimiter == " " and len(cells) > width)
            ):
                raise ValueError(
                    f"{self.path} has {len(cells)} names over {self.width} columns, so "
                    f"{column!r} could be the wrong one. Give the columns' positions, from 0."
                )
            if found:
                return found[0], cells[found[0]]
        names = max(self.headers, key=lambda cells: sum(map(bool, cells)), default=[])
        if wanted.isdecimal() and (i := int(wanted)) < width:
            return i, names[i] if i < len(names) and names[i] else f"column {i}"
        known = f"Its columns are {', '.join(map(repr, names))}" if names else "It has no header"
        raise ValueError(
            f"{self.path} has no column {column!r}. {known}. Positions run from 0 to {width - 1}."
        )

    def numbers(self, position: int, name: str) -> np.ndarray:
        """A column as floats, with NaN where a cell is empty."""
        cells = [row[position] if position < len(row) else "" for _, row in self.rows]
        commas = [i for i, cell in enumerate(cells) if "," in cell]
        if commas and self.delimiter != ";" and all(map(_THOUSANDS.fullmatch, cells)):
            raise ValueError(
                f"{self.path}, line {self.rows[commas[0]][0]}: the comma in {cells[commas[0]]!r} "
                "could mark decimals or thousands. Save the file with decimal points only."
            )
        values = np.empty(len(cells))
        for i, cell in enumerate(cells):
            try:
                text = "nan" if cell.casefold() in MISSING else cell.replace("−", "-")
                values[i] = float(text.replace(",", "."))
            except ValueError:
                raise ValueError(
                    f"{self.path}, line {self.rows[i][0]}: {cell!r} in {name!r} is not a number."
                ) from None
        return values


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


def _regularity(rows: list[Row]) -> int:
    """How many rows look like data when split this way."""
    return sum(_count_numbers(cells) >= 2 for _, cells in rows)


def _usual_width(rows: list[Row]) -> int:
    widths = collections.Counter(len(cells) for _, cells in rows if _count_numbers(cells) >= 2)
    return widths.most_common(1)[0][0] if widths else 0


def _body(rows: list[Row], width: int) -> slice:
    """The data rows. Those with a faulty cell are kept, so that the fault is named."""
    full = [c for _, c in rows[:_SAMPLE] if len(c) == width and _count_numbers(c) >= 2]
    numeric = [i for i in range(width) if _count_numbers([c[i] for c in full]) > len(full) / 2]

    def share_of_numbers(cells: list[str]) -> float:
        given = [cells[i] for i in numeric if i < len(cells) and cells[i].casefold() not in MISSING]
        return _count_numbers(given) / max(len(given), 1)

    def is_footer(cells: list[str]) -> bool:
        """Such as a total, labelled in a first column that otherwise holds numbers or times."""
        label = cells[0].casefold() not in MISSING and not re.search(r"\d|nan", cells[0], re.I)
        return label and bool(re.search(r"\d", full[0][0]))

    start = next((i for i, (_, cells) in enumerate(rows) if share_of_numbers(cells) == 1), 0)
    while start and len(rows[start - 1][1]) == width and share_of_numbers(rows[start - 1][1]):
        start -= 1
    end = len(rows)
    while end > start + 1 and is_footer(rows[end - 1][1]):
        end -= 1
    return slice(start, end)


def _key(name: str) -> str:
    return " ".join(name.lstrip("#").split()).casefold()
