"""`jaxsysid validate` and `jaxsysid simulate`: a saved model on another file."""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from typer import Argument, Option

import jaxsysid as sid
from jaxsysid.cli import options, terminal
from jaxsysid.cli.options import Reading, written
from jaxsysid.data import as_rows
from jaxsysid.io.files import replacing

Level = Annotated[float, Option(help="The share that a band should hold.")]


def validate(
    model: options.Saved,
    files: Annotated[list[Path], Argument(exists=True, dir_okay=False, help="Fresh records.")],
    inputs: options.OwnInputs = None,
    outputs: options.OwnOutputs = None,
    dt: options.Step = None,
    time: options.Time = None,
    no_time: options.NoTime = False,
    past: options.Past = None,
    level: Level = 0.95,
    report: options.Report = None,
    json: options.Json = False,
) -> None:
    """Score a saved model's free run on other data, beside that of the best linear model."""
    with terminal.plain_errors():
        options.check_targets([model, *files], [(report, (".html", ".htm"))])
        estimate = sid.load(model)
        own = _columns(estimate)
        data = list(
            map(Reading(inputs or own[0], outputs or own[1], dt, time, no_time, past).read, files)
        )
        with terminal.stages() as stage:
            stage("Simulating, and fitting a linear model to compare with")
            validation = sid.validate(estimate, data, level)
            if report is not None:
                stage(f"Writing {report}")
                estimate.report(report, validation)
        if json:
            terminal.print_json(terminal.validation_facts(validation))
        else:
            typer.echo(validation)


def simulate(
    model: options.Saved,
    file: Annotated[Path, Argument(exists=True, dir_okay=False, help="It holds the input.")],
    inputs: options.OwnInputs = None,
    dt: options.Step = None,
    time: options.Time = None,
    no_time: options.NoTime = False,
    past: options.Past = None,
    level: Level = 0.95,
    noise: Annotated[bool, Option("--noise", help="A band for new measurements.")] = False,
    save: Annotated[Path | None, written("The table, as CSV.", "printed")] = None,
    json: options.Json = False,
) -> None:
    """Run a saved model on an input, and give its output with a band."""
    with terminal.plain_errors():
        options.check_targets([model, file], [(save, (".csv", ".txt"))])
        estimate = sid.load(model)
        data = Reading(inputs or _columns(estimate)[0], None, dt, time, no_time, past).read(file)
        first = estimate.data[0]
        estimate.require_alike(data.with_outputs(np.zeros((len(data.u), *first.y.shape[1:]))))
        band = estimate.simulate(data.u, data.past, level, noise)
        table = [(first.with_unit("time"), np.round(np.arange(len(data.u)) * float(first.dt), 12))]
        table += zip(data.labels[0], as_rows(data.u), strict=True)  # type: ignore[arg-type]
        for k, name in enumerate(first.labels[1]):
            ends = (as_rows(np.asarray(end))[k] for end in band)  # type: ignore[arg-type]
            table += zip((name, f"{name} lower", f"{name} upper"), ends, strict=True)  # type: ignore[arg-type]
        names, columns = [name for name, _ in table], [own.tolist() for _, own in table]
        if save is not None or not json:
            text = terminal.as_csv([names, *zip(*columns, strict=True)])
        if save is not None:
            with replacing(save) as stream:
                stream.write(text.encode("utf-8-sig" if not text.isascii() else "utf-8"))
        if json:
            terminal.print_json(dict(zip(names, columns, strict=True)))
        elif save is None:
            typer.echo(text, nl=False)


def _columns(estimate: sid.Estimate) -> list[list[str]]:
    """A file with no header left its positions as names."""
    return [
        [name.removeprefix("column ") if name[7:].isdecimal() else name for name in own]
        for own in estimate.data[0].labels
    ]
