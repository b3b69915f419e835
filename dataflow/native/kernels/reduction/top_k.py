"""TopK, with a heap that is kept in the outputs and has the worst of its items at the root."""

from __future__ import annotations

from typing import Annotated, NamedTuple

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.dtypes import FLOATS, INTEGERS
from dataflow.native.codegen.parameters import (
    In,
    Int,
    Out,
)
from dataflow.native.codegen.values import Operand, Pointer, Value
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.declining import require_dtype
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.reduction.lines import Extents, extents_of
from nodes.reduction.top_k import TopK
from tensor_map.dtypes import INT64, DType
from tensor_map.entries import Entry


class Item(NamedTuple):
    value: Value
    position: Value


class Heap:
    def __init__(
        self, k: Builder, values: Pointer, positions: Pointer, stride: Value, largest: bool
    ) -> None:
        self.k = k
        self.values = values
        self.positions = positions
        self.stride = stride
        self.largest = largest

    def __getitem__(self, slot: Operand) -> Item:
        return Item(self.values[self.stride * slot], self.positions[self.stride * slot])

    def __setitem__(self, slot: Operand, item: Item) -> None:
        self.values[self.stride * slot], self.positions[self.stride * slot] = item

    def is_better(self, a: Value, b: Value) -> Value:
        high, low = (a, b) if self.largest else (b, a)
        return ~(high <= low) & (low == low)  # NaN is the largest

    def comes_first(self, a: Item, b: Item) -> Value:
        is_earlier = a.position < b.position
        return self.is_better(a.value, b.value) | ~self.is_better(b.value, a.value) & is_earlier

    def sink(self, item: Item, start: Operand, size: Value) -> None:
        """Put `item` in the slot `start`, or below it where there are worse ones."""
        k = self.k
        slot, limit = k.variable(start), k.variable(size)
        with k.while_(lambda: 2 * slot.value + 1 < limit.value):
            left = 2 * slot.value + 1
            right = (left + 1).at_most(size - 1)
            worse = self.comes_first(self[left], self[right]).where(right, left)
            for sinks in k.either(self.comes_first(item, self[worse])):
                if sinks:
                    self[slot.value], slot.value = self[worse], worse
                else:
                    limit.value = 0
        self[slot.value] = item


@kernel
def top_k(
    k: Builder,
    x: In,
    values: Out,
    positions: Annotated[Out, INT64],
    extents: Extents,
    count: Int,
    *,
    dtype: DType,
    largest: bool,
) -> None:
    """The `count` largest, or smallest, of each x[outer, :, inner], in order."""
    length, inner = extents.length, extents.inner
    with k.loop(*k.share(extents.outer * inner)) as row:
        block, offset = row // inner, row % inner
        line, first = x + (block * length * inner + offset), block * count * inner + offset
        heap = Heap(k, values + first, positions + first, inner, largest)
        with k.loop(count) as done:
            slot = count - 1 - done
            heap.sink(Item(line[slot * inner], slot), slot, count)
        worst = k.variable(heap[0].value)
        with k.loop(count, length) as position:
            value = line[position * inner]
            with k.when(heap.is_better(value, worst.value)):
                heap.sink(Item(value, position), 0, count)
                worst.value = heap[0].value
        with k.loop(1, count) as done:
            size = count - done
            last, heap[size] = heap[size], heap[0]
            heap.sink(last, 0, size)


@lowers(TopK)
def lower_top_k(
    node: TopK, context: LoweringContext, x: Entry, count: Entry | None = None
) -> Lowered:
    require_dtype(x, FLOATS | INTEGERS)
    axis, shape = node.axis % x.rank, next(filter(None, context.outputs)).shape
    pairs = zip(context.outputs, (x.dtype, INT64), strict=True)
    values, positions = (out or context.scratch(shape, dtype) for out, dtype in pairs)
    return top_k(
        x=x,
        values=values,
        positions=positions,
        extents=extents_of(x.shape, range(axis, axis + 1)),
        count=shape[axis],
        dtype=x.dtype,
        largest=node.largest,
        work=16 * x.size,
    )
