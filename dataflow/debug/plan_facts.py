"""All that the page reads of a plan, in terms that outlast the planner's own."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dataflow.debug.show.rows import layout_of
from dataflow.planning.stage import Stage
from tensor_map.memory.entries import Home


class ArenaRange(NamedTuple):
    """Bytes of an arena, from its `first` step to its `last`, and the values that lie in them."""

    offset: int
    nbytes: int
    first: int
    last: int
    values: list[str]


class ArenaMap(NamedTuple):
    nbytes: int
    blocks: list[ArenaRange]


def arenas_of(stages: Sequence[Stage]) -> Iterator[ArenaMap]:
    """One for each stage that has any bytes."""
    for stage in stages:
        layout, sizes = layout_of(stage), stage.recording.as_recorded()
        lifetimes = stage.arena.lifetimes
        values: list[list[str]] = [[] for _ in lifetimes]
        for name, entry in stage.entries.items():
            buffer = entry.buffer
            if buffer is not None and buffer.home is Home.ARENA and buffer.index >= 0:
                values[buffer.index].append(name)
        lengths = sizes.of_each([lifetime.nbytes for lifetime in lifetimes])
        parts = zip(layout.offsets, lengths, lifetimes, values, strict=True)
        blocks = [
            ArenaRange(at, size, one.first, one.last, names) for at, size, one, names in parts
        ]
        if layout.nbytes:
            yield ArenaMap(layout.nbytes, [block for block in blocks if block.nbytes])
