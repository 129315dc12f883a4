"""Choosing the sizes that the user left open. This runs outside any trace."""

from collections.abc import Callable

import jax
import numpy as np

from jaxsysid._tools import precise, replace
from jaxsysid.data import Experiments
from jaxsysid.methods.mode import Mode, find_mode
from jaxsysid.methods.problem import Problem
from jaxsysid.models.block import Misfit
from jaxsysid.models.cascade import Cascade
from jaxsysid.record import Record
from jaxsysid.scores import correlation_time

MOST_ENTRIES = 250_000_000  # samples times coefficients: the Jacobian is held in memory
WORTHWHILE = 2.0  # nats of evidence, for independent errors
NEAR_EXACT = 1e-3  # a noise level, relative to the output's spread, that needs no larger model

Progress = Callable[[str], None]


@jax.jit
@precise
def search(model: Cascade, experiments: Experiments) -> Mode:
    return find_mode(model, Record(experiments, model.memory))


def entries(model: Cascade, experiments: Experiments) -> int:
    return model.size * sum(len(e.u) + model.memory for e in experiments)


def fewest_samples(model: Cascade) -> int:
    """The priors make up for fewer samples than coefficients, but not for any number."""
    return max(16, model.size // 4)


def with_first_sizes(model: Cascade, experiments: Experiments) -> Cascade:
    samples = sum(int(np.isfinite(e.y).sum()) for e in experiments)
    return model.with_blocks(b if b.size else b.resized(b.first_size(samples)) for b in model.blocks)


def grow(
    model: Cascade, open_blocks: list[int], experiments: Experiments, progress: Progress
) -> tuple[Mode, bool]:
    """Enlarge one open block at a time, while its misfit asks for it and the evidence rises.

    Return the last mode, and whether a block that should have grown had no room to.
    """
    longest = max(len(e.u) for e in experiments)

    def attempt(model: Cascade) -> tuple[Mode, list[Misfit]]:
        progress(f"Searching for the best {model}")
        mode = search(model, experiments)
        return mode, jax.device_get(_misfits(mode, experiments))

    mode, misfits = attempt(model)
    growing, cramped = list(open_blocks), False
    while growing and mode.model.noise.std > NEAR_EXACT * mode.model.blocks[-1].output_units.spread:
        i = growing[0]
        block = mode.model.blocks[i]
        wanted = block.next_size(misfits[i])
        larger = [mode.model.with_block(i, block.resized(n)) for n in block.LADDER if block.size < n <= wanted]
        larger = [m for m in larger if m.memory < longest and entries(m, experiments) <= MOST_ENTRIES]
        cramped |= wanted > block.size and not larger
        if larger:
            trial, trial_misfits = attempt(larger[-1])
            if trial.evidence > mode.evidence + WORTHWHILE * correlation_time(trial_misfits[i].residual):
                mode, misfits = trial, trial_misfits
                continue
        growing.pop(0)
    return mode, cramped


@jax.jit
@precise
def _misfits(mode: Mode, experiments: Experiments) -> list[Misfit]:
    model = mode.model
    record = Record(experiments, model.memory)
    problem = replace(Problem.of(model, record), weight=mode.weight)
    residual = problem.errors(model) / model.noise.std
    inputs, pull, misfits = [record.u, *model.outputs(problem.lead)], residual * mode.weight, []
    for block, x, at in reversed(list(zip(model.blocks, inputs, model.parts, strict=False))):
        standard = block.input_units.standardise(x)
        information = mode.line.information[at, at]
        misfits.append(Misfit(standard, residual, pull, information, mode.freedom[at].sum()))
        (pull,) = jax.vjp(lambda x, block=block: block.evaluate(block.coefficients, x), standard)[1](pull)
    return misfits[::-1]
