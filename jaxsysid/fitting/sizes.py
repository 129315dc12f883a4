"""Choosing the sizes that the user left open. This runs outside any trace."""

import functools
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from jaxsysid._tools import precise, replace
from jaxsysid.data import Experiments
from jaxsysid.methods.derivatives import solved
from jaxsysid.methods.mode import Mode, find_mode
from jaxsysid.methods.problem import Problem
from jaxsysid.models.block import Misfit
from jaxsysid.models.cascade import Cascade
from jaxsysid.record import MOST_ENTRIES, Record
from jaxsysid.scores import correlation_time
from jaxsysid.status import Progress

WORTHWHILE = 2.0  # nats of evidence
NEAR_EXACT = 3e-3  # a noise level, relative to the output's spread, that needs no larger model


@jax.jit
@precise
def search(model: Cascade, experiments: Experiments) -> Mode:
    return solved(find_mode, model, Record(experiments, model.memory))


def entries(model: Cascade, experiments: Experiments) -> int:
    return model.size * sum(len(e.u) + model.memory for e in experiments)


def fewest_samples(model: Cascade) -> int:
    """The priors make up for fewer samples than coefficients, but not for any number."""
    return max(16, model.size // 4)


class _Attempt(NamedTuple):
    mode: Mode
    misfits: list[Misfit]


def grow(
    model: Cascade, open_blocks: list[int], experiments: Experiments, progress: Progress
) -> tuple[Mode, bool]:
    """Enlarge each open block in turn, for as long as its misfit asks and the evidence rises.

    Return the best mode, and whether a block that should have grown had no room to.
    """

    def attempt(model: Cascade) -> _Attempt:
        progress(f"Searching for the best {model}")
        mode = search(model, experiments)
        misfits = [Misfit(*m) for m in jax.device_get(_misfits(mode, experiments))]
        return _Attempt(
            mode, [misfit.until_last(np.asarray(mode.weight) > 0) for misfit in misfits]
        )

    def has_room(model: Cascade) -> bool:
        longest = max(len(np.trim_zeros(np.isfinite(e.y), "b")) for e in experiments)
        return model.memory < longest and entries(model, experiments) <= MOST_ENTRIES

    best, cramped = attempt(model), False
    for i in open_blocks:
        latest = best
        while not _near_exact(model := latest.mode.model):
            block = model.blocks[i]
            wanted = block.next_size(latest.misfits[i])
            rungs = [size for size in block.LADDER if block.size < size <= wanted]
            larger = list(filter(has_room, (model.with_block(i, block.resized(n)) for n in rungs)))
            if not larger:
                cramped |= wanted > block.size and block.memory > 0
                break
            previous, latest = latest, attempt(larger[-1])
            # One that is not yet better may lead on: a cut-off response leaves correlated errors.
            if not latest.mode.evidence > previous.mode.evidence + WORTHWHILE:
                break
            if _improves(latest.mode, best.mode, latest.misfits[i].residual):
                best = latest
    return best.mode, cramped


def _near_exact(model: Cascade) -> bool:
    """Also true of a failed fit, which no size would mend."""
    return not model.noise.std > NEAR_EXACT * model.blocks[-1].output_units.spread


def _improves(trial: Mode, mode: Mode, errors: np.ndarray) -> bool:
    """Compare evidences. Correlated errors count for less, or long responses would fit them."""
    overcounted = float(trial.likelihood - mode.likelihood) * (1 - 1 / correlation_time(errors))
    return bool(trial.evidence - mode.evidence - max(overcounted, 0) > WORTHWHILE)


@jax.jit
@precise
def _misfits(mode: Mode, experiments: Experiments) -> list[tuple[Array, Array, Array, Array]]:
    """The fields of each block's `Misfit`."""
    model = mode.model
    record = Record(experiments, model.memory)
    problem = replace(Problem.of(model, record), weight=mode.weight)
    residual = problem.errors(model) / model.noise.std
    inputs, pull, misfits = [record.u, *model.outputs(problem.lead)], residual * mode.weight, []
    for block, x, at in reversed(list(zip(model.blocks, inputs, model.parts, strict=False))):
        standard = block.input_units.standardise(x)
        information = mode.line.information[at, at]
        misfits.append((standard, residual, pull, information))
        _, pull_back = jax.vjp(functools.partial(block.evaluate, block.coefficients), standard)
        (pull,) = pull_back(pull)
    return misfits[::-1]
