"""TopK, with a heap that has the worst of its items at the root."""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated

from dataflow.native.codegen.builder import Builder, Chunk, Variable
from dataflow.native.codegen.dtypes import FLOATS, INTEGERS
from dataflow.native.codegen.loops import each_index
from dataflow.native.codegen.parameters import InTensor, OutTensor
from dataflow.native.codegen.tensors import Tensor
from dataflow.native.codegen.values import Value
from dataflow.native.codegen.vector_math import lane_bits
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.declining import require_dtype
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.order_keys import sorting_key
from dataflow.native.kernels.shapes import around
from dataflow.native.kernels.sorting import SORTING_ROOM, Heap, Item
from nodes.reduction.top_k import TopK
from tensor_map.dtypes import INT64, DType
from tensor_map.memory.entries import Entry
from tensor_map.sizes.dimensions import minimum

_GAP = SORTING_ROOM + 8  # words after a heap, so that no two threads write to one cache line
_POSITIONS = 1 << 32  # that fit in one word with the key of an element of up to 32 bits
_FEWEST_SORTED = 8  # fewer items are sooner taken from the heap one by one


@kernel
def top_k(
    k: Builder,
    x: InTensor,
    values: OutTensor,
    positions: Annotated[OutTensor, INT64],
    heaps: Annotated[OutTensor, INT64],
    *,
    dtype: DType,
    largest: bool,
    packs: bool,
) -> None:
    """The largest, or smallest, of each x[outer, :, inner], in order.

    `heaps` has two rows for each thread, or for each line if those are fewer. If it `packs`, an
    item is one word, whose low half is its position, counted down.
    """
    length, count = x.shape[1], values.shape[1]
    has_one_each = heaps.shape[0] == x.shape[0] * x.shape[2]

    def key_of(value: Value) -> Value:
        return sorting_key(value) if largest else ~sorting_key(value)

    def item_of(value: Value, position: Value) -> Item:
        key = key_of(value).astype(INT64)
        if packs:
            return Item(key * _POSITIONS + (_POSITIONS - 1 - position))
        return Item(key, position)

    def position_of(item: Item) -> Value:
        return ~item.key & _POSITIONS - 1 if item.position is None else item.position

    def may_beat(value: Value, worst: Value) -> Value:
        """Quicker than keys, and never no where they say yes."""
        return ~(value <= worst if largest else value >= worst)

    def keep_best(heap: Heap, outer: Value, inner: Value) -> None:
        heap.arrange(count)
        worst, position = k.variable(x[outer, position_of(heap[0]), inner]), k.variable(count)
        with k.while_(lambda: position.value < length):
            _skip(x, (outer, inner), position, lambda some: may_beat(some, worst.value))
            value = x[outer, position.value, inner]
            with k.when(may_beat(value, worst.value)):
                item = item_of(value, position.value)
                with k.when(item.comes_before(heap[0])):
                    heap.sink(item, 0, count)
                    worst.value = x[outer, position_of(heap[0]), inner]
            position.value += 1

    for outer, inner in each_index(k, x.shape[0], x.shape[2]):
        own = has_one_each.where(outer * x.shape[2] + inner, k.seat)
        heap = Heap(k, [heaps.pointer(own, part) for part in range(1 if packs else 2)])
        with k.loop(count) as slot:
            heap[slot] = item_of(x[outer, slot, inner], slot)
        with k.when((count < length) | (count < _FEWEST_SORTED)):
            keep_best(heap, outer, inner)
        for is_few in k.either(count < _FEWEST_SORTED):
            if is_few:
                with k.loop(1, count) as done:
                    worst, last = heap[0], count - done
                    heap.sink(heap[last], 0, last)
                    heap[last] = worst
            else:
                heap.sort(count)
        with k.loop(count) as slot:
            found = positions[outer, slot, inner] = position_of(heap[slot])
            values[outer, slot, inner] = x[outer, found, inner]


def _skip(
    x: Tensor, line: tuple[Value, Value], position: Variable, is_wanted: Callable[[Value], Value]
) -> None:
    """Moves on to the first wanted element, or to one of the last few of the line."""
    k, (outer, inner), lanes = x.k, line, x.lanes
    if x.fixed[2] != 1:
        with k.while_(
            lambda: (position.value < x.shape[1] - 1) & ~is_wanted(x[outer, position.value, inner])
        ):
            position.value += 1
        return
    stop = k.variable(x.shape[1] - lanes)
    with k.while_(lambda: position.value < stop.value):
        wanted = lane_bits(is_wanted(x[outer, Chunk(position.value, lanes, None), 0]))
        for is_found in k.either(wanted != 0):
            if is_found:
                position.value += ((wanted & -wanted) - 1).apply("ctpop")
                stop.value = 0
            else:
                position.value += lanes


@lowers(TopK)
def lower_top_k(
    node: TopK, context: LoweringContext, x: Entry, count: Entry | None = None
) -> Lowered:
    require_dtype(x, FLOATS | INTEGERS)
    axis, shape = node.axis % x.rank, next(filter(None, context.outputs)).shape
    pairs = zip(context.outputs, (x.dtype, INT64), strict=True)
    values, positions = (out or context.scratch(shape, dtype) for out, dtype in pairs)
    lines = around(x, axis)
    best = lines.resized(1, shape[axis])
    heaps = minimum(context.threads, lines.shape[0] * lines.shape[2])
    return top_k(
        x=lines,
        values=best.of(values),
        positions=best.of(positions),
        heaps=context.scratch((heaps, 2, shape[axis] + _GAP), INT64),
        packs=x.dtype.itemsize <= 4 and x.shape[axis] <= _POSITIONS,
        dtype=x.dtype,
        largest=node.largest,
        work=16 * x.size,
    )
