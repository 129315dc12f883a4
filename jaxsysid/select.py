"""`select`: rank candidate structures, and fit the best."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from jaxtyping import PRNGKeyArray

from jaxsysid._compiling import hurried
from jaxsysid._linalg import one_blas_thread
from jaxsysid._tools import is_traced
from jaxsysid.data import Data, each_output, unnamed
from jaxsysid.estimates.base import Estimate
from jaxsysid.fit import checked_arguments, checked_data, fit, is_small
from jaxsysid.fitting import blocks, ranking
from jaxsysid.methods.method import Method
from jaxsysid.models import structures
from jaxsysid.models.block import Block
from jaxsysid.models.cascade import Cascade
from jaxsysid.models.noise import Bernoulli, Gaussian, Noise, Poisson
from jaxsysid.status import Progress

Candidate = Cascade | Block


class Row(NamedTuple):
    name: str
    model: str  # with the sizes that were chosen
    score: float  # nats below the best
    error: float  # of a free run, over the output's spread: on the fitted or the held-out samples


class Selection(NamedTuple):
    table: list[Row]  # the best first
    best: Estimate  # of that candidate, on all the data

    @property
    def winner(self) -> str:
        return self.table[0].name

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def __str__(self) -> str:
        width = max(len(row.name) for row in self.table) + 2
        lines = [
            f"{r.name:<{width}} {r.score:>9.1f} {r.error:>8.4f}  {r.model}" for r in self.table
        ]
        return "\n".join([f"{'':<{width}} {'score':>9} {'error':>8}  model", *lines])


def select(
    data: Data | Sequence[Data],
    candidates: Sequence[Candidate] | Mapping[str, Candidate] | None = None,
    method: Method | None = None,
    *,
    key: PRNGKeyArray | None = None,
    by: Literal["evidence", "held-out"] = "evidence",
    noise: Noise | None = None,
    progress: Progress | None = None,
) -> Selection:
    """Rank block models by their evidence, or by their error on the last quarter of each record.

    The default candidates are the five named structures, with this `noise`. The winner is then
    fitted by `method`, to all the data.
    """
    if by not in ("evidence", "held-out"):
        raise ValueError(f'by must be "evidence" or "held-out", not {by!r}.')
    if candidates is None:
        candidates = {name: make(noise=noise) for name, make in structures.NAMED.items()}
    elif noise is not None:
        raise ValueError("noise is for the default candidates. Give each of yours its own.")
    named = list(candidates.items()) if isinstance(candidates, Mapping) else candidates
    if not isinstance(named, Sequence) or not named:
        raise TypeError("candidates must be a list or a dict of block models, after the data.")
    named = [(str(x[0]), x[1]) if isinstance(x, tuple) else (_name(x), x) for x in named]
    if not all(isinstance(model, Candidate) for _, model in named):
        raise TypeError("select ranks block models, such as Wiener() and Hammerstein().")
    models: list = [checked_arguments(model, method, key)[0] for _, model in named]
    if len({isinstance(model.noise, Poisson | Bernoulli) for model in models}) > 1:
        raise ValueError("Probabilities of counts and densities cannot be ranked together.")
    for model in models:
        if is_traced((experiments := checked_data(model, data), model)):
            raise ValueError("select runs on the host, and not under jit, vmap or grad.")
        blocks.check(model, experiments)
    report = progress or (lambda stage: None)
    small = is_small(experiments) and any(model.open_blocks for model in models)
    with hurried(small), one_blas_thread():
        outputs = [
            ranking.ranked(models, own, by == "held-out", report)
            for own in each_output(unnamed(experiments))
        ]
    scores = np.sum([[entry.score for entry in own] for own in outputs], axis=0)
    errors = np.mean([[entry.error for entry in own] for own in outputs], axis=0)
    order = np.argsort(-scores, kind="stable")
    table = [
        Row(
            named[i][0],
            "; ".join(own[i].model for own in outputs),
            float(scores[i] - scores.max()),
            float(errors[i]),
        )
        for i in order
    ]
    return Selection(table, fit(models[order[0]], data, method, key=key, progress=progress))


def _name(model: Candidate) -> str:
    noise = getattr(model, "noise", Gaussian())
    kind = "AR" if isinstance(noise, Gaussian) and noise.order else type(noise).__name__
    return f"{model}" + f", {kind}" * (kind != "Gaussian")
