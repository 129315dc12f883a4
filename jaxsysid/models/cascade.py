"""Blocks in series and in parallel. This is the only view of a model that the methods have."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self, TypeVar

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import block_diag
from jaxtyping import Array, Bool, Float

from jaxsysid._tools import Scalar, replace
from jaxsysid.models import wiring
from jaxsysid.models.block import Block, Signal, State, System, Units
from jaxsysid.models.likelihood import Rescale
from jaxsysid.models.network import Network
from jaxsysid.models.noise import Gaussian, Noise, is_default
from jaxsysid.models.priors import Rows
from jaxsysid.models.wiring import OUTPUT, Junction

T = TypeVar("T")
Vector = Float[Array, " size"]
Input = Float[Array, "memory+time *inputs"]
# For each block that reads an input, what a fit computes only once: its design, or else that input.
Lead = dict[int, Array]
Signals = dict[int, Array]  # at each junction. They end together, and may begin earlier

SEGMENT = 16_384  # samples: the most for which a fit holds a row for each coefficient


def _added(a: Array, b: Array) -> Array:
    length = min(a.shape[-1], b.shape[-1])
    return a[..., -length:] + b[..., -length:]


class Cascade(System):
    """Stages in series, from input to output, and the noise on the measured output.

    A stage is a block, or a model such as a `Parallel`. `blocks` lists them all, in reading order.
    """

    blocks: tuple[Block, ...]
    noise: Noise
    tree: wiring.Tree = eqx.field(static=True)

    def __init__(self, *stages: Any, noise: Noise | None = None) -> None:
        stages = tuple(Network(stage) if _is_bare(stage) else stage for stage in stages)
        if not stages or not all(isinstance(stage, Block | Cascade) for stage in stages):
            raise TypeError("A model is made of one or more blocks, such as FIR(50) and Spline().")
        if not isinstance(noise, Noise | None):
            raise TypeError(f"noise must be an instance such as noise.StudentT(), not {noise!r}.")
        if any(isinstance(s, Cascade) and not is_default(s.noise) for s in stages):
            raise TypeError("Only the whole model has noise. Give it there, and not to a part.")
        self.blocks = tuple(b for stage in stages for b in getattr(stage, "blocks", [stage]))
        self.tree = wiring.joined(wiring.Series, [getattr(stage, "tree", 0) for stage in stages])
        self.noise = noise or Gaussian()

    def __str__(self) -> str:
        return wiring.spelled(self.tree, map(str, self.blocks))

    # The wiring.

    @property
    def sources(self) -> list[int]:
        return [source for source, _ in wiring.edges(self.tree)]

    @property
    def junctions(self) -> tuple[Junction, ...]:
        return wiring.junctions(self.tree)

    @property
    def tails(self) -> tuple[int, ...]:
        """The blocks whose outputs add up to the model's."""
        return self.junctions[-1].before

    @property
    def units(self) -> Units:
        return self.blocks[-1].output_units

    @property
    def inputs(self) -> int:
        return -min(self.sources)

    @property
    def memory(self) -> int:
        return self.flow(lambda i, x: self.blocks[i].memory + (x or 0), max)[OUTPUT]

    @property
    def branches(self) -> list[Self]:
        """The models whose outputs add up to this one's, each with its noise."""
        trees = self.tree.parts if isinstance(self.tree, wiring.Sum) else [self.tree]
        parts = _slices(len(wiring.edges(tree)) for tree in trees)
        return [
            replace(self, tree=t, blocks=self.blocks[at])
            for t, at in zip(trees, parts, strict=True)
        ]

    def widened(self, inputs: int) -> Self:
        """This model of one input, for so many."""
        if inputs == 1 or self.inputs > 1:
            return self
        tree, copied = wiring.widened(self.tree, inputs, lambda i: self.blocks[i].DYNAMIC)
        return replace(self, tree=tree, blocks=tuple(self.blocks[i] for i in copied))

    def flow(self, through: Callable[[int, Any], T], add: Any = _added) -> dict[int, T]:
        """What reaches each junction. `through` has None for a block that reads an input."""
        found: dict[int, T] = {}
        for i, (source, sink) in enumerate(wiring.edges(self.tree)):
            x = through(i, found.get(source))
            found[sink] = add(found[sink], x) if sink in found else x
        return found

    # Simulation.

    def read(self, u: Input, block: int) -> Signal:
        return u[:, ~self.sources[block]] if u.ndim > 1 else u

    def block_inputs(self, u: Input, lead: Lead | None = None) -> list[Signal]:
        found = self._simulated(u) if lead is None else self.signals(lead)
        return [found[s] if s in found else self.read(u, i) for i, s in enumerate(self.sources)]

    def apply(self, x: Input) -> Signal:
        return self.noise.mean(self._simulated(x)[OUTPUT])

    def _simulated(self, u: Input) -> Signals:
        return self.flow(lambda i, x: self.blocks[i].apply(self.read(u, i) if x is None else x))

    def state_after(self, x: Input) -> State:
        return tuple(map(Block.state_after, self.blocks, self.block_inputs(x)))

    def advance(self, state: State, u: Float[Array, "*inputs"]) -> tuple[State, Scalar]:
        states = list(state)

        def through(i: int, x: Scalar | None) -> Scalar:
            x = self.read(u[None], i)[0] if x is None else x
            states[i], y = self.blocks[i].advance(state[i], x)
            return y

        output = self.flow(through, jnp.add)[OUTPUT]
        return tuple(states), self.noise.mean(output)

    # Evaluation on one fixed input, before the noise's link.

    def lead(self, u: Input) -> Lead:
        heads = {i: self.read(u, i) for i, source in enumerate(self.sources) if source < 0}
        if len(u) - self.memory > SEGMENT:
            return heads
        return {
            i: self.blocks[i].design(x) if self.blocks[i].LINEAR else x for i, x in heads.items()
        }

    def firsts(self, lead: Lead, coefficients: Rows) -> dict[int, Array]:
        """The standardised outputs that are linear in the coefficients."""
        linear = (i for i in lead if _is_design(lead[i]))
        return {i: coefficients[..., self.parts[i]] @ lead[i] for i in linear}

    def signals(self, lead: Lead, firsts: dict[int, Array] | None = None) -> Signals:
        known = self.firsts(lead, self.coefficients) if firsts is None else firsts

        def through(i: int, x: Signal) -> Signal:
            if i in known:
                return self.blocks[i].output_units.restore(known[i])
            return self.blocks[i].apply(lead.get(i, x))

        return self.flow(through)

    def output(self, lead: Lead, firsts: dict[int, Array] | None = None) -> Signal:
        return self.signals(lead, firsts)[OUTPUT]

    def design(self, block: int, lead: Lead, signals: Signals) -> Float[Array, "own _"]:
        if block in lead and _is_design(lead[block]):
            return lead[block]
        return self.blocks[block].design(lead.get(block, signals.get(self.sources[block])))  # type: ignore[arg-type]

    def rows(self, blocks: Sequence[int], lead: Lead, signals: Signals) -> Float[Array, "k _"]:
        """The derivative of some blocks' summed output, with respect to their coefficients."""
        return _stacked(
            [self.blocks[i].output_units.spread * self.design(i, lead, signals) for i in blocks]
        )

    def jacobian(self, lead: Lead, rescale: Rescale = jnp.asarray) -> Float[Array, "size time"]:
        """The output's derivative with respect to the coefficients.

        Each block's rows pass through `rescale` before they are joined, which XLA does faster.
        """
        signals = self.signals(lead)

        def through(i: int, earlier: dict[int, Array] | None) -> dict[int, Array]:
            x, block = signals.get(self.sources[i]), self.blocks[i]
            passed = {k: block.propagate(x, r[:, -len(x) :]) for k, r in (earlier or {}).items()}  # type: ignore[arg-type]
            return passed | {i: self.rows([i], lead, signals)}

        def add(a: dict[int, Array], b: dict[int, Array]) -> dict[int, Array]:
            return a | b | {k: _added(a[k], b[k]) for k in a.keys() & b.keys()}

        rows = self.flow(through, add)[OUTPUT]
        return _stacked([rows[i] for i in range(len(self.blocks))], rescale)

    def reach(self, marked: Float[Array, " memory+time"]) -> Signal:
        """About the share of each output sample's variance that comes from marked inputs."""
        shares = self.flow(lambda i, x: self.blocks[i].reach(marked if x is None else x))
        return jnp.minimum(jnp.abs(shares[OUTPUT]), 1)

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

    def places(self, blocks: Sequence[int]) -> np.ndarray:
        return np.r_[tuple(self.parts[i] for i in blocks)]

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
        return any(isinstance(block, Network) for block in self.blocks)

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

    def changed(self, blocks: Sequence[int], change: Callable[[Block], Block]) -> Self:
        return self.with_blocks(change(b) if i in blocks else b for i, b in enumerate(self.blocks))

    def with_coefficients(self, coefficients: Vector) -> Self:
        pairs = zip(self.blocks, self.parts, strict=True)
        return self.with_blocks(block.with_coefficients(coefficients[at]) for block, at in pairs)

    def with_hyper(self, hyper: Float[Array, " k"]) -> Self:
        parts = _slices(len(block.prior.hyper) for block in self.blocks)
        return self.with_blocks(
            replace(block, prior=replace(block.prior, hyper=hyper[at]))
            for block, at in zip(self.blocks, parts, strict=True)
        )

    def whiten(self, coefficients: Rows) -> Rows:
        pairs = zip(self.blocks, self.parts, strict=True)
        return jnp.concatenate([b.prior.whiten(coefficients[..., at]) for b, at in pairs], axis=-1)

    def colourer(self, blocks: Sequence[int] | None = None) -> Float[Array, "size size"]:
        chosen = self.blocks if blocks is None else [self.blocks[i] for i in blocks]
        return block_diag(*(block.prior.colourer(block.size) for block in chosen))


def _is_design(entry: Array) -> bool:
    return entry.ndim == 2


def _stacked(rows: list[Array], rescale: Rescale = jnp.asarray) -> Array:
    length = min(part.shape[1] for part in rows)
    return jnp.concatenate([rescale(part[:, -length:]) for part in rows])


def _is_bare(block: object) -> bool:
    """Whether it is a module of the user's, which becomes a static block."""
    return isinstance(block, eqx.Module) and callable(block) and not isinstance(block, System)


def _slices(sizes: Iterable[int]) -> list[slice]:
    return [slice(*ends) for ends in itertools.pairwise([0, *itertools.accumulate(sizes)])]
