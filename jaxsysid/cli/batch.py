"""`jaxsysid batch`: a model for each file, and a table of results."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, NamedTuple

import jax
import rich.console
import rich.progress
import typer
from typer import Argument, Option

import jaxsysid as sid
from jaxsysid.cli import options, terminal
from jaxsysid.cli.options import NoiseName, Structure
from jaxsysid.fitting import blocks
from jaxsysid.io.files import replacing


class Row(NamedTuple):
    file: str
    status: str
    output: str = ""
    model: str = ""
    held_out_fit: float | None = None
    linear_fit: float | None = None
    held_out_rmse: float | None = None
    covered: float | None = None
    saved: str = ""
    notes: str = ""


def batch(
    files: Annotated[list[Path], Argument(help="One for each system.")],
    inputs: options.Inputs,
    outputs: options.Outputs,
    dt: options.Step = None,
    time: options.Time = None,
    no_time: options.NoTime = False,
    past: options.Past = None,
    model: Annotated[Structure, Option(case_sensitive=False)] = Structure["wiener"],
    noise: options.Noise = NoiseName["gaussian"],
    hold_out: options.HoldOut = 0.25,
    seed: options.Seed = 0,
    folder: Annotated[
        Path,
        Option(file_okay=False, help="For the models and results.csv.", rich_help_panel="Results"),
    ] = Path("fits"),
    json: options.Json = False,
) -> None:
    """Fit one model to each file, on every core. A file that fails does not stop the rest."""
    with terminal.plain_errors():
        paths, table = _model_paths(files, folder), folder / "results.csv"
        folder.mkdir(parents=True, exist_ok=True)
        options.check_targets(files, [(path, (".npz", ".csv")) for path in [*paths, table]])
        read = options.Reading(inputs, outputs, dt, time, no_time, past).read
        chosen = options.STRUCTURES[model](noise=options.NOISES[noise]())
        rows, records = {}, {}
        for i in _counted(range(len(files)), "Reading"):
            try:
                blocks.check_form(chosen, data := read(files[i]))
                blocks.check(chosen, (data,))
                records[i] = data
            except (ValueError, OSError) as error:
                rows[i] = [Row(str(files[i]), "failed", notes=str(error))]
        parts = [sid.split(data, hold_out) for data in records.values() if hold_out]
        members = [*records.values(), *(training for training, _ in parts)]
        fits = sid.fit_many(chosen, members, key=jax.random.key(seed))
        for k, i in enumerate(_counted(records, "Validating and saving")):
            early = (fits[len(records) + k], parts[k][1]) if hold_out else None
            rows[i] = _rows(files[i], paths[i], fits[k], early)
        found = [row for i in sorted(rows) for row in rows[i]]
        with replacing(table) as stream:
            stream.write(terminal.as_csv([Row._fields, *found]).encode("utf-8-sig"))
        if json:
            terminal.print_json(found)
        else:
            typer.echo(f"{_aligned(found)}\n\nWrote {table}, and the models beside it")
        if failed := sum(row.status != "ok" for row in found):
            raise ValueError(f"{failed} of {len(files)} files failed.")


def _model_paths(files: list[Path], folder: Path) -> list[Path]:
    """Files of one name, from different folders, are numbered."""
    stems = [file.stem.casefold() for file in files]
    several = len(set(stems)) < len(stems)
    return [folder / f"{f'{i + 1}-' * several}{file.stem}-fit.npz" for i, file in enumerate(files)]


def _counted(items: range | dict, description: str) -> Iterator[int]:
    console = rich.console.Console(stderr=True)
    yield from rich.progress.track(
        list(items), description, console=console, transient=True, disable=not console.is_terminal
    )


def _rows(
    file: Path, path: Path, estimate: sid.Estimate, early: tuple[sid.Estimate, sid.Data] | None
) -> list[Row]:
    if not estimate.ok:
        return [Row(str(file), "failed", notes=sid.Status(int(estimate.status)).message)]
    sid.save(path, estimate)
    scores, notes = [], list(filter(None, [estimate.warning]))
    try:
        if early is not None:
            validation = sid.validate(*early)
            scores, notes = validation.scores, notes + validation.summary().notes
    except ValueError as error:
        notes.append(f"Not validated. Without its last part: {error}")
    figures = [(s.fit, s.linear_fit, s.rmse, s.covered) for s in scores]
    pairs = enumerate(zip(estimate.data[0].labels[1], estimate.prefixed(), strict=True))
    return [
        Row(str(file), "ok", name, str(own.model), *(figures[k] if figures else ()))._replace(
            saved=str(path), notes=" ".join(notes)
        )
        for k, (name, (_, own)) in pairs
    ]


def _aligned(rows: list[Row]) -> str:
    def number(value: float | None) -> str:
        return "" if value is None else f"{value:.3f}"

    cells = [("file", "output", "held-out fit", "linear", "model")] + [
        (r.file, r.output, number(r.held_out_fit), number(r.linear_fit), r.model or r.notes)
        for r in rows
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
