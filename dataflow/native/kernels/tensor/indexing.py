"""Gathers and scatters by single indices and by tuples, and OneHot."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeVar

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.dtypes import FLOATS, INTEGERS
from dataflow.native.codegen.loops import each_index
from dataflow.native.codegen.parameters import (
    AnyIn,
    AnyTensor,
    In,
    Int,
    Out,
    OutTensor,
)
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.codegen.vector_math import maximum, minimum
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.declining import decline, require_dtype
from dataflow.native.jit.calls import Call, Inside
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.shapes import grouped
from dataflow.native.kernels.strides import Axis, merge_axes, repeated, strides_of
from dataflow.native.kernels.tensor.bits import required_bits, seen_as
from dataflow.native.kernels.tensor.copies import strided_copy, whole_copy
from dataflow.native.kernels.tensor.gather import checked_index, wrapped_index
from nodes.tensor.gather import GatherElements, GatherND
from nodes.tensor.one_hot import OneHot
from nodes.tensor.scatter import ScatterElements, ScatterND
from tensor_map.dtypes import INT32, INT64, DType
from tensor_map.memory.entries import Entry

Either = TypeVar("Either")

_REDUCTIONS: dict[str, Callable[[Value, Value], Value]] = {
    "add": Value.__add__,
    "mul": Value.__mul__,
    "max": maximum,
    "min": minimum,
}
_SHORTEST_RUN = 16  # elements; shorter slices are not worth vectors, or a call to memcpy


def _working_type(action: str, data: Entry, indices: Entry) -> DType:
    """An action is "gather" or a scatter's reduction."""
    require_dtype(indices, (INT32, INT64))
    if action in ("gather", "none"):
        return required_bits(data.dtype)
    if action not in _REDUCTIONS:
        decline(f"its kernel does not take the reduction {action}")
    require_dtype(data, FLOATS | INTEGERS)
    return data.dtype


def _in_order(action: str, first: Either, second: Either) -> tuple[Either, Either]:
    """Swapped for a scatter, which is a gather in the other direction."""
    return (first, second) if action == "gather" else (second, first)


def _transfer(action: str, indexed: Pointer, listed: Pointer) -> None:
    if action == "gather":
        listed[0] = indexed[0]
    else:
        indexed[0] = listed[0] if action == "none" else _REDUCTIONS[action](indexed[0], listed[0])


@kernel
def by_elements(
    k: Builder,
    source: In,
    target: Out,
    indices: AnyIn,
    rows: Int,
    row_stride: Int,
    columns: Int,
    column_stride: Int,
    size: Int,
    stride: Int,
    *,
    action: str,
    dtype: DType,
) -> None:
    """Moves each listed[row, column] from or to `data`, at its index along an axis of `size`.

    A gather's source is the data, and so is a scatter's target. The strides are the data's.
    """
    data, listed = _in_order(action, source, target)
    with k.loop(rows) as row, k.loop(columns) as column:
        position = row * columns + column
        index = checked_index(k, indices[position], size)
        place = row * row_stride + column * column_stride + index * stride
        _transfer(action, data + place, listed + position)


def _elements_call(action: str, data: Entry, indices: Entry, listed: Entry, axis: int) -> Call:
    dtype = _working_type(action, data, indices)
    strides, own = strides_of(data.shape), strides_of(indices.shape)
    stride, strides[axis] = strides[axis], 0
    axes = merge_axes(indices.shape, strides, own, own)
    *outer, rows, columns = [Axis(1, (0, 0, 0))] * (2 - len(axes)) + axes
    source, target = _in_order(action, data, listed)
    call = by_elements(
        source=seen_as(source, dtype),
        target=seen_as(target, dtype),
        indices=indices,
        rows=rows.size,
        row_stride=rows.strides[0],
        columns=columns.size,
        column_stride=columns.strides[0],
        size=data.shape[axis],
        stride=stride,
        action=action,
        dtype=dtype,
    )
    return repeated(call, outer, *_in_order(action, "source", "target"), "indices")


@kernel
def by_tuples(
    k: Builder,
    source: In,
    target: Out,
    indices: AnyIn,
    samples: Int,
    count: Int,
    inner: Int,
    sizes: list[Int],
    *,
    action: str,
    dtype: DType,
) -> None:
    """Moves each listed[sample, n, :] from or to data[sample, *indices[sample, n], :].

    A gather's source is the data, and so is a scatter's target. `sizes` are of the indexed axes.
    """
    data, listed = _in_order(action, source, target)
    with k.loop(samples) as sample, k.loop(sample * count, (sample + 1) * count) as position:
        number = sample
        for which, size in enumerate(sizes):
            number = number * size + checked_index(k, indices[position * len(sizes) + which], size)
        there, here = data + number * inner, listed + position * inner
        for is_long in k.either(inner >= _SHORTEST_RUN):
            if not is_long:
                with k.loop(inner) as offset:
                    _transfer(action, there + offset, here + offset)
            elif action in _REDUCTIONS:
                for chunk in k.chunks(inner, k.target.lanes(dtype)):
                    chunk.store(there, _REDUCTIONS[action](chunk.load(there), chunk.load(here)))
            else:
                k.copy(*_in_order(action, here, there), inner)


def _tuples_call(action: str, data: Entry, indices: Entry, listed: Entry, batch_dims: int) -> Call:
    dtype = _working_type(action, data, indices)
    length = indices.shape[-1]
    source, target = _in_order(action, data, listed)
    return by_tuples(
        source=seen_as(source, dtype),
        target=seen_as(target, dtype),
        indices=indices,
        samples=math.prod(data.shape[:batch_dims]),
        count=math.prod(indices.shape[batch_dims:-1]),
        inner=math.prod(data.shape[batch_dims + length :]),
        sizes=data.shape[batch_dims:][:length],
        action=action,
        dtype=dtype,
    )


@lowers(GatherElements)
def lower_gather_elements(
    node: GatherElements, context: LoweringContext, data: Entry, indices: Entry
) -> Lowered:
    return _elements_call("gather", data, indices, context.out, node.axis)


@lowers(GatherND)
def lower_gather_tuples(
    node: GatherND, context: LoweringContext, data: Entry, indices: Entry
) -> Lowered:
    if data.shape[: node.batch_dims] != indices.shape[: node.batch_dims]:
        decline("one batch of its data serves several of its indices")
    return _tuples_call("gather", data, indices, context.out, node.batch_dims)


@lowers(ScatterElements, takes_empty=True)
def lower_scatter_elements(
    node: ScatterElements, context: LoweringContext, data: Entry, indices: Entry, updates: Entry
) -> Lowered:
    call = _elements_call(node.reduction, context.out, indices, updates, node.axis)
    return [whole_copy(data, context.out), call]


@lowers(ScatterND, takes_empty=True)
def lower_scatter_tuples(
    node: ScatterND, context: LoweringContext, data: Entry, indices: Entry, updates: Entry
) -> Lowered:
    call = _tuples_call(node.reduction, context.out, indices, updates, 0)
    return [whole_copy(data, context.out), call]


@kernel
def mark_classes(k: Builder, indices: AnyTensor, on: In, out: OutTensor, *, dtype: DType) -> None:
    """out[outer, indices[outer, inner], inner] = on, for each index that is in range."""
    depth = out.shape[1]
    for outer, inner in each_index(k, *indices.shape):
        given = indices[outer, inner]
        index = wrapped_index(given, depth)
        with k.when((index >= 0) & (index < depth) & (given == given)):
            out[outer, index, inner] = on[0]


@lowers(OneHot)
def lower_one_hot(
    node: OneHot, context: LoweringContext, indices: Entry, depth: Entry, values: Entry
) -> Lowered:
    out, dtype = context.out, required_bits(values.dtype)
    require_dtype(indices, {INT32, INT64} | FLOATS)
    axis = node.axis % out.rank
    lines = grouped(out, axis, axis + 1).of(seen_as(out, dtype))
    on = Inside(values, 1, dtype)
    return [
        strided_copy(dtype, (out.size,), values, (0,), out),
        mark_classes(indices=grouped(indices, axis), on=on, out=lines, dtype=dtype),
    ]
