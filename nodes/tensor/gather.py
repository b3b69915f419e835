"""Operators that read elements by index."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from nodes.node import Node, Step
from nodes.registry import implements
from nodes.support.axes import (
    normalize_axis,
    require_integers,
    require_least_rank,
    require_rank,
)
from nodes.support.steps import call, in_order
from tensor_map.dtypes import INT64, Array
from tensor_map.errors import ExecutionError, OutOfRangeError, ShapeError
from tensor_map.memory.scratch import Scratch
from tensor_map.sizes.assumptions import same_size
from tensor_map.sizes.dimensions import is_number
from tensor_map.sizes.recording import allows_view
from tensor_map.sizes.specs import Spec, TensorSpec, UnknownSpec


def check_indices(indices: Array, size: int) -> None:
    """Negative indices count from the end."""
    if indices.size:
        for index in (indices.max(), indices.min()):
            if not -size <= index < size:
                raise OutOfRangeError(f"index {index} is out of range for an axis of size {size}")


@implements("Gather")
class Gather(Node):
    axis: int = 0

    def determine_output_shape(self, data: TensorSpec, indices: TensorSpec) -> TensorSpec:
        require_integers(indices, "the indices")
        axis = normalize_axis(self.axis, data.rank)
        return data.with_shape((*data.shape[:axis], *indices.shape, *data.shape[axis + 1 :]))

    def view_starts(self, data: TensorSpec, indices: TensorSpec) -> Sequence[int] | None:
        axis, shape = normalize_axis(self.axis, data.rank), data.concrete_shape
        if indices.value is None or indices.size != 1:
            return None
        if not allows_view(math.prod(shape[:axis]), 1):
            return None
        index = int(indices.value.item())
        if not -shape[axis] <= index < shape[axis]:
            return None
        return (index % shape[axis] * math.prod(shape[axis + 1 :]),)

    def symbolic_value(self, data: TensorSpec, indices: TensorSpec) -> Array | None:
        if data.elements is None or indices.value is None:
            return None
        return np.asarray(np.take(data.elements, indices.value, self.axis), object)

    def bind(self, data: Array, indices: Array, *, out: Array, scratch: Scratch) -> Step:
        # take() copies indices that are narrow or read-only, and buffers `out` in its default mode.
        positions = scratch(indices.shape, INT64)

        def step() -> None:
            positions[...] = indices
            check_indices(positions, data.shape[self.axis])
            data.take(positions, self.axis, out, "wrap")

        return step


def check_element_indices(data: TensorSpec, indices: TensorSpec, axis: int) -> None:
    require_integers(indices, "the indices")
    require_rank(indices, "the index tensor", data.rank)
    axis = normalize_axis(axis, data.rank)
    for other, (size, count) in enumerate(zip(data.shape, indices.shape, strict=True)):
        if other != axis and is_number(size) and is_number(count) and count > size:
            raise ShapeError(f"the indices are longer than the data on axis {other}")


def element_positions(
    shape: tuple[int, ...], indices: Array, axis: int, scratch: Scratch
) -> tuple[Step, Array]:
    """A step, and where it puts the flat position in `shape` that each index stands for."""
    axis, positions = axis % len(shape), scratch(indices.shape, INT64)
    grids: Sequence[Array] = np.indices(indices.shape, sparse=True)
    offsets = [
        places * math.prod(shape[other + 1 :])
        for other, places in enumerate(grids)
        if other != axis and places.size > 1
    ]

    def step() -> None:
        check_indices(indices, shape[axis])
        np.mod(indices, shape[axis], positions, dtype=INT64, casting="unsafe")
        np.multiply(positions, math.prod(shape[axis + 1 :]), positions)
        for offset in offsets:
            np.add(positions, offset, positions)

    return step, positions


def tuple_length(indices: TensorSpec, most: int) -> int | None:
    """How many axes each tuple of indices addresses; None while that is symbolic."""
    require_integers(indices, "the indices")
    require_least_rank(indices, "the index tensor", 1)
    length = indices.shape[-1]
    if not is_number(length):
        return None
    if length > most:
        raise ShapeError(f"tuples of {length} indices address {most} axes")
    return length


def tuple_positions(
    shape: tuple[int, ...], indices: Array, batch_dims: int, scratch: Scratch
) -> tuple[Step, Array]:
    """A step, and where it puts the number of the slice of `shape` that each tuple addresses."""
    positions, wrapped = (scratch(indices.shape[:-1], INT64) for _ in range(2))
    batch = (*shape[:batch_dims], *[1] * (positions.ndim - batch_dims))
    samples = np.arange(math.prod(batch)).reshape(batch)

    def step() -> None:
        positions[...] = samples
        for which, size in enumerate(shape[batch_dims:][: indices.shape[-1]]):
            check_indices(indices[..., which], size)
            np.mod(indices[..., which], size, wrapped, dtype=INT64, casting="unsafe")
            np.add(np.multiply(positions, size, positions), wrapped, positions)

    return step, positions


@implements("GatherElements")
class GatherElements(Node):
    axis: int = 0

    def determine_output_shape(self, data: TensorSpec, indices: TensorSpec) -> TensorSpec:
        check_element_indices(data, indices, self.axis)
        return data.with_shape(indices.shape)

    def bind(self, data: Array, indices: Array, *, out: Array, scratch: Scratch) -> Step:
        locate, positions = element_positions(data.shape, indices, self.axis, scratch)
        return in_order(locate, call(data.take, positions, None, out, "clip"))


@implements("GatherND")
class GatherND(Node):
    batch_dims: int = 0

    def determine_output_shape(self, data: TensorSpec, indices: TensorSpec) -> Spec:
        shared = self.batch_dims
        if not 0 <= shared < min(data.rank, indices.rank):
            raise ShapeError(f"batch_dims is {shared}; it must be below both ranks")
        for own, wanted in zip(data.shape[:shared], indices.shape, strict=False):
            if own not in (wanted, 1):  # as in onnxruntime, one batch of data can serve all
                same_size(own, wanted, "the batch sizes")
        length = tuple_length(indices, data.rank - shared)
        if length is None:
            return UnknownSpec(data.dtype)
        return data.with_shape((*indices.shape[:-1], *data.shape[shared + length :]))

    def bind(self, data: Array, indices: Array, *, out: Array, scratch: Scratch) -> Step:
        locate, positions = tuple_positions(data.shape, indices, self.batch_dims, scratch)
        slices = data.reshape(-1, *data.shape[self.batch_dims + indices.shape[-1] :])
        return in_order(locate, call(slices.take, positions, 0, out, "clip"))


@implements("ReverseSequence")
class ReverseSequence(Node):
    batch_axis: Literal[0, 1] = 1
    time_axis: Literal[0, 1] = 0

    def determine_output_shape(self, x: TensorSpec, lengths: TensorSpec) -> TensorSpec:
        if self.batch_axis == self.time_axis:
            raise ShapeError("batch_axis and time_axis are the same")
        require_least_rank(x, "the input", 2)
        require_integers(lengths, "the lengths")
        require_rank(lengths, "sequence_lens", 1)
        same_size(x.shape[self.batch_axis], lengths.shape[0], "the batch sizes")
        return x.without_value()

    def bind(self, x: Array, lengths: Array, *, out: Array) -> Step:
        source, target = x.swapaxes(0, self.time_axis), out.swapaxes(0, self.time_axis)
        times, samples = np.indices(source.shape[:2], sparse=True)

        def step() -> None:
            for length in (lengths.min(), lengths.max()):
                if not 0 <= length <= len(source):
                    raise ExecutionError(f"a length of {length} does not fit {len(source)} steps")
            target[...] = source[np.where(times < lengths, lengths - 1 - times, times), samples]

        return step
