"""`jaxsysid fit` and `jaxsysid demo`."""

from pathlib import Path
from typing import Annotated, Any

import jax
import numpy as np
import scipy
import typer
from typer import Argument, Option

import jaxsysid as sid
from jaxsysid.cli import options, terminal
from jaxsysid.cli.options import AnyStructure, NoiseName, written
from jaxsysid.io.files import replacing
from jaxsysid.methods.saem import USUAL_DRAWS
from jaxsysid.models.structures import NAMED

FIGURES = (".png", ".pdf", ".svg")


def fit(
    files: Annotated[
        list[Path],
        Argument(exists=True, dir_okay=False, help="Text tables, MAT or NPZ: one an experiment."),
    ],
    inputs: options.Inputs,
    outputs: options.Outputs,
    dt: options.Step = None,
    time: options.Time = None,
    no_time: options.NoTime = False,
    past: options.Past = None,
    model: Annotated[
        AnyStructure, Option(case_sensitive=False, help="With auto, the data choose.")
    ] = AnyStructure["wiener"],
    noise: options.Noise = NoiseName["gaussian"],
    hold_out: options.HoldOut = 0.25,
    draws: Annotated[int, Option(help="From each of four chains.")] = USUAL_DRAWS,
    seed: options.Seed = 0,
    save: Annotated[Path | None, written("The model, with its data.", "FILE-fit.npz")] = None,
    figure: Annotated[Path | None, written("An overview.", "FILE-fit.png")] = None,
    report: options.Report = None,
    export: Annotated[Path | None, written("Plain arrays, as .mat or .npz.")] = None,
    json: options.Json = False,
) -> None:
    """Fit a model to logged data, validate it, and save it with a figure."""
    with terminal.plain_errors():
        stem = f"{files[0].stem}-fit"
        save, figure = save or Path(f"{stem}.npz"), figure or Path(f"{stem}.png")
        targets = [(save, (".npz",)), (figure, FIGURES), (report, (".html", ".htm"))]
        options.check_targets(files, targets := [*targets, (export, (".mat", ".npz"))])
        data = list(map(options.Reading(inputs, outputs, dt, time, no_time, past).read, files))
        key, method, own_noise = (
            jax.random.key(seed),
            sid.SAEM(draws=draws),
            options.NOISES[noise](),
        )
        with terminal.stages() as stage:
            selection, validation, remarks = None, None, []
            structure = options.STRUCTURES.get(model)
            training, test = sid.split(data, hold_out) if hold_out else (data, None)
            if structure is None:  # the held-out part has no say in the choice
                selection = sid.select(
                    training, None, method, key=key, noise=own_noise, progress=stage
                )
                structure = NAMED[selection.winner]
            chosen = structure(noise=own_noise)
            estimate = sid.fit(chosen, data, method, key=key, progress=stage)
            sid.save(save, estimate)
            if test is not None:
                stage(f"Validating: fitting again without the last {hold_out:.0%}")
                try:
                    early = (
                        selection.best if selection else sid.fit(chosen, training, method, key=key)
                    )
                    remark = f", by a fit without the last {hold_out:.0%}"
                    validation = sid.validate(early, test)._replace(remark=remark)
                except ValueError as error:
                    remarks.append(f"The model is not validated. Without its last part: {error}")
            stage("Summarising and drawing")
            summaries = estimate.summaries()
            _write(estimate, validation, figure, report, export)
        paths = [str(path) for path, _ in targets if path]
        if json:
            terminal.print_json(_facts(estimate, summaries, validation, selection, remarks, paths))
            return
        parts = [selection, "\n".join(map(str, summaries)), validation, *remarks]
        typer.echo("\n\n".join(str(part) for part in parts if part is not None))
        typer.echo(f"\nWrote {', '.join(paths)}")


def demo(
    figure: Annotated[Path, Option(help="Where to write the figure.")] = Path("demo.png"),
    seed: options.Seed = 0,
) -> None:
    """Identify a simulated plant with a saturating sensor, and validate on fresh data."""
    with terminal.plain_errors():
        options.check_targets([], [(figure, FIGURES)])
        plant = sid.systems.plant("saturation", 0.5, dead_time=4, radius=(0.8, 0.86), seed=seed)
        with terminal.stages() as stage:
            data, (fresh, past) = plant.record(seed=seed)[0], plant.record(noise=0, seed=seed + 1)
            estimate = sid.fit(sid.Wiener(), data, key=jax.random.key(seed), progress=stage)
            stage("Summarising and drawing")
            summary, run = str(estimate), estimate.run(fresh.u, past, 0.95, False)
            _write(estimate, None, figure, None, None)
        typer.echo(f"{summary}\nWrote {figure}")
        score = sid.fit_score(fresh.y, run.band.value)
        typer.echo(f"Free-run fit to fresh, noise-free data from the plant: {score:.3f}")


def _write(
    estimate: sid.Estimate,
    validation: sid.Validation | None,
    figure: Path,
    report: Path | None,
    export: Path | None,
) -> None:
    from jaxsysid.plot import figures  # matplotlib is slow to import

    with replacing(figure) as stream:
        figures.figure(estimate).savefig(stream, format=figure.suffix[1:].lower(), dpi=110)
    if report is not None:
        estimate.report(report, validation)
    if export is not None:
        arrays = sid.interop.to_arrays(estimate)
        with replacing(export) as stream:
            if export.suffix.lower() == ".mat":
                scipy.io.savemat(stream, arrays, oned_as="column")
            else:
                np.savez(stream, **arrays)  # type: ignore[arg-type]


def _facts(
    estimate: sid.Estimate,
    summaries: list,
    validation: sid.Validation | None,
    selection: sid.Selection | None,
    remarks: list[str],
    paths: list[str],
) -> dict[str, Any]:
    inputs, outputs = estimate.data[0].labels
    pairs = zip(outputs, estimate.prefixed(), summaries, strict=True)
    return {
        "inputs": inputs,
        "dt": float(estimate.data[0].dt),
        "samples": sum(len(e.y) for e in estimate.data),
        "outputs": [
            {"name": name, "model": str(own.model), **summary.facts, "notes": summary.notes}
            for name, (_, own), summary in pairs
        ],
        "validation": validation and terminal.validation_facts(validation),
        "selection": selection and selection.table,
        "notes": remarks,
        "files": paths,
    }
