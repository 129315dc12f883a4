"""A summary's parts, and their layout as text and as HTML."""

import html
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

MOST_LISTED = 10

Rows = list[tuple[str, str]]


class Summary(NamedTuple):
    title: str
    rows: Rows
    notes: list[str]
    facts: Mapping[str, Any] = MappingProxyType({})  # its chief figures, as numbers

    def __str__(self) -> str:
        rows = [f"  {name:<16} {text}" for name, text in self.rows]
        return "\n".join([self.title, *rows, *(f"  Note: {note}" for note in self.notes)])

    def html(self) -> str:
        """Notebooks would take dollar signs for a formula, unless told not to."""
        left, text = 'style="text-align: left"', html.escape
        rows = (
            f"<tr><th {left}>{text(a)}</th><td {left}>{text(b)}</td></tr>" for a, b in self.rows
        )
        notes = (f'<p class="note"><b>Note:</b> {text(note)}</p>' for note in self.notes)
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{text(self.title)}</b></p>'
            f"<table>{''.join(rows)}</table>{''.join(notes)}</div>"
        )


def listed(items: Sequence[Any]) -> str:
    return ", ".join(map(str, items[:MOST_LISTED])) + ", ..." * (len(items) > MOST_LISTED)
