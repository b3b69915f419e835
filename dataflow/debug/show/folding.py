"""Finds the stretches of a long chain that one line can stand for."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dataflow.debug.scopes import Scopes
from dataflow.debug.show.rows import Row, Section
from dataflow.debug.text import count_of
from nodes.node import Node
from tensor_map.dtypes import BOOL, INT32, INT64
from tensor_map.sizes.specs import TensorSpec

_LONGEST_UNFOLDED = 48  # rows: about a screen
_FEWEST_HIDDEN = 6
_LONGEST_BLOCK = 2000
_FEWEST_NAMES = 4
_NUMBERED = re.compile(r"(.*?)[._]?(\d+)")


class Fold(NamedTuple):
    """`text` stands for the rows from `start` up to `stop`."""

    start: int
    stop: int
    text: str


class _Repeat(NamedTuple):
    """Blocks of `length` rows, end to end. The first of them stays in view."""

    start: int
    length: int
    blocks: int

    @property
    def stop(self) -> int:
        return self.start + self.length * self.blocks

    @property
    def hidden(self) -> int:
        return self.length * (self.blocks - 1)


def find_folds(section: Section, scopes: Scopes) -> list[Fold]:
    """In the order of the chain, and apart from each other."""
    if len(section.rows) <= _LONGEST_UNFOLDED:
        return []
    finder = _RepeatFinder(section, scopes)
    folds = [finder.fold(repeat) for repeat in finder.within(0, len(section.rows))]
    return sorted([*folds, *_bookkeeping(section, folds)])


def fold_names(names: Sequence[str], kinds: Sequence[Hashable]) -> dict[str, str]:
    """`past.{0..29}.key` for the first of such names, if all are of a kind, and "" for the rest."""
    series: dict[Hashable, dict[int, str]] = defaultdict(dict)
    for name, kind in zip(names, kinds, strict=True):
        if found := re.fullmatch(r"(\D*)(0|[1-9][0-9]{0,8})(\D.*|)", name):
            series[found[1], found[3], kind][int(found[2])] = name
    folded: dict[str, str] = {}
    for members in series.values():
        first, last = min(members), max(members)
        if _FEWEST_NAMES <= len(members) == last - first + 1:
            folded |= dict.fromkeys(members.values(), "")
            folded[members[first]] = members[first].replace(str(first), f"{{{first}..{last}}}", 1)
    return folded


class _RepeatFinder:
    """Blocks are alike if their operators, attributes, types, plans and wiring all are."""

    def __init__(self, section: Section, scopes: Scopes) -> None:
        codes: dict[Hashable, int] = {}
        graph = section.graph
        self.kinds = np.array(
            [codes.setdefault(_kind(section, row), len(codes)) for row in section.rows]
        )
        self.paths = [scopes.of(row.node) for row in section.rows]
        makers = {name: graph.positions[node] for name, node in graph.producers.items()}
        #: The position of each input's maker, or -1 for a constant or an input of the graph.
        self.sources = [[makers.get(name, -1) for name in row.node.inputs] for row in section.rows]

    def within(self, start: int, stop: int) -> Iterator[_Repeat]:
        """The repeat that hides most, then those before it, in its first block and after it."""
        stretches = [(start, stop)]
        while stretches:
            start, stop = stretches.pop()
            if best := self._best(start, stop):
                yield best
                first_block = (best.start, best.start + best.length)
                stretches += [(start, best.start), first_block, (best.stop, stop)]

    def fold(self, repeat: _Repeat) -> Fold:
        start, length, blocks = repeat
        if names := self._block_names(repeat):
            stem, first, last = names
            one = stem.removesuffix("s")  # PyTorch's lists are `layers`, and also `layer`
            span = f"{one}s {first + 1} to {last}" if blocks > 2 else f"{one} {last}"
            text = f"{span}: as {one} {first} (#{start} to #{start + length - 1})"
        else:
            block = f"#{start} to #{start + length - 1}" if length > 1 else f"#{start}"
            text = f"as {block}, {count_of(blocks - 1, 'more time')}"
        return Fold(start + length, repeat.stop, text)

    def _best(self, start: int, stop: int) -> _Repeat | None:
        best = None
        for bound, length, first, end in sorted(self._periods(start, stop), key=lambda x: -x[0]):
            if bound < (best.hidden + 1 if best else _FEWEST_HIDDEN):
                break
            for repeat in self._wired_alike(self._aligned(first, end, length), end, length):
                if repeat.hidden >= (best.hidden + 1 if best else _FEWEST_HIDDEN):
                    best = repeat
        return best

    def _periods(self, start: int, stop: int) -> Iterator[tuple[int, int, int, int]]:
        """Stretches whose kinds recur: the most rows hidden, the period, the start and the end."""
        kinds = self.kinds[start:stop]
        for length in range(1, min(len(kinds) // 2, _LONGEST_BLOCK) + 1):
            recurs = np.concatenate([[False], kinds[length:] == kinds[:-length], [False]])
            runs = np.flatnonzero(recurs[1:] != recurs[:-1]).reshape(-1, 2)
            for first, end in runs[runs[:, 1] - runs[:, 0] >= length].tolist():
                yield (end - first) // length * length, length, start + first, start + end + length

    def _aligned(self, start: int, end: int, length: int) -> int:
        """Where a layer begins, if blocks can start there. That may cost one of them."""
        for first in range(start, min(start + length, end - 2 * length + 1)):
            if self._block_names(_Repeat(first, length, 2), whole=True):
                spare = (end - start) % length
                return first if first - start <= spare or length <= _LONGEST_UNFOLDED else start
        return start

    def _wired_alike(self, start: int, end: int, length: int) -> Iterator[_Repeat]:
        blocks = 1
        for block in range(start + length, end - length + 1, length):
            if self._follows(block, length, is_second=blocks == 1):
                blocks += 1
            else:
                yield _Repeat(start, length, blocks)
                start, blocks = block, 1
        yield _Repeat(start, length, blocks)

    def _follows(self, block: int, length: int, is_second: bool) -> bool:
        """Whether each value comes from the same node as a block earlier, or from its like.

        The first block alone may take from anywhere what later ones take from the block before.
        """
        before = block - length
        for position in range(block, block + length):
            for old, new in zip(
                self.sources[position - length], self.sources[position], strict=True
            ):
                is_carried = is_second and old < before <= new < block
                if not (new == old or (old >= 0 and new == old + length) or is_carried):
                    return False
        return True

    def _block_names(self, repeat: _Repeat, whole: bool = False) -> tuple[str, int, int] | None:
        """What the exporter calls the blocks, with the first and last number, if they count up.

        With `whole`, no row of a block may bear another's number. Otherwise most decide.
        """
        start, length, blocks = repeat
        labels = []
        for position in range(start, start + length):
            pairs = zip(self.paths[position], self.paths[position + length], strict=False)
            old, new = next((pair for pair in pairs if pair[0] != pair[1]), ("", ""))
            first, second = _NUMBERED.fullmatch(old), _NUMBERED.fullmatch(new)
            if first and second and first[1] == second[1] and int(first[2]) + 1 == int(second[2]):
                labels.append((first[1] or "block", int(first[2])))
        if not labels or (whole and len(set(labels)) > 1):
            return None
        stem, number = max(dict.fromkeys(labels), key=labels.count)
        last_paths = itertools.chain(*self.paths[repeat.stop - length : repeat.stop])
        last = number + blocks - 1
        ends_there = any(re.search(rf"(?<!\d){last}$", part) for part in last_paths)
        return (stem, number, last) if ends_there else None


def _kind(section: Section, row: Row) -> Hashable:
    node, placement = row.node, row.placement
    types = [str(section.spec(name)) if name else "" for name in (*node.inputs, *node.outputs)]
    inside = tuple(
        tuple(_kind(inner, one) for one in inner.rows) for inner in row.subgraphs.values()
    )
    return (_operator(node), len(node.inputs), *types, placement and placement.kind, inside)


def _operator(node: Node) -> Hashable:
    """With its plain attributes. Arrays among them are weights, in which blocks may differ."""
    plain = [
        (name, str(value))
        for name, value in node.attributes.items()
        if isinstance(value, int | float | str | tuple | list)
    ]
    return (node.op_type, *sorted(plain), *map(_operator, getattr(node, "members", ())))


def _bookkeeping(section: Section, repeats: Sequence[Fold]) -> Iterator[Fold]:
    """Runs of nodes that only work out sizes, positions and masks, in a model that does more."""
    hidden = {position for fold in repeats for position in range(fold.start, fold.stop)}

    def keeps_books(row: Row) -> bool:
        specs = [section.spec(name) for name in row.node.outputs if name]
        return (
            row.position not in hidden
            and not row.subgraphs
            and "Integer" not in row.node.op_type
            and all(
                isinstance(one, TensorSpec) and one.dtype in (INT64, INT32, BOOL) for one in specs
            )
        )

    for is_such, group in itertools.groupby(section.rows, keeps_books):
        run = list(group)
        if is_such and _FEWEST_HIDDEN <= len(run) < len(section.rows) / 2:
            text = f"{len(run)} nodes that make only integers and booleans, such as sizes and masks"
            yield Fold(run[0].position, run[-1].position + 1, text)
