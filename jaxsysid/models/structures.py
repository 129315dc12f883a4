"""Named structures. Each is a `Cascade`, and by default `fit` chooses the size of every block."""

from collections.abc import Callable
from typing import Any

from jaxsysid._tools import replace
from jaxsysid.models import wiring
from jaxsysid.models.block import Block
from jaxsysid.models.cascade import Cascade
from jaxsysid.models.fir import FIR
from jaxsysid.models.noise import Noise
from jaxsysid.models.static import Offset, Spline


def Parallel(*branches: Any, noise: Noise | None = None) -> Cascade:
    """Blocks or models that share an input, and whose outputs add up."""
    tree = [getattr(branch, "tree", 0) for branch in branches]
    return replace(Cascade(*branches, noise=noise), tree=wiring.joined(wiring.Sum, tree))


def Linear(linear: Block | None = None, noise: Noise | None = None) -> Cascade:
    """A linear block, and a constant."""
    return Parallel(_chain("Linear", "L", [linear], None), Offset(), noise=noise)


def Wiener(
    linear: Block | None = None, nonlinearity: Any = None, noise: Noise | None = None
) -> Cascade:
    """A linear block, then a static one."""
    return _chain("Wiener", "LS", [linear, nonlinearity], noise)


def Hammerstein(
    nonlinearity: Any = None, linear: Block | None = None, noise: Noise | None = None
) -> Cascade:
    """A static block, then a linear one."""
    return _chain("Hammerstein", "SL", [nonlinearity, linear], noise)


def WienerHammerstein(
    first: Block | None = None,
    nonlinearity: Any = None,
    second: Block | None = None,
    noise: Noise | None = None,
) -> Cascade:
    """A static block between two linear ones."""
    return _chain("WienerHammerstein", "LSL", [first, nonlinearity, second], noise)


def HammersteinWiener(
    first: Any = None, linear: Block | None = None, second: Any = None, noise: Noise | None = None
) -> Cascade:
    """A linear block between two static ones."""
    return _chain("HammersteinWiener", "SLS", [first, linear, second], noise)


NAMED: dict[str, Callable[..., Cascade]] = {
    make.__name__: make
    for make in (Linear, Wiener, Hammerstein, WienerHammerstein, HammersteinWiener)
}


def _chain(name: str, kinds: str, given: list[Any], noise: Noise | None) -> Cascade:
    pairs = zip(given, kinds, strict=True)
    model = Cascade(*(b or (FIR() if k == "L" else Spline()) for b, k in pairs), noise=noise)
    if "".join("L" if block.DYNAMIC else "S" for block in model.blocks) != kinds:
        order = " and then ".join("a linear block" if k == "L" else "a static one" for k in kinds)
        raise TypeError(f"{name} takes {order}, not {model}.")
    return model
