"""What every kind of file gives: columns, to be found by name or by position."""

import abc
import re

import numpy as np

MOST_BYTES = 500_000_000
MOST_NAMED = 40  # columns, in a message
_UNIT = re.compile(r"\s*[(\[]([^()\[\]]*)[)\]]\s*$")


class Columns(abc.ABC):
    origin: str  # for messages
    names: list[str]  # one for each column, which may be empty

    @abc.abstractmethod
    def numbers(self, position: int) -> np.ndarray:
        """As floats, with NaN where a value is missing."""

    @abc.abstractmethod
    def stamps(self, position: int, rows: int | None = None) -> np.ndarray:
        """So many of a column's first values, as floats, or as the dates or texts that they are."""

    @abc.abstractmethod
    def place(self, row: int) -> str:
        """Where a sample lies, as the user would look for it."""

    def beside(self, signals: list[int]) -> list[int]:
        """The other columns that could be these signals' clock, the likeliest first."""
        return [i for i in range(len(self.names)) if i not in signals]

    def name(self, position: int) -> str:
        return self.names[position] or f"column {position}"

    def unit(self, position: int) -> str:
        found = _UNIT.search(self.names[position])
        return found[1] if found and not found[1].isdecimal() else ""

    def find(self, column: str | int) -> list[int]:
        """A name may differ in case and spaces, and leave out a unit in brackets."""
        if isinstance(column, str):
            for form in str, key, bare:
                found = [i for i, name in enumerate(self.names) if form(name) == form(column) != ""]
                if len(found) > 1:
                    raise ValueError(
                        f"{self.origin} has {len(found)} columns named {column!r}, at the "
                        f"positions {found}. Give a position."
                    )
                if found and (form is not bare or key(column) == bare(column)):
                    return found
        if (text := key(str(column))).isdecimal() and int(text) < len(self.names):
            if text in self.names and self.names.index(text) != int(text):
                raise ValueError(
                    f"{text} is a position in {self.origin}, and another column's name. Give the "
                    f"name as text: {text!r} or {self.names[int(text)]!r}."
                )
            return [int(text)]
        names = ", ".join(repr(name) for name in self.names[:MOST_NAMED])
        names += ", ..." * (len(self.names) > MOST_NAMED)
        known = f"Its columns are {names}" if any(self.names) else "It has no header"
        raise ValueError(
            f"{self.origin} has no column {column!r}. {known}. "
            f"Positions run from 0 to {len(self.names) - 1}."
        )


def key(name: str) -> str:
    return " ".join(name.lstrip("#").split()).casefold()


def bare(name: str) -> str:
    return key(_UNIT.sub("", name))


def check_size(origin: object, size: int) -> None:
    if size > MOST_BYTES:
        raise ValueError(f"{origin} holds more than the limit of {MOST_BYTES // 10**6} MB.")
