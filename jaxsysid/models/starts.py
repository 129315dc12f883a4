"""Where the search begins: every combination of the guesses at each depth of a model."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from jaxsysid._tools import replace, stack
from jaxsysid.models import lags, scales
from jaxsysid.models.block import Block, Mask, Signal, Units
from jaxsysid.models.cascade import Cascade, Lead
from jaxsysid.models.static import Static
from jaxsysid.models.wiring import OUTPUT, Junction

Guess = dict[int, Block]

MOST_STARTS = 8  # past these, deeper blocks take their first guess alone


def starts(model: Cascade, lead: Lead, y: Signal, mask: Mask) -> Cascade:
    """A stack of models, of which the first is this one."""
    found, by_depth = stack([model]), sorted(model.junctions, key=lambda junction: junction.depth)
    for _, level in itertools.groupby(by_depth, lambda junction: junction.depth):
        most = max(MOST_STARTS // len(found.noise.std), 1)
        options = functools.partial(_options, list(level), lead, y, mask, most)
        found = jax.tree.map(
            lambda x: x.reshape(len(x) * x.shape[1], *x.shape[2:]), jax.vmap(options)(found)
        )
    own = model.with_blocks(block.started(block.coefficients) for block in model.blocks)
    return jax.tree.map(lambda a, b: jnp.concatenate([jnp.asarray(a)[None], b]), own, found)


def split(fitted: Cascade, model: Cascade) -> Cascade:
    """A model of equal branches, from a fit of one.

    Each copy's first filter lags a sample more, and its knots fall between those of the others.
    """
    first = next((i for i, block in enumerate(fitted.blocks) if block.DYNAMIC), 0)

    def copy(k: int, i: int, placed: Block) -> Block:
        block = fitted.blocks[i]
        if i in fitted.tails:
            return replace(block.scaled(jnp.array(k == 0, float)), output_units=placed.output_units)
        if isinstance(block, Static) and not block.rigid:
            nudge = Units((k + 1) // 2 * (-1) ** k * 2 / block.size / len(model.branches), 1)  # type: ignore[arg-type]
            return replace(block, input_units=nudge.through(block.input_units)).resembling(block)
        return _later(block, k) if i == first else block

    branches = enumerate(model.branches)
    blocks = [copy(k, i, block) for k, branch in branches for i, block in enumerate(branch.blocks)]
    return replace(model.with_blocks(blocks), noise=fitted.noise)


def sharing_a_delay(model: Cascade) -> tuple[tuple[int, ...], int] | None:
    """The first filters that have another in series after them, and that one."""
    for junction in model.junctions:
        later = [i for i in junction.later if model.blocks[i].DYNAMIC]
        if later and scales.filtered(model, junction):
            return junction.before, min(later)
    return None


def handed_on(model: Cascade, lags: ArrayLike) -> Cascade:
    """With so many samples of that delay moved from the first filters to the next."""
    if not (filters := sharing_a_delay(model)):
        return model
    model = model.changed(filters[0], lambda block: _later(block, -jnp.asarray(lags)))
    return model.changed([filters[1]], lambda block: _later(block, lags))


def _later(block: Block, lags: ArrayLike) -> Block:
    source = jnp.arange(block.size) - lags
    taps = block.coefficients.at[source].get(mode="fill", fill_value=0, wrap_negative_indices=False)
    return block.with_coefficients(taps)


def _options(
    level: list[Junction], lead: Lead, y: Signal, mask: Mask, most: int, model: Cascade
) -> Cascade:
    if level[0].depth > 1:
        if level[0].name == OUTPUT and not any(model.blocks[i].DYNAMIC for i in model.tails):
            return stack([model])
        model = scales.settled(model, lead, mask, keep=False)
    guesses = [_guesses(model, junction, lead, y, mask) for junction in level]
    # Junctions that are fed alike take different guesses, or they would stay alike.
    feeds = [[model.sources[i] for i in junction.before] for junction in level]
    turns = [feeds[:k].count(feed) for k, feed in enumerate(feeds)]

    def option(k: int) -> Cascade:
        pairs = zip(guesses, turns, strict=True)
        chosen = {i: b for own, turn in pairs for i, b in own[(k + turn) % len(own)].items()}
        return model.with_blocks(chosen.get(i, block) for i, block in enumerate(model.blocks))

    return stack([option(k) for k in range(min(max(map(len, guesses)), most))])


def _guesses(model: Cascade, junction: Junction, lead: Lead, y: Signal, mask: Mask) -> list[Guess]:
    """Filters are guessed together, from their inputs and the model's output."""
    blocks, last = model.blocks, junction.name == OUTPUT
    filters = [i for i in junction.before if blocks[i].DYNAMIC]
    if not filters:
        curves = [] if last else [lambda x: x, _bowl]
        return [{i: blocks[i].traced(f) for i in junction.before} for f in curves] or [{}]  # type: ignore[attr-defined]
    signals, sizes = model.signals(lead), [blocks[i].size for i in filters]
    design = jnp.concatenate([model.design(i, lead, signals)[:, -len(y) :] for i in filters])
    ages = np.concatenate([np.arange(size) / size for size in sizes])

    def started(taps: Array) -> Guess:
        parts = jnp.split(taps, np.cumsum(sizes[:-1], dtype=int))
        return {i: blocks[i].started(part) for i, part in zip(filters, parts, strict=True)}

    responses = lags.first_responses(design, ages, y, mask, even=not last)
    signs = (1,) if last or scales.symmetric(model) else (1, -1)
    found = [started(sign * taps) for taps in responses for sign in signs]
    if any(blocks[i].DYNAMIC for i in junction.later):  # a later filter may hold all the memory
        found.insert(1, {i: b.with_coefficients(jnp.eye(b.size)[0]) for i, b in found[0].items()})
    return found


def _bowl(x: Array) -> Array:
    return 4 * x**2 - 0.4
