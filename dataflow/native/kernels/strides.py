"""Loops over outer axes: one kernel repeats any other with its pointers moved."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from dataflow.native.codegen.builder import Builder
from dataflow.native.jit.calls import Call
from dataflow.native.jit.compiler import kernel
from tensor_map.dtypes import INT64

_MOST_ARGUMENTS = 128


class Axis(NamedTuple):
    size: int
    strides: Sequence[int]  # one for each operand


def strides_of(shape: Sequence[int], rank: int = 0) -> list[int]:
    """In elements, for a contiguous tensor broadcast to `rank` axes: zero where it has size 1."""
    strides, stride = [], 1
    for size in reversed(shape):
        strides.append(stride if size != 1 else 0)
        stride *= size
    return [0] * (rank - len(shape)) + strides[::-1]


def merge_axes(shape: Sequence[int], *strides: Sequence[int]) -> list[Axis]:
    """The fewest axes that visit the same elements in the same order."""
    axes: list[Axis] = []
    for size, *steps in zip(shape, *strides, strict=True):
        if size == 1:
            continue
        if axes and axes[-1].strides == [step * size for step in steps]:
            size *= axes.pop().size
        axes.append(Axis(size, steps))
    return axes


def repeated(call: Call, axes: Sequence[Axis], itemsizes: Sequence[int]) -> Call:
    """`call` at each index of `axes`, whose strides move its first arguments, all pointers."""
    driver = repeat()  # compiled even where unused, so that a larger batch compiles nothing
    if not axes:
        return call
    assert len(call.arguments) <= _MOST_ARGUMENTS
    count = math.prod(axis.size for axis in axes)
    described = [
        word
        for size, strides in reversed(axes)
        for word in (size, *[step * each for step, each in zip(strides, itemsizes, strict=True)])
    ]
    header = (call.kernel.address, count, len(axes), len(itemsizes), len(call.arguments))
    return driver(*header, *call.arguments, *described, work=call.work * count)


@kernel
def repeat(k: Builder) -> None:
    inner, count, rank, pointers, length = k.integers(5)
    given, moved = k.rest(), k.local(INT64, _MOST_ARGUMENTS)
    with k.loop(length) as which:
        moved[which] = given[which]
    splits = (count % k.parts == 0) | (count >= 8 * k.parts)  # otherwise the inner kernel shares
    first, stop = k.share(count)
    with k.loop(splits.where(first, 0), splits.where(stop, count)) as index:
        with k.loop(pointers) as which:
            moved[which] = given[which]
        rest = k.variable(index)
        with k.loop(rank) as number:
            axis = given + (length + number * (pointers + 1))
            position = rest.value % axis[0]
            rest.value //= axis[0]
            with k.loop(pointers) as which:
                moved[which] += position * axis[which + 1]
        part, parts = splits.where(0, k.part), splits.where(1, k.parts)
        k.leave_if(k.call_address(inner, moved, part, parts) != 0)
