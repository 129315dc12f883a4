"""The options that several commands share, and what they stand for."""

import enum
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from typer import Argument, Option

import jaxsysid as sid
from jaxsysid.models.structures import NAMED

STRUCTURES = {re.sub("(?<=.)(?=[A-Z])", "-", name).lower(): make for name, make in NAMED.items()}
NOISES: dict[str, Callable[..., Any]] = {
    "gaussian": sid.noise.Gaussian,
    "ar": sid.noise.AR,
    "student-t": sid.noise.StudentT,
    "poisson": sid.noise.Poisson,
    "bernoulli": sid.noise.Bernoulli,
}
Structure = enum.StrEnum("Structure", [*STRUCTURES])  # type: ignore[misc]
AnyStructure = enum.StrEnum("AnyStructure", [*STRUCTURES, "auto"])  # type: ignore[misc]
NoiseName = enum.StrEnum("NoiseName", [*NOISES])  # type: ignore[misc]


def _reading(*names: str, text: str, default: str | bool = False) -> Any:
    return Option(*names, help=text, show_default=default, rich_help_panel="Reading")


def written(text: str, default: str | bool = False) -> Any:
    return Option(help=text, show_default=default, rich_help_panel="Results", dir_okay=False)


_COLUMN = "A column's name, or its position from 0. Repeat it for several."
Inputs = Annotated[list[str], _reading("--input", "-u", text=_COLUMN)]
Outputs = Annotated[list[str], _reading("--output", "-y", text=_COLUMN)]
OwnInputs = Annotated[
    list[str] | None, _reading("--input", "-u", text=_COLUMN, default="as fitted")
]
OwnOutputs = Annotated[
    list[str] | None, _reading("--output", "-y", text=_COLUMN, default="as fitted")
]
Step = Annotated[
    float | None, _reading(text="The time between rows.", default="by the stamps, or 1")
]
Time = Annotated[
    str | None, _reading(text="The column of time stamps.", default="found by its name")
]
NoTime = Annotated[bool, _reading("--no-time", text="Ignore any time stamps.")]
Past = Annotated[float | None, _reading(text="The input before the first row.", default="unknown")]

Saved = Annotated[Path, Argument(exists=True, dir_okay=False, help="A model that fit saved.")]
Noise = Annotated[NoiseName, Option(case_sensitive=False, help="The noise on the output.")]
HoldOut = Annotated[
    float,
    Option(min=0, max=0.9, help="The share to validate on, before all is fitted. 0 skips that."),
]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, help="Seed of the random numbers.")]
Json = Annotated[
    bool, Option("--json", help="Print JSON in place of text.", rich_help_panel="Results")
]
Report = Annotated[Path | None, written("Write an HTML page, with every plot.")]


class Reading(NamedTuple):
    inputs: list[str] | None
    outputs: list[str] | None
    dt: float | None
    time: str | None
    no_time: bool
    past: float | None

    def read(self, file: Path) -> sid.Data:
        time = False if self.no_time else self.time
        return sid.read(file, self.inputs, self.outputs, dt=self.dt, time=time, past=self.past)  # type: ignore[arg-type]


def check_targets(sources: Iterable[Path], targets: list[tuple[Any, tuple[str, ...]]]) -> None:
    """Each target goes with its allowed endings. Checked first, so that a slip costs no fit."""
    taken = {_identity(path): "an input" for path in sources}
    for path, endings in targets:
        if path is None:
            continue
        if clash := taken.get(_identity(path)):
            raise ValueError(f"Writing {path} would overwrite {clash}.")
        if path.suffix.lower() not in endings:
            raise ValueError(f"The name {path} must end in {' or '.join(endings)}.")
        if not path.parent.is_dir():
            raise ValueError(f"There is no folder {path.parent} for {path.name}.")
        taken[_identity(path)] = "another result"


def _identity(path: Path) -> object:
    """Two paths can be one file, by a link or by their letter case."""
    return (path.stat().st_dev, path.stat().st_ino) if path.exists() else path.resolve()
