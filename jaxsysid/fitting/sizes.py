"""Choosing the sizes that the user left open. This runs outside any trace."""

import functools
from typing import NamedTuple

import jax
import numpy as np

from jaxsysid._compiling import compiled
from jaxsysid.data import Experiments
from jaxsysid.methods.derivatives import solved
from jaxsysid.methods.mode import Mode, find_mode
from jaxsysid.models import scales, wiring
from jaxsysid.models.block import Misfit
from jaxsysid.models.cascade import Cascade
from jaxsysid.models.wiring import OUTPUT
from jaxsysid.record import MOST_ENTRIES, Record, check_size
from jaxsysid.residuals import correlation_time
from jaxsysid.status import Progress

WORTHWHILE = 2.0  # nats of evidence
NOTICEABLE = 2e-3  # nats for each sample: that share of the errors' size
NEAR_EXACT = 5e-4  # a size of errors, relative to the output's spread, that needs no larger model


@compiled()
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
    """Enlarge the open filters, then the other blocks, while they ask and the evidence rises.

    Return the best mode, and whether a block that should have grown had no room to.
    """

    def attempt(model: Cascade) -> _Attempt:
        progress(f"Searching for the best {model}")
        mode, misfits = jax.device_get(examined(model, experiments))
        return _Attempt(mode, [Misfit(*m).until_last(mode.weigh.each > 0) for m in misfits])

    def enlarged(latest: _Attempt, indices: list[int]) -> tuple[Cascade | None, bool]:
        """With the sizes that these blocks ask for, if any may grow; and whether one may not."""
        model, cramped = latest.mode.model, False
        longest = max(len(np.trim_zeros(np.isfinite(e.y), "b")) for e in experiments)
        for i in indices:
            block = model.blocks[i]
            wanted = block.next_size(latest.misfits[i])
            trials = [
                model.with_block(i, block.resized(n))
                for n in block.LADDER
                if block.size < n <= wanted
            ]
            roomy = [
                m
                for m in trials
                if m.blocks[i].memory < longest and entries(m, experiments) <= MOST_ENTRIES
            ]
            cramped |= block.DYNAMIC and wanted > block.size and not roomy
            model = roomy[-1] if roomy else model
        return (None if model is latest.mode.model else model), cramped

    check_size(entries(model, experiments), model)
    best, cut_off = attempt(model), False
    for dynamic in True, False:
        latest, indices = best, [i for i in open_blocks if dynamic == model.blocks[i].DYNAMIC]
        while not _near_exact(latest.mode.model, latest.misfits[0].residual):
            larger, cramped = enlarged(latest, indices)
            if larger is None:
                cut_off |= cramped
                break
            previous, latest = latest, attempt(larger)
            # One that is not yet better may lead on: a cut-off response leaves correlated errors.
            if not latest.mode.evidence > previous.mode.evidence + _worthwhile(latest.mode):
                break
            if _improves(latest, best):
                best = latest
            elif previous is best and (between := _between(best.mode.model, larger)):
                best = middle if _improves(middle := attempt(between), best) else best
    return best.mode, cut_off


def _between(small: Cascade, large: Cascade) -> Cascade | None:
    """With the first rung that was skipped on the way, if there is one."""
    pairs = list(zip(small.blocks, large.blocks, strict=True))
    if not any(b.size > 2 * a.size for a, b in pairs):
        return None
    return small.with_blocks(a.resized(2 * a.size) if b.size > a.size else a for a, b in pairs)


def _near_exact(model: Cascade, residual: np.ndarray) -> bool:
    """Also true of a failed fit, which no size would mend."""
    return not residual.std() * model.noise.std > NEAR_EXACT * model.units.spread


def _worthwhile(mode: Mode) -> float:
    return max(WORTHWHILE, NOTICEABLE * float(mode.weigh.samples))


def _improves(trial: _Attempt, best: _Attempt) -> bool:
    """Compare evidences. Correlated errors count for less, or long responses would fit them."""
    time, before = (correlation_time(own.misfits[0].residual) for own in (trial, best))
    if trial.mode.weigh.samples < 0.9 * best.mode.weigh.samples:  # it put much down to the past
        time = max(time, (time * before) ** 0.5)
    overcounted = float(trial.mode.likelihood - best.mode.likelihood) * (1 - 1 / time)
    gain = float(trial.mode.evidence - best.mode.evidence) - max(overcounted, 0)
    return gain > _worthwhile(trial.mode)


@compiled()
def examined(model: Cascade, experiments: Experiments) -> tuple[Mode, list[tuple]]:
    """The mode, and the fields of each block's `Misfit`."""
    mode = search(model, experiments)
    model, record = mode.model, Record(experiments, model.memory)
    inputs = model.block_inputs(record.u)
    residual, rescale = model.noise.linearised(
        record.y, model.output(model.lead(record.u)), mode.weigh
    )
    pulls, misfits = {OUTPUT: jax.vjp(rescale, residual)[1](residual)[0] * model.units.spread}, []
    for i, (source, sink) in reversed(list(enumerate(wiring.edges(model.tree)))):
        block, at = model.blocks[i], model.parts[i]
        standard = block.input_units.standardise(inputs[i])
        output, pull_back = jax.vjp(functools.partial(block.evaluate, block.coefficients), standard)
        pull = scales.extended(pulls[sink], output)
        misfits.append((standard, residual, pull, mode.line.information[at, at]))
        pulls[source] = pulls.get(source, 0) + pull_back(pull)[0]
    return mode, misfits[::-1]
