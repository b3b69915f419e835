"""The loops of a kernel. `each` owns the thread's share, the axis in the vector, and the tail.

They are generators, so a `for` over one writes its body once for each form that the loop needs.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any, TypeAlias

from dataflow.native.codegen.builder import Builder, Chunk, Span
from dataflow.native.codegen.tensors import Tensor
from dataflow.native.codegen.values import Operand, Value

Combiner: TypeAlias = Callable[[Value, Value], Value]

_ROWS_PER_THREAD = 8  # with fewer, one row more for one thread would keep the others waiting


def each(
    k: Builder, tensor: Tensor, without: int | None = None, side_by_side: int = 1
) -> Iterator[tuple[Any, ...]]:
    """This thread's share of a tensor's places, but for the axis `without`. One index is a `Chunk`.

    That is the last axis, unless its size is fixed and would fill less than half of a vector. Then
    it is the one before. `side_by_side` vectors at once hide the latency of a long computation.
    """
    axes = [axis for axis in range(len(tensor.shape)) if axis != without]
    sizes, along = [tensor.shape[axis] for axis in axes], len(axes) - 1
    while along and _is_short(tensor.fixed[axes[along]], tensor.lanes):
        along -= 1
    is_adjacent = all(size == 1 for size in tensor.fixed[axes[along] + 1 :])
    wide = tensor.lanes * (side_by_side if is_adjacent else 1)
    rows, (first, stop) = _shares(k, sizes[:along], sizes[along], wide)
    whole = stop - (stop - first & wide - 1)

    def chunks() -> Iterator[Chunk]:
        with k.loop(first, whole, wide) as start:
            yield Chunk(start, wide, None)
        lanes = tensor.lanes if is_adjacent else 1
        with k.loop(whole, stop, lanes) as start:
            yield Chunk(start, lanes, k.first_lanes(stop - start, lanes) if lanes > 1 else None)

    for leading in _counted(k, sizes[:along], rows):
        for chunk in chunks():
            with ExitStack() as loops:
                trailing = [
                    0
                    if tensor.fixed[axis] == 1
                    else loops.enter_context(k.loop(tensor.shape[axis]))
                    for axis in axes[along + 1 :]
                ]
                yield (*leading, chunk, *trailing)


def each_index(k: Builder, *sizes: Value) -> Iterator[tuple[Value, ...]]:
    """This thread's share of the indices of a shape, one at a time."""
    rows, columns = _shares(k, sizes[:-1], sizes[-1], 1)
    for leading in _counted(k, sizes[:-1], rows):
        with k.loop(*columns) as last:
            yield (*leading, last)


def fold(
    k: Builder,
    indices: Span | Operand,
    term: Callable[[Any], Value],
    combine: Combiner,
    start: float,
) -> Value:
    """The terms combined in order. A Python integer unrolls it, and needs no `start`."""
    if isinstance(indices, int):
        return functools.reduce(combine, map(term, range(indices)))
    first, stop = indices if isinstance(indices, Span) else (0, indices)
    before = k.emit.block
    with k.loop(first, stop) as index:
        value = term(index)
        with k.emit.goto_block(before):  # only the term tells the type
            result = k.variable(k.constant(start, value.dtype, value.lanes))
        result.value = combine(result.value, value)
    return result.value


def total(k: Builder, indices: Span | Operand, term: Callable[[Any], Value]) -> Value:
    """A short sum. `Line.sum` keeps the error of a long one small."""
    return fold(k, indices, term, Value.__add__, 0)


def _is_short(size: int | None, lanes: int) -> bool:
    return size is not None and (size == 1 or 2 * size < lanes)


def _shares(k: Builder, leading: Sequence[Value], columns: Value, unit: int) -> tuple[Span, Span]:
    """Threads share the rows, which are all the leading axes, or else the columns of each."""
    if not leading:
        return Span(k.constant(0), k.constant(1)), k.share(columns, unit)
    rows = math.prod(leading[1:], start=leading[0])
    by_rows = (rows >= _ROWS_PER_THREAD * k.parts) | (columns < rows * unit)
    first, stop = k.share(by_rows.where(rows, columns), by_rows.where(1, unit))
    return (
        Span(by_rows.where(first, 0), by_rows.where(stop, rows)),
        Span(by_rows.where(0, first), by_rows.where(columns, stop)),
    )


def _counted(k: Builder, sizes: Sequence[Value], rows: Span) -> Iterator[tuple[Value, ...]]:
    """The indices of some rows. They are divided out once, and then counted up with a carry."""
    if not sizes:
        yield ()
    elif len(sizes) == 1:
        with k.loop(*rows) as row:
            yield (row,)
    else:
        rest, counters = rows.first, []
        for size in reversed(sizes[1:]):
            counters.append(k.variable(rest % size.at_least(1)))
            rest //= size.at_least(1)
        outermost = k.variable(rest)
        with k.loop(*rows):
            yield tuple(counter.value for counter in [outermost, *reversed(counters)])
            carry = k.constant(1)
            for counter, size in zip(counters, reversed(sizes[1:]), strict=True):
                following = counter.value + carry
                counter.value = (following == size).where(0, following)
                carry = (following == size).where(1, 0)
            outermost.value += carry
