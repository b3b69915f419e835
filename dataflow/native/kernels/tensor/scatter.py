"""ScatterElements, ScatterND and TensorScatter. Updates are made in order, on one thread."""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.dtypes import FLOATS, INTEGERS
from dataflow.native.codegen.loops import each_index
from dataflow.native.codegen.parameters import AnyTensor, InTensor, OutTensor, Strides
from dataflow.native.codegen.values import Value
from dataflow.native.codegen.vector_math import maximum, minimum
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.declining import decline, require_dtype
from dataflow.native.jit.calls import strides_of
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.shapes import grouped
from dataflow.native.kernels.strides import repeated
from dataflow.native.kernels.tensor.bits import required_bits, seen_as
from dataflow.native.kernels.tensor.copies import strided_copy, whole_copy
from dataflow.native.kernels.tensor.indices import (
    SHORTEST_RUN,
    IndexMatrix,
    as_grid,
    by_elements,
    by_tuples,
    checked_index,
    indexed_slice,
)
from nodes.tensor.scatter import Scatter, ScatterElements, ScatterND, TensorScatter
from tensor_map.dtypes import INT32, INT64, DType
from tensor_map.memory.entries import Entry

_REDUCTIONS: dict[str, Callable[[Value, Value], Value]] = {
    "none": lambda old, new: new,
    "add": Value.__add__,
    "mul": Value.__mul__,
    "max": maximum,
    "min": minimum,
}


def _working_type(node: Scatter, data: Entry) -> DType:
    if node.reduction == "none":
        return required_bits(data.dtype)
    if node.reduction not in _REDUCTIONS:
        decline(f"its kernel does not take the reduction {node.reduction}")
    require_dtype(data, FLOATS | INTEGERS)
    return data.dtype


@kernel
def scatter_elements(
    k: Builder,
    data: Annotated[OutTensor, Strides(3)],
    indices: IndexMatrix,
    listed: Annotated[InTensor, Strides(2, is_adjacent=True)],
    *,
    reduction: str,
    dtype: DType,
) -> None:
    for row, column in each_index(k, *listed.shape):
        at = row, column, checked_index(k, indices[row, column], data.shape[2])
        data[at] = _REDUCTIONS[reduction](data[at], listed[row, column])


@lowers(ScatterElements, takes_empty=True)
def lower_scatter_elements(
    node: ScatterElements, context: LoweringContext, data: Entry, indices: Entry, updates: Entry
) -> Lowered:
    dtype = _working_type(node, data)
    outer, operands = by_elements(context.out, indices, updates, node.axis, dtype)
    call = scatter_elements(**operands, reduction=node.reduction, dtype=dtype)
    return [whole_copy(data, context.out), repeated(call, outer, *operands)]


@kernel
def scatter_tuples(
    k: Builder,
    data: OutTensor,
    indices: AnyTensor,
    listed: InTensor,
    *,
    reduction: str,
    dtype: DType,
) -> None:
    samples, count, inner = listed.shape
    for sample, number in each_index(k, samples, count):
        target, update = indexed_slice(data, indices, sample, number), listed.part(sample, number)
        for is_long in k.either(inner >= SHORTEST_RUN):
            if is_long and reduction == "none":
                k.copy(target.start, update.start, inner)
                continue
            for at in target.chunks() if is_long else k.each_of(inner):
                target[at] = _REDUCTIONS[reduction](target[at], update[at])


@lowers(ScatterND, takes_empty=True)
def lower_scatter_tuples(
    node: ScatterND, context: LoweringContext, data: Entry, indices: Entry, updates: Entry
) -> Lowered:
    dtype, out = _working_type(node, data), context.out
    if node.reduction == "none" and (grid := as_grid(out, indices)):
        strides = strides_of(grid.shape)
        call = strided_copy(data.dtype, grid.shape, updates, strides, grid.elements, grid.strides)
    else:
        operands = by_tuples(out, indices, updates, 0, dtype)
        call = scatter_tuples(**operands, reduction=node.reduction, dtype=dtype)
    return [whole_copy(data, out), call]


@kernel
def write_positions(
    k: Builder,
    cache: OutTensor,
    update: InTensor,
    starts: list[AnyTensor],
    *,
    is_circular: bool,
    dtype: DType,
) -> None:
    """cache[sample, outer, start + position] = update[sample, outer, position]. Or from zero."""
    room, (samples, outers, length, inner) = cache.shape[2], update.shape
    with k.loop(samples) as sample:
        start = starts[0][sample].astype(INT64) if starts else k.constant(0)
        if is_circular:
            start = start % room + room
        else:
            k.fail_if((start < 0) | (start > room - length))
        with k.loop(outers) as outer, k.loop(length) as position:
            target = cache.pointer(sample, outer, (start + position) % room)
            k.copy(target, update.pointer(sample, outer, position), inner)


@lowers(TensorScatter)
def lower_tensor_scatter(
    node: TensorScatter,
    context: LoweringContext,
    cache: Entry,
    update: Entry,
    starts: Entry | None = None,
) -> Lowered:
    require_dtype(starts, (INT32, INT64))
    dtype, axis, out = required_bits(cache.dtype), node.axis % cache.rank, context.out
    call = write_positions(
        cache=grouped(out, 1, axis, axis + 1).of(seen_as(out, dtype)),
        update=grouped(update, 1, axis, axis + 1).of(seen_as(update, dtype)),
        starts=[] if starts is None else [starts],
        is_circular=node.mode == "circular",
        dtype=dtype,
    )
    return [whole_copy(cache, out), call]
