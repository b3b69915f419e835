"""NonZero and Unique, in the two parts that a pass gives them, and the length of a Range."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated

import numpy as np

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.dtypes import FLOATS, NUMBERS
from dataflow.native.codegen.parameters import In, Int, InTensor, Out, OutTensor
from dataflow.native.codegen.tensors import Tensor
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.codegen.vector_math import any_lane, lane_bits
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.declining import require_dtype
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.order_keys import sorting_key
from dataflow.native.kernels.shapes import grouped
from dataflow.native.kernels.sorting import SORTING_ROOM, Item, Items
from dataflow.native.kernels.tensor.copies import count_up
from nodes.fused.counted import CountedRange, CountNonZero, FindNonZero, RangeLength, UniqueTables
from tensor_map.dtypes import BOOL, FLOAT64, INT64, UINT8, DType
from tensor_map.memory.entries import Entry

Integers = Annotated[Out, INT64]

_UINT64 = np.dtype(np.uint64)
_BLOCK = 32  # elements that are tested at once
_LONGEST_RANGE = float(1 << 62)


def _non_zero_bits(k: Builder, x: Pointer, start: Value, size: Value) -> Value:
    """Bit n is set if x[start + n] is there and is not zero."""
    elements, bits = x.view(UINT8) if x.dtype == BOOL else x, k.variable(0)
    for is_whole in k.either(start + _BLOCK <= size):
        if is_whole:
            bits.value = lane_bits((elements + start).load(_BLOCK) != 0)
        else:
            with k.loop(size - start) as lane:
                bits.value |= (elements[start + lane] != 0).astype(INT64) << lane
    return bits.value


@kernel
def count_non_zero(k: Builder, x: In, size: Int, count: Integers, *, dtype: DType) -> None:
    total = k.variable(0)
    with k.loop(0, size, _BLOCK) as start:
        total.value += _non_zero_bits(k, x, start, size).apply("ctpop")
    count[0] = total.value


@lowers(CountNonZero, takes_empty=True)
def lower_count(node: CountNonZero, context: LoweringContext, x: Entry) -> Lowered:
    require_dtype(x, NUMBERS)
    return count_non_zero(x=x, size=x.size, count=context.out, dtype=x.dtype)


@kernel
def find_non_zero(
    k: Builder, x: In, size: Int, out: Integers, count: Int, sizes: list[Int], *, dtype: DType
) -> None:
    """out[axis, n] = the index of the nth element that is not zero. `sizes` omits the first axis.

    Another thread may change a feed after it was counted, so it never trusts `count` to be right.
    """
    found = k.variable(0)
    with k.loop(0, size, _BLOCK) as start:
        bits = k.variable(_non_zero_bits(k, x, start, size))
        with k.while_(lambda: (bits.value != 0) & (found.value < count)):
            lowest = (bits.value & -bits.value) - 1
            rest = start + lowest.apply("ctpop")
            for axis, length in reversed(list(enumerate(sizes, 1))):
                out[axis * count + found.value], rest = rest % length, rest // length
            out[found.value] = rest
            bits.value &= bits.value - 1
            found.value += 1
    k.fail_if(found.value != count)


@lowers(FindNonZero)
def lower_find(node: FindNonZero, context: LoweringContext, x: Entry, count: Entry) -> Lowered:
    require_dtype(x, NUMBERS)
    out = context.out
    return find_non_zero(
        x=x, size=x.size, out=out, count=out.shape[1], sizes=x.shape[1:], dtype=x.dtype
    )


class _Runs:
    """The numbers of the slices x[:, row, :] in `order`, with equal ones as they came.

    A run holds slices that are equal as far as they have been read. All NaNs are alike.
    """

    def __init__(self, k: Builder, x: Tensor, space: Tensor) -> None:
        self.k, self.x = k, x
        self._items = Items(k, [space.pointer(0), space.pointer(1)])
        self.order = space.pointer(2)
        self._stops = space.pointer(3)  # at the place where a run starts, the place after its end
        self._is_settled = space.pointer(4)  # there, whether its slices are known to be equal

    def sort(self) -> None:
        """One element after another splits the runs, until each is settled."""
        k, (outer, rows, inner) = self.k, self.x.shape
        with k.loop(rows) as place:
            self.order[place], self._is_settled[place] = place, 0
        self._stops[0] = rows
        read, has_ties = k.variable(0), k.variable(1)
        with k.while_(lambda: (has_ties.value != 0) & (read.value < outer * inner)):
            block, offset = read.value // inner, read.value % inner
            # Comparing whole slices may be in vain, so it is tried ever more seldom.
            compares = (read.value > 0) & (read.value & (read.value - 1) == 0)
            has_ties.value = 0
            for first, stop in self.each():
                with k.when((stop - first > 1) & (self._is_settled[first] == 0)):
                    has_ties.value = 1
                    with k.when(compares):
                        self._is_settled[first] = self._are_equal(first, stop).astype(INT64)
                    self._split(first, stop - first, block, offset)
            read.value += 1

    def each(self) -> Iterator[tuple[Value, Value]]:
        first = self.k.variable(0)
        with self.k.while_(lambda: first.value < self.x.shape[1]):
            stop = self._stops[first.value]
            yield first.value, stop
            first.value = stop

    def _are_equal(self, first: Value, stop: Value) -> Value:
        k, place = self.k, self.k.variable(first + 1)
        differs = k.variable(k.constant(False, BOOL))
        with k.while_(lambda: (place.value < stop) & ~differs.value):
            with k.loop(self.x.shape[0]) as block:
                left, right = (self.x.part(block, self.order[at]) for at in (first, place.value))
                for chunk in left.chunks():
                    differs.value |= any_lane(sorting_key(left[chunk]) != sorting_key(right[chunk]))
            place.value += 1
        return ~differs.value

    def _split(self, first: Value, length: Value, block: Value, offset: Value) -> None:
        """By the element x[block, row, offset]."""
        k, items = self.k, self._items
        differences, start = k.variable(0), k.variable(first)

        def item_at(place: Value) -> Item:
            row = self.order[place]
            return Item(~sorting_key(self.x[block, row, offset]).astype(INT64), row)

        first_key = item_at(first).key
        with k.loop(first + 1, first + length) as place:
            differences.value |= item_at(place).key ^ first_key
        with k.when(differences.value != 0):
            with k.loop(length) as place:
                items[place] = item_at(first + place)
            items.sort(length)
            k.copy(self.order + first, items.parts[1], length)
            with k.loop(1, length) as place:
                is_new = items[place].key != items[place - 1].key
                self._stops[start.value] = first + place
                start.value = is_new.where(first + place, start.value)
            self._stops[start.value] = first + length


@kernel
def tabulate_unique(
    k: Builder,
    x: InTensor,
    is_sorted: Int,
    space: Annotated[OutTensor, INT64],
    tables: list[Integers],
    *,
    dtype: DType,
) -> None:
    """Of the slices x[:, row, :]. `space` has five rows, each with room to sort them."""
    (indices, inverse, counts, count), rows = tables, x.shape[1]
    runs = _Runs(k, x, space)
    runs.sort()
    order = runs.order
    for first, stop in runs.each():  # for now, the inverse has the earliest row that each equals
        with k.loop(first, stop) as place:
            inverse[order[place]] = order[first]
    found = k.variable(0)
    with k.loop(rows) as place:  # in either order, the earliest of equal rows comes first
        row = (is_sorted != 0).where(order[place], place)
        for is_earliest in k.either(inverse[row] == row):
            if is_earliest:
                indices[found.value], counts[found.value], inverse[row] = row, 0, found.value
                found.value += 1
            else:
                inverse[row] = inverse[inverse[row]]
        counts[inverse[row]] += 1
    count[0] = found.value


@lowers(UniqueTables, takes_empty=True)
def lower_unique(node: UniqueTables, context: LoweringContext, x: Entry) -> Lowered:
    require_dtype(x, NUMBERS)
    axis = None if node.unique.axis is None else node.unique.axis % x.rank
    return tabulate_unique(
        x=grouped(x, 0, x.rank) if axis is None else grouped(x, axis, axis + 1),
        is_sorted=node.unique.sorted,
        space=context.scratch((5, context.out.size + SORTING_ROOM), INT64),
        tables=context.outputs,
        dtype=x.dtype,
    )


@kernel
def measure_range(
    k: Builder, start: In, limit: In, delta: In, count: Integers, *, dtype: DType
) -> None:
    """count = max(ceiling((limit - start) / delta), 0)"""
    wide = FLOAT64 if dtype in FLOATS else INT64
    first, last, step = (one[0].astype(wide) for one in (start, limit, delta))
    k.fail_if(step == 0)
    if dtype in FLOATS:
        steps = (last - first) / step
        k.fail_if(~(steps < _LONGEST_RANGE))
        count[0] = steps.at_least(0).apply("ceil").astype(INT64)
        return
    low, high = (step > 0).where(first, last), (step > 0).where(last, first)
    steps = ((high - low - 1).view(_UINT64) // abs(step).view(_UINT64) + 1).view(INT64)
    k.fail_if((low < high) & (steps <= 0))
    count[0] = (low < high).where(steps, 0)


@lowers(RangeLength)
def lower_range_length(
    node: RangeLength, context: LoweringContext, start: Entry, limit: Entry, delta: Entry
) -> Lowered:
    return measure_range(
        start=start, limit=limit, delta=delta, count=context.out, dtype=start.dtype
    )


@lowers(CountedRange)
def lower_counted_range(
    node: CountedRange, context: LoweringContext, start: Entry, delta: Entry, count: Entry
) -> Lowered:
    out = context.out
    return count_up(start=start, delta=delta, out=out, count=out.size, dtype=start.dtype)
