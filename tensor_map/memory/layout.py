"""From lifetimes to arena offsets: buffers that are never live together may share bytes."""

from __future__ import annotations

import bisect
import functools
import heapq
from collections.abc import Sequence
from typing import NamedTuple

from tensor_map.memory.allocation import aligned
from tensor_map.sizes.dimensions import maximum
from tensor_map.sizes.recording import is_recorded, value_of

_MOST_FOR_LARGEST_FIRST = 1000  # that method is quadratic
_GOOD_ENOUGH = 1.05
_TYPICAL_BYTES = 1 << 20  # of a buffer whose size varies, by the time that memory matters


class Lifetime(NamedTuple):
    nbytes: int
    first: int
    last: int  # inclusive


class Layout(NamedTuple):
    offsets: list[int]
    nbytes: int
    peak: int  # the most bytes that are live at once, which no layout can beat


class ArenaPlan(NamedTuple):
    """Each buffer's `index` is its place in the layout, or in `object_starts`.

    Any number in it may be a recorded size.
    """

    lifetimes: Sequence[Lifetime]
    layout: Layout
    object_starts: Sequence[int]
    object_count: int


def lay_out(lifetimes: Sequence[Lifetime]) -> Layout:
    sizes = [aligned(lifetime.nbytes) for lifetime in lifetimes]
    layout = _in_order_of_birth(lifetimes, sizes)
    if layout.nbytes > layout.peak * _GOOD_ENOUGH and len(sizes) <= _MOST_FOR_LARGEST_FIRST:
        offsets = _largest_first(lifetimes, sizes)
        nbytes = max(offset + size for offset, size in zip(offsets, sizes, strict=True))
        if nbytes < layout.nbytes:
            return Layout(offsets, nbytes, layout.peak)
    return layout


def lay_out_for_any_sizes(lifetimes: Sequence[Lifetime]) -> Layout:
    """Offsets that are formulas of the recorded sizes, and right whatever those come to be.

    A layout for sizes like the present ones decides which buffer lies above which. Each then
    starts where the highest of those below it ends.
    """
    varying = [value_of(one.nbytes) for one in lifetimes if is_recorded(one.nbytes)]
    if not varying:
        return lay_out(lifetimes)
    scale = max(_TYPICAL_BYTES // max(*varying, 1), 1)
    typical = [
        one._replace(nbytes=max(value_of(one.nbytes), 1) * scale)
        if is_recorded(one.nbytes)
        else one
        for one in lifetimes
    ]
    model = lay_out(typical)
    below = _neighbours_below(typical, model.offsets)
    offsets, ends = [0] * len(lifetimes), [0] * len(lifetimes)
    for index in sorted(below, key=model.offsets.__getitem__):
        offsets[index] = functools.reduce(maximum, [ends[one] for one in below[index]], 0)
        ends[index] = offsets[index] + aligned(lifetimes[index].nbytes)
    covered = set().union(*below.values())
    nbytes = functools.reduce(maximum, [ends[one] for one in below if one not in covered], 0)
    return Layout(offsets, nbytes, nbytes)


def _neighbours_below(lifetimes: Sequence[Lifetime], offsets: list[int]) -> dict[int, list[int]]:
    """For each buffer with bytes. Any two that are live together are linked through these."""
    below: dict[int, list[int]] = {index: [] for index, one in enumerate(lifetimes) if one.nbytes}
    live: list[tuple[int, int]] = []  # offset and index, in order
    for index in sorted(below, key=lambda index: lifetimes[index].first):
        live = [one for one in live if lifetimes[one[1]].last >= lifetimes[index].first]
        place = bisect.bisect(live, (offsets[index], index))
        if place:
            below[index].append(live[place - 1][1])
        if place < len(live):
            below[live[place][1]].append(index)
        live.insert(place, (offsets[index], index))
    return below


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
