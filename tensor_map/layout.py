"""From lifetimes to arena offsets: buffers that are never live together may share bytes."""

from __future__ import annotations

import bisect
import heapq
from collections.abc import Sequence
from typing import NamedTuple

from tensor_map.memory import aligned

_MOST_FOR_LARGEST_FIRST = 1000  # that method is quadratic
_GOOD_ENOUGH = 1.05


class Lifetime(NamedTuple):
    nbytes: int
    first: int
    last: int  # inclusive


class Layout(NamedTuple):
    offsets: list[int]
    nbytes: int
    peak: int  # the most bytes that are live at once, which no layout can beat


def lay_out(lifetimes: Sequence[Lifetime]) -> Layout:
    sizes = [aligned(lifetime.nbytes) for lifetime in lifetimes]
    layout = _in_order_of_birth(lifetimes, sizes)
    if layout.nbytes > layout.peak * _GOOD_ENOUGH and len(sizes) <= _MOST_FOR_LARGEST_FIRST:
        offsets = _largest_first(lifetimes, sizes)
        nbytes = max(offset + size for offset, size in zip(offsets, sizes, strict=True))
        if nbytes < layout.nbytes:
            return Layout(offsets, nbytes, layout.peak)
    return layout


def _in_order_of_birth(lifetimes: Sequence[Lifetime], sizes: list[int]) -> Layout:
    offsets = [0] * len(sizes)
    gaps: list[tuple[int, int]] = []  # start and end, in order
    live: list[tuple[int, int]] = []  # a heap of last step and index
    top = used = peak = 0
    for index in sorted(range(len(sizes)), key=lambda index: lifetimes[index].first):
        size = sizes[index]
        if not size:
            continue
        while live and live[0][0] < lifetimes[index].first:
            dead = heapq.heappop(live)[1]
            used -= sizes[dead]
            _open_gap(gaps, offsets[dead], offsets[dead] + sizes[dead])
        offsets[index] = _take_gap(gaps, size, top)
        top = max(top, offsets[index] + size)
        used += size
        peak = max(peak, used)
        heapq.heappush(live, (lifetimes[index].last, index))
    return Layout(offsets, top, peak)


def _open_gap(gaps: list[tuple[int, int]], start: int, end: int) -> None:
    place = bisect.bisect(gaps, (start, end))
    if place < len(gaps) and gaps[place][0] == end:
        end = gaps.pop(place)[1]
    if place and gaps[place - 1][1] == start:
        gaps[place - 1] = (gaps[place - 1][0], end)
    else:
        gaps.insert(place, (start, end))


def _take_gap(gaps: list[tuple[int, int]], size: int, top: int) -> int:
    for place, (start, end) in enumerate(gaps):
        if end - start > size:
            gaps[place] = (start + size, end)
            return start
        if end - start == size or end == top:
            del gaps[place]
            return start
    return top


def _largest_first(lifetimes: Sequence[Lifetime], sizes: list[int]) -> list[int]:
    offsets = [0] * len(sizes)
    placed: list[tuple[int, int, int, int]] = []  # start, end, first and last step; in order
    for index in sorted(range(len(sizes)), key=sizes.__getitem__, reverse=True):
        _, first, last = lifetimes[index]
        offset, size = 0, sizes[index]
        for start, end, other_first, other_last in placed:
            if other_first <= last and first <= other_last and end > offset:
                if start - offset >= size:
                    break
                offset = end
        offsets[index] = offset
        bisect.insort(placed, (offset, offset + size, first, last))
    return offsets
