"""Gathers and scatters by single indices and by tuples, and OneHot."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.codegen.vector_math import maximum, minimum
from dataflow.native.context import FLOATS, INTEGERS, Lowered, LoweringContext, lowers
from dataflow.native.jit.calls import Call, Inside
from dataflow.native.jit.compiler import legacy_kernel
from dataflow.native.kernels.strides import Axis, legacy_repeated, merge_axes, strides_of
from dataflow.native.kernels.tensor.copies import strided_copy
from nodes.tensor.gather import GatherElements, GatherND
from nodes.tensor.one_hot import OneHot
from nodes.tensor.scatter import ScatterElements, ScatterND
from tensor_map.dtypes import INT32, INT64, DType
from tensor_map.entries import Entry

_REDUCTIONS: dict[str, Callable[[Value, Value], Value]] = {
    "add": Value.__add__,
    "mul": Value.__mul__,
    "max": maximum,
    "min": minimum,
}
_SHORTEST_COPIED = 16  # elements; shorter slices are not worth a call to memcpy


def as_bits(dtype: DType) -> DType | None:
    """The integer type that a kernel moves such elements as."""
    return np.dtype(f"i{dtype.itemsize}") if dtype.itemsize <= 8 else None


def _working_type(action: str, data: Entry, indices: Entry) -> DType | None:
    """None where there is no kernel. An action is "gather" or a scatter's reduction."""
    if indices.dtype not in (INT32, INT64):
        return None
    if action in ("gather", "none"):
        return as_bits(data.dtype)
    return data.dtype if action in _REDUCTIONS and data.dtype in FLOATS | INTEGERS else None


def _wrapped(given: Value, size: Value) -> Value:
    index = given.astype(INT64)
    return (index < 0).where(index + size, index)


def _checked(k: Builder, given: Value, size: Value) -> Value:
    index = _wrapped(given, size)
    k.fail_if((index < 0) | (index >= size))
    return index


def _transfer(action: str, indexed: Pointer, listed: Pointer) -> None:
    if action == "gather":
        listed[0] = indexed[0]
    else:
        indexed[0] = listed[0] if action == "none" else _REDUCTIONS[action](indexed[0], listed[0])


@legacy_kernel
def by_elements(k: Builder, action: str, dtype: DType, index_type: DType) -> None:
    (data, listed), indices = k.pointers(dtype, 2), k.pointer(index_type)
    rows, row_stride, columns, column_stride, size, stride = k.integers(6)
    with k.loop(rows) as row, k.loop(columns) as column:
        position = row * columns + column
        index = _checked(k, indices[position], size)
        place = row * row_stride + column * column_stride + index * stride
        _transfer(action, data + place, listed + position)


def _elements_call(
    action: str, data: Entry, indices: Entry, listed: Entry, axis: int
) -> Call | None:
    dtype = _working_type(action, data, indices)
    if dtype is None:
        return None
    strides, own = strides_of(data.shape), strides_of(indices.shape)
    stride, strides[axis] = strides[axis], 0
    axes = merge_axes(indices.shape, strides, own, own)
    *outer, rows, columns = [Axis(1, (0, 0, 0))] * (2 - len(axes)) + axes
    sizes = (rows.size, rows.strides[0], columns.size, columns.strides[0], data.shape[axis], stride)
    call = by_elements(action, dtype, indices.dtype)(data, listed, indices, *sizes)
    return legacy_repeated(call, outer, [entry.dtype.itemsize for entry in (data, listed, indices)])


@legacy_kernel
def by_tuples(k: Builder, action: str, dtype: DType, index_type: DType) -> None:
    (data, listed), indices = k.pointers(dtype, 2), k.pointer(index_type)
    samples, count, length, inner = k.integers(4)
    sizes = k.rest()
    with k.loop(samples) as sample, k.loop(sample * count, (sample + 1) * count) as position:
        number = k.variable(sample)
        with k.loop(length) as which:
            index = _checked(k, indices[position * length + which], sizes[which])
            number.value = number.value * sizes[which] + index
        there, here = data + number.value * inner, listed + position * inner
        for is_copied in k.either((inner >= _SHORTEST_COPIED) & (action not in _REDUCTIONS)):
            if is_copied:
                target, source = (here, there) if action == "gather" else (there, here)
                k.copy(target, source, inner)
            else:
                with k.loop(inner) as offset:
                    _transfer(action, there + offset, here + offset)


def _tuples_call(
    action: str, data: Entry, indices: Entry, listed: Entry, batch_dims: int
) -> Call | None:
    dtype = _working_type(action, data, indices)
    if dtype is None:
        return None
    length = indices.shape[-1]
    samples, count = math.prod(data.shape[:batch_dims]), math.prod(indices.shape[batch_dims:-1])
    sizes, inner = data.shape[batch_dims:][:length], math.prod(data.shape[batch_dims + length :])
    run = by_tuples(action, dtype, indices.dtype)
    return run(data, listed, indices, samples, count, length, inner, *sizes)


def _after_copy(data: Entry, out: Entry, call: Call | None) -> Lowered:
    return None if call is None else [strided_copy(out.dtype, (out.size,), data, (1,), out), call]


@lowers(GatherElements)
def lower_gather_elements(
    node: GatherElements, context: LoweringContext, data: Entry, indices: Entry
) -> Lowered:
    return _elements_call("gather", data, indices, context.out, node.axis)


@lowers(GatherND)
def lower_gather_tuples(
    node: GatherND, context: LoweringContext, data: Entry, indices: Entry
) -> Lowered:
    return _tuples_call("gather", data, indices, context.out, node.batch_dims)


@lowers(ScatterElements)
def lower_scatter_elements(
    node: ScatterElements, context: LoweringContext, data: Entry, indices: Entry, updates: Entry
) -> Lowered:
    if not updates.size:
        return None
    call = _elements_call(node.reduction, context.out, indices, updates, node.axis)
    return _after_copy(data, context.out, call)


@lowers(ScatterND)
def lower_scatter_tuples(
    node: ScatterND, context: LoweringContext, data: Entry, indices: Entry, updates: Entry
) -> Lowered:
    return _after_copy(
        data, context.out, _tuples_call(node.reduction, context.out, indices, updates, 0)
    )


@legacy_kernel
def mark_classes(k: Builder, dtype: DType, index_type: DType) -> None:
    (out, on), indices = k.pointers(dtype, 2), k.pointer(index_type)
    outer, depth, inner = k.integers(3)
    with k.loop(outer) as block, k.loop(inner) as offset:
        given = indices[block * inner + offset]
        index = _wrapped(given, depth)
        with k.when((index >= 0) & (index < depth) & (given == given)):
            out[(block * depth + index) * inner + offset] = on[0]


@lowers(OneHot)
def lower_one_hot(
    node: OneHot, context: LoweringContext, indices: Entry, depth: Entry, values: Entry
) -> Lowered:
    out, dtype = context.out, as_bits(values.dtype)
    if dtype is None or indices.dtype not in {INT32, INT64} | FLOATS:
        return None
    axis = node.axis % out.rank
    sizes = math.prod(out.shape[:axis]), out.shape[axis], math.prod(out.shape[axis + 1 :])
    return [
        strided_copy(dtype, (out.size,), values, (0,), out),
        mark_classes(dtype, indices.dtype)(out, Inside(values, 1), indices, *sizes),
    ]
