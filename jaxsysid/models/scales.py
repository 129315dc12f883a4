"""Units, and the scale and level that the blocks on the two sides of a junction share."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxsysid._tools import Scalar, choose, replace, rms
from jaxsysid.models.block import Block, Mask, Signal, Units
from jaxsysid.models.cascade import Cascade, Input, Lead
from jaxsysid.models.wiring import Junction

LEAST_GAIN = 0.1  # at rest, of a unit-norm response that can carry the output's level


def rigid(model: Cascade) -> bool:
    return any(block.rigid for block in model.blocks)


def symmetric(model: Cascade) -> bool:
    return all(block.symmetric for block in model.blocks)


def centred(model: Cascade) -> bool:
    """Whether signals can be centred without changing what the model can express."""
    return not rigid(model) and not all(block.DYNAMIC for block in model.blocks)


def placed(model: Cascade, u: Input, y: Signal, mask: Mask) -> Cascade:
    """The model with the units of its two ends taken from the data."""
    model = model.with_blocks(
        block.placed(model.read(u, i), extended(mask, u), centred(model)) if source < 0 else block
        for i, (block, source) in enumerate(zip(model.blocks, model.sources, strict=True))
    )
    units, level = model.noise.units(y, mask, centred(model)), jnp.zeros(())
    model = model.changed(
        model.tails, lambda b: replace(b, output_units=units._replace(level=level))
    )
    model = model.with_block(-1, replace(model.blocks[-1], output_units=units))
    return replace(model, noise=model.noise.afresh(units.spread / 2))


def settled(
    model: Cascade, lead: Lead, mask: Mask, slack: float = 0.1, keep: bool = True
) -> Cascade:
    """The model with each inner signal at its proper gain, and the next blocks placed on it.

    With `keep`, a block that moves keeps its curve, unless one linear solve will find it again.
    """
    for junction in model.junctions[:-1]:
        if rigid(model) and filtered(model, junction):
            gain = 1 / jnp.linalg.norm(_gains(model, junction.before))
            model = model.changed(junction.before, lambda b, gain=gain: b.scaled(gain))  # type: ignore[misc]
        x = model.signals(lead)[junction.name]
        for i in junction.after:
            old = model.blocks[i]
            new = old.following(x, extended(mask, x), slack)
            if keep and not (old.DYNAMIC or old.rigid or (old.LINEAR and i in model.tails)):
                moved = new.input_units.spread != old.input_units.spread
                new = choose(moved, new.resembling(old), new)  # type: ignore[attr-defined]
            model = model.with_block(i, new)
    return model


def sizes(model: Cascade, lead: Lead, mask: Mask) -> Float[Array, " inner"]:
    """Of each inner signal, as its blocks give it before any units."""
    signals = model.signals(lead)
    inner = (_own(model, junction, signals[junction.name]) for junction in model.junctions[:-1])
    return jnp.array([rms(x, extended(mask, x)) for x in inner], float)


def with_sizes(model: Cascade, lead: Lead, mask: Mask, wanted: Float[Array, " inner"]) -> Cascade:
    """With the blocks before each inner junction scaled to give such a signal from their input."""
    if rigid(model):
        return model
    for junction, gain in zip(model.junctions, wanted / sizes(model, lead, mask), strict=False):
        model = model.changed(junction.before, lambda b, gain=gain: b.scaled(gain))  # type: ignore[misc]
    return model


def floats(model: Cascade, junction: Junction) -> bool:
    """Whether a shift of its signal could be undone by a later block."""
    groups = junction.before, junction.later
    return not rigid(model) and all(any(not model.blocks[i].DYNAMIC for i in g) for g in groups)


def pin_count(model: Cascade) -> int:
    return sum(1 + floats(model, junction) for junction in model.junctions[:-1])


def pins(model: Cascade, lead: Lead, mask: Mask) -> Float[Array, "pins size"]:
    """Rows `a` such that holding `a @ coefficients` fixes each inner signal's scale, and level.

    A rigid block fixes the norm of the coefficients before it. Otherwise the signal's own size
    is held, which the data determine even where they say little of the coefficients.
    """
    found = [jnp.zeros((0, model.size))]
    for junction in model.junctions[:-1]:

        def signal(parts: list[Array], junction: Junction = junction) -> Signal:
            moved = model
            for i, part in zip(junction.before, parts, strict=True):
                moved = moved.with_block(i, model.blocks[i].with_coefficients(part))
            return moved.signals(lead)[junction.name]

        before = [model.blocks[i] for i in junction.before]
        x, pull_back = jax.vjp(signal, [jnp.asarray(block.coefficients) for block in before])
        on, gains = extended(mask, x), _gains(model, junction.before)
        x = jnp.where(on, x - sum(block.output_units.level for block in before), 0)
        row = gains if rigid(model) else jnp.concatenate(*pull_back(x))
        own = [row / (row @ gains)]
        if floats(model, junction):
            own.append(jnp.concatenate(*pull_back(on / (on.sum() * rms(x, on)))))
        empty = jnp.zeros((len(own), model.size))
        found.append(empty.at[:, model.places(junction.before)].set(jnp.stack(own)))
    return jnp.concatenate(found)


def conventional(model: Cascade) -> Cascade:
    """The same map, with each inner signal in the units in which it is reported.

    A filter that feeds a junction becomes a plain convolution of unit norm, and so does one that
    follows a static block. Where the sign is free, its largest tap is positive.
    """
    for junction in model.junctions[:-1]:
        after = [model.blocks[i] for i in junction.after]
        if filtered(model, junction):
            before = [model.blocks[i] for i in junction.before]
            units = Units(sum(map(at_rest, before)), _signed_norm(model, junction.before))  # type: ignore[arg-type]
        elif all(block.DYNAMIC for block in after):
            units = Units(jnp.zeros(()), 1 / _signed_norm(model, junction.after))
            if junction.after == model.tails[-1:]:  # the static block takes over the output's level
                gain = after[0].taps.sum()  # type: ignore[attr-defined]
                passes = jnp.abs(gain * units.spread) > LEAST_GAIN
                units = units._replace(
                    level=-passes.astype(float) * at_rest(after[0]) / jnp.where(passes, gain, 1)
                )
        else:
            continue
        model = _in_units(model, junction, units)
    return model


def extents(inputs: list[Signal], mask: Mask) -> Float[Array, "blocks 2"]:
    """The least and the greatest input of each block, where `mask` holds."""
    x = jnp.stack([own[-len(mask) :] for own in inputs])
    low, high = x.min(1, initial=jnp.inf, where=mask), x.max(1, initial=-jnp.inf, where=mask)
    return jnp.column_stack([low, high])


def extended(mask: Mask, x: Array) -> Mask:
    """The mask over the output, for a signal that begins earlier."""
    return jnp.pad(mask, (len(x) - len(mask), 0))


def _in_units(model: Cascade, junction: Junction, units: Units) -> Cascade:
    for i in junction.before:
        own = units if i == junction.before[-1] else units._replace(level=jnp.zeros(()))
        block = model.blocks[i]
        model = model.with_block(i, replace(block, output_units=block.output_units.within(own)))
    return model.changed(
        junction.after, lambda block: replace(block, input_units=block.input_units.within(units))
    )


def filtered(model: Cascade, junction: Junction) -> bool:
    return all(model.blocks[i].DYNAMIC for i in junction.before)


def _gains(model: Cascade, blocks: Sequence[int]) -> Array:
    return jnp.concatenate([model.blocks[i].growth for i in blocks])


def _own(model: Cascade, junction: Junction, x: Signal) -> Signal:
    units = [model.blocks[i].output_units for i in junction.before]
    return (x - sum(own.level for own in units)) / units[-1].spread


def norm(model: Cascade, filters: Sequence[int]) -> Scalar:
    """Of their taps together, or 1 if all are zero."""
    taps = _taps(model, filters)
    return jnp.where(taps.any(), rms(taps, taps == taps) * len(taps) ** 0.5, 1)


def _signed_norm(model: Cascade, filters: Sequence[int]) -> Scalar:
    taps = _taps(model, filters)
    flipped = symmetric(model) & (taps[jnp.argmax(jnp.abs(taps))] < 0)
    return jnp.where(flipped, -1, 1) * norm(model, filters)


def _taps(model: Cascade, filters: Sequence[int]) -> Array:
    return jnp.concatenate([model.blocks[i].taps for i in filters])  # type: ignore[attr-defined]


def at_rest(block: Block) -> Scalar:
    """A filter's output for no input."""
    return block.output_units.level - block.taps.sum() * block.input_units.level  # type: ignore[attr-defined]
