"""How blocks are joined. Each leads from one junction to another, where signals add up."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

OUTPUT = 0  # inner junctions are positive, and input k is ~k


@dataclasses.dataclass(frozen=True)
class Series:
    parts: tuple["Tree", ...]


@dataclasses.dataclass(frozen=True)
class Sum:
    parts: tuple["Tree", ...]


# A leaf stands for the next block. Its number is the input that it reads, if it reads one.
Tree: TypeAlias = Series | Sum | int


class Junction(NamedTuple):
    name: int
    before: tuple[int, ...]  # the blocks that feed it
    after: tuple[int, ...]  # those that it feeds
    later: frozenset[int]  # all that it reaches
    depth: int  # the most blocks on a path from an input


def joined(kind: type[Series | Sum], trees: Sequence[Tree]) -> Tree:
    parts = [part for tree in trees for part in (tree.parts if isinstance(tree, kind) else [tree])]
    return kind(tuple(parts)) if len(parts) > 1 else parts[0]


@functools.cache
def edges(tree: Tree) -> tuple[tuple[int, int], ...]:
    """Each block's source and sink. All that feed a junction come before any that it feeds."""
    names = itertools.count(1)

    def walk(tree: Tree, source: int | None, sink: int) -> Iterator[tuple[int, int]]:
        if isinstance(tree, int):
            yield (~tree if source is None else source), sink
        elif isinstance(tree, Sum):
            for part in tree.parts:
                yield from walk(part, source, sink)
        else:
            inner = [next(names) for _ in tree.parts[1:]]
            for part, a, b in zip(tree.parts, [source, *inner], [*inner, sink], strict=True):
                yield from walk(part, a, b)

    return tuple(walk(tree, None, OUTPUT))


@functools.cache
def junctions(tree: Tree) -> tuple[Junction, ...]:
    """In the order in which their signals are known, so the output is the last."""
    links = list(enumerate(edges(tree)))

    @functools.cache
    def later(name: int) -> frozenset[int]:
        return frozenset().union(*({i} | later(b) for i, (a, b) in links if a == name))

    @functools.cache
    def depth(name: int) -> int:
        return max((depth(a) + 1 for _, (a, b) in links if b == name), default=0)

    def junction(name: int) -> Junction:
        before = tuple(i for i, (_, sink) in links if sink == name)
        after = tuple(i for i, (source, _) in links if source == name)
        return Junction(name, before, after, later(name), depth(name))

    return tuple(sorted(map(junction, {b for _, (_, b) in links}), key=lambda j: j.before[-1]))


def widened(
    tree: Tree, inputs: int, dynamic: Callable[[int], bool], first: int = 0
) -> tuple[Tree, list[int]]:
    """For several inputs, and the block that each new leaf copies.

    Each input has its own blocks up to the first dynamic one, where the signals meet.
    """
    parts = (tree,) if isinstance(tree, int) else tree.parts
    ends = list(itertools.accumulate((len(edges(part)) for part in parts), initial=first))
    if isinstance(tree, Sum):
        pairs = [widened(part, inputs, dynamic, at) for part, at in zip(parts, ends, strict=False)]
        return joined(Sum, [part for part, _ in pairs]), [i for _, copied in pairs for i in copied]
    own = next((k for k, end in enumerate(ends) if any(map(dynamic, range(first, end)))), 1)
    if isinstance(tree, int) and first and not dynamic(first):  # an offset beside a filter
        inputs = 1
    front = [_reading(joined(Series, parts[:own]), channel) for channel in range(inputs)]
    copied = [*range(first, ends[own])] * inputs + [*range(ends[own], ends[-1])]
    return joined(Series, [joined(Sum, front), *parts[own:]]), copied


def _reading(tree: Tree, channel: int) -> Tree:
    if isinstance(tree, int):
        return channel
    return type(tree)(tuple(_reading(part, channel) for part in tree.parts))


def spelled(tree: Tree, names: Iterator[str]) -> str:
    if isinstance(tree, int):
        return next(names)
    parts = ((part, spelled(part, names)) for part in tree.parts)
    texts = (text if isinstance(part, int) else f"({text})" for part, text in parts)
    return (" → " if isinstance(tree, Series) else " + ").join(texts)
