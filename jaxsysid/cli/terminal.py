"""What the commands print: progress, errors, JSON and tables."""

import contextlib
import csv
import io
import json
import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import typer
from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

import jaxsysid as sid
from jaxsysid import status


@contextlib.contextmanager
def plain_errors() -> Iterator[None]:
    """A user's mistake gives a message, and so does a warning."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The response may be longer")  # the summary says so
            warnings.showwarning = lambda message, *_: typer.echo(f"Note: {message}", err=True)  # type: ignore[assignment]
            yield
    except BrokenPipeError:
        raise
    except (ValueError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(1) from None


@contextlib.contextmanager
def stages() -> Iterator[status.Progress]:
    """A line on standard error for each stage, with a spinner and its time."""
    columns = (
        SpinnerColumn(finished_text="✓"),
        TextColumn("{task.description}", markup=False),
        TimeElapsedColumn(),
    )
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as display:

        def finish() -> None:
            for task in display.task_ids:
                display.update(task, completed=1)

        def report(stage: str) -> None:
            finish()
            display.add_task(stage, total=1)

        yield report
        finish()


def print_json(content: Any) -> None:
    typer.echo(json.dumps(_strict(content), indent=1, allow_nan=False))


def _strict(node: Any) -> Any:
    """JSON has no NaN."""
    if hasattr(node, "_asdict"):
        node = node._asdict()
    if isinstance(node, dict):
        return {name: _strict(item) for name, item in node.items()}
    if isinstance(node, list | tuple):
        return list(map(_strict, node))
    return None if isinstance(node, float) and not math.isfinite(node) else node


def validation_facts(validation: sid.Validation) -> dict[str, Any]:
    notes = validation.summary().notes
    return {"held_out": validation.held_out, "scores": validation.scores, "notes": notes}


def as_csv(rows: Iterable[Sequence[Any]]) -> str:
    """An apostrophe keeps a spreadsheet from taking a name for a formula."""

    def inert(cell: Any) -> Any:
        formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{cell}" if formula else cell

    stream = io.StringIO()
    csv.writer(stream, lineterminator="\n").writerows(map(inert, row) for row in rows)
    return stream.getvalue()
