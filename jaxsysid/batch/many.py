"""`fit_many`: one fit for each of many data sets."""

import collections
import contextlib
import functools
import itertools
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import rich.console
import rich.progress
from jaxtyping import PRNGKeyArray

from jaxsysid._tools import take, under_trace
from jaxsysid.batch.chunk import Chunk, Settings, fit_chunk
from jaxsysid.batch.folder import Program, Shelf, claim, digest
from jaxsysid.batch.groups import Group, grouped
from jaxsysid.batch.hardware import Hardware
from jaxsysid.batch.results import Estimates
from jaxsysid.data import Data, Experiments, unnamed
from jaxsysid.fit import Model, checked_arguments, checked_data, family
from jaxsysid.methods.method import Method

Report = Callable[[int, int], object]  # told how many members are done, and of how many

SAME = "Every process must call fit_many with the same arguments, and see the same folder."
COMPILATION = 4e7  # entries that a core fits in the time that it takes to compile a fit


def fit_many(
    model: Model,
    datasets: Sequence[Data | Sequence[Data]],
    method: Method | None = None,
    *,
    key: PRNGKeyArray | None = None,
    memory: float | None = None,
    devices: Sequence[Any] | None = None,
    folder: str | os.PathLike | None = None,
    progress: bool | Report = True,
) -> Estimates:
    """Fit `model` to each data set on its own. A member that fails is flagged in `.ok`.

    Member `i` is `fit` with the key `jax.random.fold_in(key, i)`, whatever the other settings.
    The work goes in chunks to all `devices`, and on a CPU to every core. `memory` bounds what the
    chunks use, in bytes: by default 2 GB on a CPU, and half of each GPU. A `folder` keeps finished
    chunks, so that the same call resumes a run that was killed. `progress` shows a bar in a
    terminal, or is a function of how many members are done and how many there are.
    """
    model, method, key = checked_arguments(model, method, key)
    if not isinstance(datasets, Sequence):
        raise TypeError("datasets must be a list, with one Data or list of Data for each system.")
    members = [checked_data(model, data) for data in datasets]
    if under_trace():
        raise ValueError("fit_many runs on the host. Inside a trace, use jax.vmap over fit.")
    settings = jax.device_get(Settings(model, method, key))
    hardware = Hardware(devices, memory)
    if hardware.shared and family(model).is_open(model):
        raise ValueError(f"Across processes every size must be given, but {model} leaves one open.")
    hardware.agree(lambda: digest((members, settings)), SAME)
    with _reporter(progress, len(members), hardware.leads) as report:
        run = _Run(members, hardware, None if folder is None else Path(folder), report)
        run.fit(settings, range(len(members)))
    if run.doubts:
        first = min(run.doubts)
        message = f"{len(run.doubts)} of the estimates have a .warning. For member {first}, "
        warnings.warn(message + run.doubts[first], stacklevel=2)
    return Estimates(run.chunks, members)


class _Run:
    def __init__(
        self, members: list[Experiments], hardware: Hardware, folder: Path | None, report: Report
    ) -> None:
        self.members, self.hardware, self.folder, self.report = members, hardware, folder, report
        self.chunks: list[Chunk] = []
        self.doubts: dict[int, str] = {}
        self.done = 0

    def fit(self, settings: Settings, indices: Iterable[int]) -> None:
        """Fit these members, and then again those whose trouble has a remedy."""
        (model, method, _), kind = settings, family(settings.model)
        remedies, retries = {}, collections.defaultdict(list)
        for group in grouped(self.members, indices, functools.partial(self._spare, settings)):
            with self._fitting(settings, group) as chunks:
                for chunk in chunks:
                    self.chunks.append(chunk)
                    self.done += len(chunk.group.indices)
                    for row in np.flatnonzero(kind.troubled(chunk.estimates)):
                        index, estimate = chunk.group.indices[row], take(chunk.estimates, row)
                        if cure := kind.remedy(
                            model, unnamed(self.members[index]), method, estimate
                        ):
                            remedies[form := jax.tree.structure(cure)] = cure
                            retries[form].append(index)
                            self.done -= 1
                        elif estimate.ok and (doubt := estimate.warning):
                            self.doubts[index] = doubt
                    self.report(self.done, len(self.members))
        # In an order that does not depend on how the members were chunked.
        for form in sorted(remedies, key=lambda form: min(retries[form])):
            self.fit(Settings._make((*remedies[form], settings.key)), sorted(set(retries[form])))

    def _spare(self, settings: Settings, member: Experiments) -> float:
        """How many samples of padding cost less than one more compilation."""
        kind, (model, method, _) = family(settings.model), settings
        entries = kind.entries(kind.sized(model, member), member, method)
        speed = 1 if self.hardware.cpu else 100
        samples = sum(len(e.y) for e in member)
        return kind.ignores_padding(model, method) * speed * COMPILATION * samples / entries

    @contextlib.contextmanager
    def _fitting(self, settings: Settings, group: Group) -> Iterator[Iterable[Chunk]]:
        """A group's chunks: those that the folder has, and then the rest as they finish."""
        (model, method, _), kind = settings, family(settings.model)
        first, shelf, kept = self.members[group.indices[0]], None, []
        program = functools.cache(lambda: Program(settings, group, first))
        if self.folder is not None:
            if not self.chunks:
                claim(self.folder, self.members, settings, program(), self.hardware.leads)
            shelf = Shelf(self.folder, program(), group)
            kept = shelf.finished()
        left = group.indices[~np.isin(group.indices, [i for c in kept for i in c.group.indices])]
        entries = kind.entries(kind.sized(model, first), group.padded(first), method)
        layout = self.hardware.layout(
            len(group.indices), kind.COPIES * entries, kind.cpu_width(model, entries)
        )
        self.hardware.agree(lambda: digest((program().digest, layout, left)), SAME)
        size = 1 if kind.is_open(model) else layout.chunk

        def job(start: int) -> Chunk:
            indices = left[start : start + size]
            chunk = fit_chunk(settings, self.members, group, self.hardware.mesh, layout, indices)
            if shelf is not None and self.hardware.leads:
                shelf.keep(chunk)
            return chunk

        with self.hardware.running(job, range(0, len(left), size), layout.threads) as fresh:
            yield itertools.chain(kept, fresh)


@contextlib.contextmanager
def _reporter(progress: bool | Report, total: int, leads: bool) -> Iterator[Report]:
    if callable(progress):
        yield progress
        return
    console = rich.console.Console(stderr=True)
    if not (progress and (console.is_terminal or console.is_jupyter) and leads):
        yield lambda done, total: None
        return
    columns = *rich.progress.Progress.get_default_columns(), rich.progress.MofNCompleteColumn()
    with rich.progress.Progress(*columns, console=console, transient=True) as bar:
        task = bar.add_task("Fitting", total=total)
        yield lambda done, _: bar.update(task, completed=done)
