"""Blocks in series. This is the only view of a model that the methods have."""

import itertools
from collections.abc import Callable, Iterable
from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import block_diag
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxsysid._tools import Scalar, replace, rms
from jaxsysid.models.block import Block, Mask, Signal, State, System, Units
from jaxsysid.models.fir import FIR
from jaxsysid.models.kernels import TC, Adaptive, Kernel
from jaxsysid.models.network import Network
from jaxsysid.models.noise import Gaussian
from jaxsysid.models.priors import Rows
from jaxsysid.models.static import Spline, Static

Vector = Float[Array, " size"]
Lead = Float[Array, "first time"]  # the first block's design, which a fit computes only once


class Cascade(System):
    """Blocks in series, from input to output, and the noise on the measured output."""

    blocks: tuple[Block, ...]
    noise: Gaussian

    def __init__(self, *blocks: Any, noise: Gaussian | None = None) -> None:
        blocks = tuple(Network(block) if _is_bare(block) else block for block in blocks)
        if not blocks or not all(isinstance(block, Block) for block in blocks):
            raise TypeError("A model is made of one or more blocks, such as FIR(50) and Spline().")
        self.blocks = blocks
        self.noise = noise or Gaussian()

    @property
    def memory(self) -> int:
        return sum(block.memory for block in self.blocks)

    def apply(self, x: Float[Array, " memory+time"]) -> Signal:
        for block in self.blocks:
            x = block.apply(x)
        return x

    def state_after(self, x: Float[Array, " memory+1"]) -> State:
        states = []
        for block in self.blocks:
            states.append(block.state_after(x))
            x = block.apply(x)
        return tuple(states)

    def advance(self, state: State, u: Scalar) -> tuple[State, Scalar]:
        states = []
        for block, own in zip(self.blocks, state, strict=True):
            following, u = block.advance(own, u)
            states.append(following)
        return tuple(states), u

    def __str__(self) -> str:
        return " → ".join(map(str, self.blocks))

    # The unknowns, as flat vectors.

    @property
    def size(self) -> int:
        return sum(block.size for block in self.blocks)

    @property
    def open_blocks(self) -> list[int]:
        return [i for i, block in enumerate(self.blocks) if not block.size]

    @property
    def blank(self) -> Bool[Array, ""]:
        """Whether the blocks still have the coefficients that they were made with."""
        identity = np.concatenate([block.identity(block.size) for block in self.blocks])
        return jnp.allclose(self.coefficients, identity.astype(float))

    @property
    def parts(self) -> list[slice]:
        """Where each block lies in `coefficients`."""
        return _slices(block.size for block in self.blocks)

    @property
    def coefficients(self) -> Vector:
        return jnp.concatenate([block.coefficients for block in self.blocks])

    @property
    def hyper(self) -> Float[Array, " k"]:
        return jnp.concatenate([block.prior.hyper for block in self.blocks])

    @property
    def restraint(self) -> np.ndarray:
        return np.concatenate([block.prior.restraint for block in self.blocks])

    @property
    def has_weights(self) -> bool:
        return any(block.stand_in() is not block for block in self.blocks)

    @property
    def weights(self) -> Float[Array, " weights"]:
        return jnp.concatenate([block.weights for block in self.blocks])

    def with_weights(self, weights: Float[Array, " weights"]) -> Self:
        pairs = zip(self.blocks, _slices(len(block.weights) for block in self.blocks), strict=True)
        return self.with_blocks(block.with_weights(weights[at]) for block, at in pairs)

    def with_blocks(self, blocks: Iterable[Block]) -> Self:
        return replace(self, blocks=tuple(blocks))

    def with_block(self, index: int, block: Block) -> Self:
        blocks = list(self.blocks)
        blocks[index] = block
        return self.with_blocks(blocks)

    def with_coefficients(self, coefficients: Vector) -> Self:
        pairs = zip(self.blocks, self.parts, strict=True)
        return self.with_blocks(block.with_coefficients(coefficients[at]) for block, at in pairs)

    def with_hyper(self, hyper: Float[Array, " k"]) -> Self:
        parts = _slices(len(block.prior.hyper) for block in self.blocks)
        return self.with_blocks(
            replace(block, prior=replace(block.prior, hyper=hyper[at]))
            for block, at in zip(self.blocks, parts, strict=True)
        )

    @property
    def decays(self) -> Float[Array, " kernels"]:
        return jnp.array([b.prior.decay for b in self.blocks if isinstance(b.prior, Kernel)], float)

    def with_kernels(self, change: Callable[[Kernel], Kernel]) -> Self:
        return self.with_blocks(
            replace(b, prior=change(b.prior)) if isinstance(b.prior, Kernel) else b
            for b in self.blocks
        )

    def with_decay(self, decay: ArrayLike) -> Self:
        return self.with_kernels(lambda kernel: kernel.with_decay(decay))

    def with_plain_priors(self) -> Self:
        """With the paper's kernel wherever the user did not choose one."""
        return self.with_kernels(lambda kernel: TC(0.5) if type(kernel) is Adaptive else kernel)

    def whiten(self, coefficients: Rows) -> Rows:
        pairs = zip(self.blocks, self.parts, strict=True)
        return jnp.concatenate([b.prior.whiten(coefficients[..., at]) for b, at in pairs], axis=-1)

    def colourer(self) -> Float[Array, "size size"]:
        return block_diag(*(block.prior.colourer(block.size) for block in self.blocks))

    # Evaluation on one fixed input.

    def signals(self, first: Signal) -> list[Signal]:
        """Every block's output, given the first block's standardised output."""
        signals = [self.blocks[0].output_units.restore(first)]
        for block in self.blocks[1:]:
            signals.append(block.apply(signals[-1]))
        return signals

    def outputs(self, lead: Lead) -> list[Signal]:
        return self.signals(self.blocks[0].coefficients @ lead)

    def designs(self, lead: Lead) -> list[Float[Array, "_ _"]]:
        inputs = zip(self.blocks[1:], self.outputs(lead), strict=False)
        return [lead] + [block.design(x) for block, x in inputs]

    def jacobian(self, lead: Lead) -> Float[Array, "size time"]:
        """The output's derivative with respect to the coefficients."""
        rows = self.blocks[0].output_units.spread * lead
        for block, x in zip(self.blocks[1:], self.outputs(lead), strict=False):
            own = block.output_units.spread * block.design(x)
            rows = jnp.concatenate([block.propagate(x, rows), own])
        return rows

    def reach(self, marked: Float[Array, " memory+time"]) -> Signal:
        for block in self.blocks:
            marked = block.reach(marked)
        return marked

    # Units, and the scale that neighbouring blocks share.

    @property
    def rigid(self) -> bool:
        return any(block.rigid for block in self.blocks)

    @property
    def symmetric(self) -> bool:
        return all(block.symmetric for block in self.blocks)

    @property
    def centred(self) -> bool:
        """Whether signals can be centred without changing what the model can express."""
        return not self.rigid and any(isinstance(block, Static) for block in self.blocks)

    def placed(self, u: Float[Array, " memory+time"], y: Signal, mask: Mask) -> Self:
        """This model with the units of its two ends taken from the data."""
        model = self.with_block(0, self.blocks[0].placed(u, _extend(mask, u), self.centred))
        units = Units.of(y, mask, self.centred)
        model = model.with_block(-1, replace(model.blocks[-1], output_units=units))
        return replace(model, noise=replace(model.noise, std=units.spread / 2))

    def settled(self, lead: Lead, mask: Mask, slack: float = 0.1) -> Self:
        """This model with each inner signal at its proper gain, and the next block placed on it."""
        model = self
        for i in range(len(self.blocks) - 1):
            if self.rigid:
                model = model.with_block(i, model.blocks[i].normalised())
            x = model.outputs(lead)[i]
            placed = model.blocks[i + 1].following(x, _extend(mask, x), slack)
            model = model.with_block(i + 1, placed)
        return model

    def sizes(self, lead: Lead, mask: Mask) -> Float[Array, " blocks-1"]:
        """Of each inner signal, as its block gives it before any units."""
        pairs = zip(self.blocks[:-1], self.outputs(lead), strict=False)
        return jnp.array(
            [rms(b.output_units.standardise(x), _extend(mask, x)) for b, x in pairs], float
        )

    def with_sizes(self, lead: Lead, mask: Mask, sizes: Float[Array, " blocks-1"]) -> Self:
        """With each inner block scaled to give such a signal from its present input."""
        gains = sizes / self.sizes(lead, mask)
        inner = (
            b.with_coefficients(b.coefficients * gains[i]) for i, b in enumerate(self.blocks[:-1])
        )
        return self if self.rigid else self.with_blocks([*inner, self.blocks[-1]])

    def pins(self, lead: Lead, mask: Mask) -> Float[Array, "blocks-1 size"]:
        """Rows `a` such that holding `a @ coefficients` at 1 fixes every inner signal's scale.

        A rigid block fixes the norm of the coefficients before it. Otherwise the signal's own size
        is held, which the data determine even where they say little of the coefficients.
        """
        pins = jnp.zeros((len(self.blocks) - 1, self.size))
        for i, design in enumerate(self.designs(lead)[:-1]):
            c = self.blocks[i].coefficients
            row = c if self.rigid else design @ jnp.where(_extend(mask, design[0]), c @ design, 0)
            pins = pins.at[i, self.parts[i]].set(row / (row @ c))
        return pins

    def conventional(self) -> Self:
        """The same map, with each inner signal in the units in which it is reported."""
        blocks = list(self.blocks)
        for i in range(len(blocks) - 1):
            old, seen = blocks[i].output_units, blocks[i + 1].input_units
            new = blocks[i].conventional_units(signed=not self.symmetric)
            blocks[i] = replace(blocks[i], output_units=new)
            blocks[i + 1] = replace(blocks[i + 1], input_units=seen.within(old).through(new))
        return self.with_blocks(blocks)

    def starts(self, lead: Lead, y: Signal, mask: Mask) -> list[Self]:
        """This model, and a copy for each guess that one of its blocks makes."""
        starts = [self.with_blocks(block.started(block.coefficients) for block in self.blocks)]
        for i, (block, design) in enumerate(zip(self.blocks, self.designs(lead), strict=True)):
            for guess in block.guesses(design[:, -len(y) :], y, mask):
                signs = (1,) if self.symmetric else (1, -1)
                starts += [self.with_block(i, block.started(sign * guess)) for sign in signs]
        return starts


def Wiener(
    linear: Block | None = None,
    nonlinearity: Block | eqx.Module | None = None,
    noise: Gaussian | None = None,
) -> Cascade:
    """A linear block, then a static one. By default `fit` chooses the size of both."""
    model = Cascade(linear or FIR(), nonlinearity or Spline(), noise=noise)  # type: ignore[call-arg]
    if isinstance(model.blocks[0], Static) or not isinstance(model.blocks[1], Static):
        raise TypeError(f"Wiener takes a linear block and then a static one, not {model}.")
    return model


def _is_bare(block: object) -> bool:
    """Whether it is a module of the user's, which becomes a static block."""
    return isinstance(block, eqx.Module) and callable(block) and not isinstance(block, System)


def _slices(sizes: Iterable[int]) -> list[slice]:
    return [slice(*ends) for ends in itertools.pairwise([0, *itertools.accumulate(sizes)])]


def _extend(mask: Mask, x: Array) -> Mask:
    """The mask over the output, for a signal that begins earlier."""
    return jnp.pad(mask, (len(x) - len(mask), 0))
