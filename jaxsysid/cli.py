"""The `jaxsysid` command."""

import contextlib
import enum
import re
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated

import jax
import typer
from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

import jaxsysid as sid
from jaxsysid.models.structures import NAMED

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

Seed = Annotated[int, typer.Option(min=0, max=2**32 - 1, help="Seed of the random numbers.")]
STRUCTURES = {re.sub("(?<=.)(?=[A-Z])", "-", name).lower(): make for name, make in NAMED.items()}
Structure = enum.StrEnum("Structure", [*STRUCTURES, "auto"])  # type: ignore[misc]
FIGURE_FORMATS = (".png", ".pdf", ".svg")


@app.callback()
def main() -> None:
    """Learn dynamical systems from measured data, with honest uncertainty."""
    jax.config.update("jax_enable_x64", True)


@app.command()
def demo(
    figure: Annotated[Path, typer.Option(help="Where to write the figure.")] = Path("demo.png"),
    seed: Seed = 0,
) -> None:
    """Identify a simulated plant with a saturating sensor, and score it on fresh data."""
    with _plain_errors():
        plant = sid.systems.plant(
            "saturation", colour=0.5, dead_time=4, radius=(0.8, 0.86), seed=seed
        )
        estimate = _identify([plant.record(seed=seed)[0]], figure, seed, sid.Wiener)
        fresh, past = plant.record(noise=0, seed=seed + 1)
        score = sid.fit_score(fresh.y, estimate.simulate(fresh.u, past).value)
        typer.echo(f"Free-run fit to fresh, noise-free data from the plant: {score:.3f}")


@app.command()
def fit(
    files: Annotated[
        list[Path],
        typer.Argument(exists=True, dir_okay=False, help="Text tables, one for each experiment."),
    ],
    input_column: Annotated[str, typer.Option("--input", help="Its name, or position from 0.")],
    output_column: Annotated[str, typer.Option("--output", help="Its name, or position from 0.")],
    dt: Annotated[float, typer.Option(help="The time between rows.")] = 1.0,
    past: Annotated[
        float | None, typer.Option(help="The input before the first row.", show_default="unknown")
    ] = None,
    figure: Annotated[
        Path | None,
        typer.Option(help="Where to write the figure.", show_default="FILE-fit.png here"),
    ] = None,
    model: Annotated[
        Structure, typer.Option(case_sensitive=False, help="With auto, the evidence chooses.")
    ] = Structure["wiener"],
    seed: Seed = 0,
) -> None:
    """Fit a block model to logged data, print a summary and write a figure."""
    with _plain_errors():
        figure = figure or Path(f"{files[0].stem}-fit.png")
        if figure.exists() and any(figure.samefile(file) for file in files):
            raise ValueError(f"The figure would overwrite the input {figure}.")
        data = [sid.read(file, input_column, output_column, dt=dt, past=past) for file in files]
        _identify(data, figure, seed, STRUCTURES.get(model))


def _identify(
    data: list[sid.Data], figure: Path, seed: int, structure: Callable[[], sid.Cascade] | None
) -> sid.Estimate:
    # Checked first, so that a slip does not cost a whole fit.
    if figure.suffix.lower() not in FIGURE_FORMATS:
        raise ValueError(f"The figure's name must end in one of {', '.join(FIGURE_FORMATS)}.")
    if not figure.parent.is_dir():
        raise ValueError(f"There is no folder {figure.parent} for the figure.")
    with _stages() as report, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The response may be longer")  # the summary says so
        key, ranks = jax.random.key(seed), ""
        if structure is None:
            selection = sid.select(data, key=key, progress=report)
            estimate, ranks = selection.best, f"{selection}\n\n"
        else:
            estimate = sid.fit(structure(), data, key=key, progress=report)
        report("Summarising and drawing")
        summary, drawing = ranks + str(estimate), estimate.plot()
    typer.echo(summary)
    drawing.savefig(figure, dpi=120)
    typer.echo(f"Wrote {figure}")
    return estimate


@contextlib.contextmanager
def _stages() -> Iterator[Callable[[str], None]]:
    """A line on standard error for each stage, with a spinner and its time."""
    columns = (
        SpinnerColumn(finished_text="✓"),
        TextColumn("{task.description}"),
        TimeElapsedColumn(),
    )
    with Progress(*columns, console=Console(stderr=True)) as display:

        def finish() -> None:
            for task in display.task_ids:
                display.update(task, completed=1)

        def report(stage: str) -> None:
            finish()
            display.add_task(stage, total=1)

        yield report
        finish()


@contextlib.contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(1) from None
