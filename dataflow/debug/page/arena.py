"""A picture of an arena: steps run to the right, and bytes upwards."""

from __future__ import annotations

from dataflow.debug.page.markup import Markup, tag
from dataflow.debug.plan_facts import ArenaMap, ArenaRange
from dataflow.debug.show.rows import Section
from dataflow.debug.text import count_of, some_of
from tensor_map.memory.allocation import format_bytes

_WIDTH, _HEIGHT = 1000, 200
_SHADES = 5
_THINNEST = 0.8


def arena_picture(arena: ArenaMap, top: Section) -> Markup:
    start = min(block.first for block in arena.blocks)
    steps = max(block.last for block in arena.blocks) + 1 - start

    def rectangle(index: int, block: ArenaRange) -> Markup:
        height = max(block.nbytes / arena.nbytes * _HEIGHT, _THINNEST)
        makers = [top.graph.producers.get(name) for name in block.values]
        position = min((top.graph.positions[node] for node in makers if node), default=None)
        holds = some_of(block.values, 3) or "scratch space, or a value inside a subgraph"
        place = "" if position is None else f"#{position}: "
        return tag(
            "rect",
            tag(
                "title", f"{place}{holds}; {format_bytes(block.nbytes)} at offset {block.offset:,}"
            ),
            x=f"{(block.first - start) / steps * _WIDTH:.2f}",
            y=f"{max(_HEIGHT - block.offset / arena.nbytes * _HEIGHT - height, 0):.2f}",
            width=f"{(block.last + 1 - block.first) / steps * _WIDTH:.2f}",
            height=f"{height:.2f}",
            class_="scratch" if position is None else f"shade{index % _SHADES}",
            data_node=None if position is None else f"n{position}",
        )

    buffers = count_of(len(arena.blocks), "buffer")
    total = format_bytes(sum(block.nbytes for block in arena.blocks))
    caption = f"{buffers} of {total} in all share {format_bytes(arena.nbytes)}."
    return tag(
        "figure",
        tag(
            "svg",
            (rectangle(index, block) for index, block in enumerate(arena.blocks)),
            viewBox=f"0 0 {_WIDTH} {_HEIGHT}",
            preserveAspectRatio="none",
            role="img",
            aria_label=caption,
        ),
        tag(
            "figcaption", caption, " Time runs to the right and bytes upwards. Click for the node."
        ),
    )
