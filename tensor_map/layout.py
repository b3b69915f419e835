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
    gaps = _Gaps()
    live: list[tuple[int, int]] = []  # a heap of last step and index
    used = peak = 0
    for index in sorted(range(len(sizes)), key=lambda index: lifetimes[index].first):
        size = sizes[index]
        if not size:
            continue
        while live and live[0][0] < lifetimes[index].first:
            dead = heapq.heappop(live)[1]
            used -= sizes[dead]
            gaps.open(offsets[dead], offsets[dead] + sizes[dead])
        offsets[index] = gaps.take(size)
        used += size
        peak = max(peak, used)
        heapq.heappush(live, (lifetimes[index].last, index))
    return Layout(offsets, gaps.top, peak)


class _Gaps:
    """The free runs of bytes below `top`."""

    def __init__(self) -> None:
        self.top = 0
        self._ends: dict[int, int] = {}  # by start
        self._starts: dict[int, int] = {}  # by end
        self._by_size: list[tuple[int, int]] = []  # size and start, in order

    def open(self, start: int, end: int) -> None:
        if end in self._ends:
            end = self._close(end)
        if start in self._starts:
            start = self._starts[start]
            self._close(start)
        self._ends[start], self._starts[end] = end, start
        bisect.insort(self._by_size, (end - start, start))

    def take(self, size: int) -> int:
        """The start of the smallest gap that fits, or else of new bytes at the top."""
        place = bisect.bisect(self._by_size, (size, -1))
        fits = place < len(self._by_size)
        start = self._by_size[place][1] if fits else self._starts.get(self.top, self.top)
        if start in self._ends and (end := self._close(start)) > start + size:
            self.open(start + size, end)
        self.top = max(self.top, start + size)
        return start

    def _close(self, start: int) -> int:
        end = self._ends.pop(start)
        del (
            self._starts[end],
            self._by_size[bisect.bisect_left(self._by_size, (end - start, start))],
        )
        return end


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
