"""Runs a model at the few sizes that make every plan which a range of sizes needs."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from dataflow.debug.feeds.random_feeds import choose_sizes
from dataflow.planning.matching import replay
from tensor_map.errors import FeedError
from tensor_map.sizes.recording import Replayed
from tensor_map.sizes.specs import Spec, spec_of

_MOST_COMBINATIONS = 256  # that are all looked at; of more, those near where methods change are


def warm_up(
    session: Any, feed_sets: Sequence[Mapping[str, Any]], dims: Mapping[str, int | range] | None
) -> None:
    for feeds in feed_sets:
        session.run(None, feeds)
    if feed_sets and not dims:
        return
    ranges = {name: _sizes_in(name, sizes) for name, sizes in (dims or {}).items()}
    graph, example = session.raw_graph, session._converted(feed_sets[0] if feed_sets else {})
    combinations = list(_combinations(ranges))
    largest, smallest = (choose_sizes(graph, one) for one in (combinations[0], combinations[-1]))
    # A given feed that the sizes do not touch is kept: it may hold a rate or a mode.
    given = {
        name: value
        for name, value in example.items()
        if name not in largest or spec_of(value) == largest[name] == smallest[name]
    }
    for number, sizes in enumerate(combinations):
        specs = choose_sizes(graph, sizes, {name: spec_of(one) for name, one in given.items()})
        if not number or not _is_planned(session._main.planner, list(specs.values())):
            session.run(None, session.random_feeds(sizes, given=given))


def _sizes_in(name: str, sizes: object) -> Sequence[int]:
    """From the largest, whose run makes the arena large enough for all."""
    if isinstance(sizes, int):
        return [sizes]
    if not isinstance(sizes, range) or not sizes:
        raise FeedError(f"the sizes of {name!r} are {sizes!r}; expected a size, or a range of some")
    return sizes[::-1] if sizes.step > 0 else sizes


def _combinations(ranges: Mapping[str, Sequence[int]]) -> Iterator[dict[str, int]]:
    axes = list(ranges.values())
    if math.prod(map(len, axes)) > _MOST_COMBINATIONS:
        axes = list(map(_ladder, axes))
    return (dict(zip(ranges, sizes, strict=True)) for sizes in itertools.product(*axes))


def _ladder(sizes: Sequence[int]) -> list[int]:
    """The ends, the least few, and those around each power of two."""
    near = {(1 << power) + step for power in range(sizes[0].bit_length()) for step in (-1, 0, 1)}
    return sorted({sizes[0], *sizes[-4:], *filter(sizes.__contains__, near)}, reverse=True)


def _is_planned(planner: Any, specs: list[Spec]) -> bool:
    """Whether one stage does the whole run, and takes such inputs whatever they hold."""
    return any(
        stage.following is None and isinstance(replay(stage, specs), Replayed)
        for stage in planner.stages_at(0)
    )
