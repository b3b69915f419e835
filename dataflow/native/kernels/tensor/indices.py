"""What gathers and scatters share: checks of an index, and where indexed elements lie."""

from __future__ import annotations

import math
from typing import Annotated, Any, TypeAlias

import numpy as np

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.parameters import InTensor, Option, Strides
from dataflow.native.codegen.tensors import Tensor
from dataflow.native.codegen.values import Value
from dataflow.native.declining import require_dtype
from dataflow.native.jit.calls import Strided, strides_of
from dataflow.native.kernels.shapes import grouped, shaped
from dataflow.native.kernels.strides import Axis, as_matrices
from dataflow.native.kernels.tensor.bits import seen_as
from tensor_map.dtypes import INT32, INT64, DType
from tensor_map.memory.entries import Entry
from tensor_map.values import are_equal

IndexMatrix: TypeAlias = Annotated[InTensor, Option.ANY_DTYPE, Strides(2, is_adjacent=True)]

_UNSIGNED = np.dtype(np.uint64)
SHORTEST_RUN = 16  # elements; shorter slices are not worth vectors, or a call to memcpy


def wrapped_index(given: Value, size: Value) -> Value:
    """A negative index counts from the end."""
    index = given.astype(INT64)
    return (index < 0).where(index + size, index)


def checked_index(k: Builder, given: Value, size: Value) -> Value:
    """The kernel fails if it is out of range."""
    index = wrapped_index(given, size)
    k.fail_if(index.view(_UNSIGNED) >= size.view(_UNSIGNED))  # as a negative one is
    return index


def indexed_slice(data: Tensor, indices: Tensor, sample: Value, number: Value) -> Tensor:
    """data[sample, *indices[sample, number]], which has one axis left."""
    place = [
        checked_index(data.k, indices[sample, number, axis], size)
        for axis, size in enumerate(data.shape[1:-1])
    ]
    return data.part(sample, *place)


def by_elements(
    data: Entry, indices: Entry, listed: Entry, axis: int, dtype: DType
) -> tuple[list[Axis], dict[str, Any]]:
    """The outer axes, and operands where listed[row, column] meets data[row, column, index]."""
    require_dtype(indices, (INT32, INT64))
    strides, own = strides_of(data.shape), strides_of(indices.shape)
    stride, strides[axis] = strides[axis], 0
    outer, (lines, index_matrix, listed_matrix) = as_matrices(
        Strided(seen_as(data, dtype), indices.shape, strides),
        Strided(indices, indices.shape, own),
        Strided(seen_as(listed, dtype), indices.shape, own),
    )
    lines = Strided(lines.elements, (*lines.shape, data.shape[axis]), (*lines.strides, stride))
    return outer, {"data": lines, "indices": index_matrix, "listed": listed_matrix}


def by_tuples(
    data: Entry, indices: Entry, listed: Entry, batch_dims: int, dtype: DType
) -> dict[str, Any]:
    """Operands where listed[sample, number] meets `indexed_slice`."""
    require_dtype(indices, (INT32, INT64))
    slices = grouped(data, *range(batch_dims, batch_dims + indices.shape[-1] + 1))
    tuples = grouped(indices, batch_dims, -1)
    return {
        "data": slices.of(seen_as(data, dtype)),
        "indices": tuples,
        "listed": shaped(seen_as(listed, dtype), *tuples.shape[:2], slices.shape[-1]),
    }


def as_grid(data: Entry, indices: Entry) -> Strided | None:
    """What constant tuples pick from `data`, if that is a slice, as exporters write `x[1:3] = y`.

    Each axis of the indices then steps along an axis of its own, so no element is picked twice.
    """
    if indices.value is None or not indices.size:
        return None
    *counts, length = indices.value.shape
    tuples, strides = indices.value.astype(INT64, copy=False), strides_of(data.shape)
    first = tuples[(0,) * len(counts)]
    steps = np.zeros((len(counts), length), INT64)
    for axis, count in enumerate(counts):
        if count > 1:
            steps[axis] = tuples.take(1, axis)[(0,) * (len(counts) - 1)] - first
    moves = steps != 0
    if (moves.sum(axis=1) != np.greater(counts, 1)).any() or (moves.sum(axis=0) > 1).any():
        return None
    grid = first + np.moveaxis(np.indices(counts), 0, -1) @ steps
    if tuples.min() < 0 or not are_equal(tuples, grid):
        return None
    greatest = tuples.reshape(math.prod(counts), length).max(axis=0).tolist()
    if any(index >= size for index, size in zip(greatest, data.shape, strict=False)):
        return None

    def offset_of(place: list[int]) -> int:
        return sum(index * stride for index, stride in zip(place, strides, strict=False))

    shape = (*counts, *data.shape[length:])
    picked = Strided(data, shape, [*map(offset_of, steps.tolist()), *strides[length:]])
    return picked.moved(offset_of(first.tolist()))
