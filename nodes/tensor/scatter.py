"""Operators that copy a tensor with some of its elements replaced."""

from __future__ import annotations

import math
from typing import Literal

import numpy as np

from nodes.node import Node, Step
from nodes.registry import implements
from nodes.support.axes import normalize_axis, require_integers, require_rank, same_shape
from nodes.support.steps import call, copy, in_order
from nodes.tensor.gather import (
    check_element_indices,
    element_positions,
    tuple_length,
    tuple_positions,
)
from tensor_map.dtypes import FLOAT64, INT64, Array, is_float, is_integer
from tensor_map.errors import OutOfRangeError, ShapeError
from tensor_map.memory.scratch import Scratch
from tensor_map.sizes.assumptions import same_size
from tensor_map.sizes.dimensions import is_number
from tensor_map.sizes.specs import TensorSpec

_COMBINE = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


class Scatter(Node):
    """Of several updates to one element without a reduction, the last wins."""

    reduction: Literal["none", "add", "mul", "max", "min", "mean"] = "none"

    def result(self, data: TensorSpec) -> TensorSpec:
        if self.reduction == "mean" and not (is_float(data.dtype) or is_integer(data.dtype)):
            raise ShapeError("a mean needs integers or floats")
        return data.without_value()

    def update(self, rows: Array, positions: Array, updates: Array) -> Step:
        """Combine each of the `updates` with the one of `rows` at its position."""
        if self.reduction == "none":
            return call(rows.__setitem__, positions, updates)
        if self.reduction == "mean":
            return call(_average, rows, positions, updates)
        return call(_COMBINE[self.reduction].at, rows, positions, updates)


def _average(rows: Array, positions: Array, updates: Array) -> None:
    counts = np.bincount(positions, minlength=len(rows)) + 1
    counts = counts.reshape(-1, *[1] * (rows.ndim - 1))
    if is_float(rows.dtype):
        totals = rows.astype(FLOAT64)
        np.add.at(totals, positions, updates.astype(FLOAT64))
        rows[...] = totals / counts
        return
    # Quotients and remainders are summed apart, so that no sum overflows.
    wide = np.uint64 if rows.dtype == np.uint64 else np.int64
    counts = counts.astype(wide)
    sums = np.divmod(rows.astype(wide), counts)
    for total, terms in zip(sums, np.divmod(updates.astype(wide), counts[positions]), strict=True):
        np.add.at(total, positions, terms)
    rows[...] = sums[0] + sums[1] // counts


@implements("Scatter", "ScatterElements")
class ScatterElements(Scatter):
    axis: int = 0

    def determine_output_shape(
        self, data: TensorSpec, indices: TensorSpec, updates: TensorSpec
    ) -> TensorSpec:
        check_element_indices(data, indices, self.axis)
        same_shape(indices.shape, updates.shape, "the shapes of the indices and the updates")
        return self.result(data)

    def bind(
        self, data: Array, indices: Array, updates: Array, *, out: Array, scratch: Scratch
    ) -> Step:
        locate, positions = element_positions(data.shape, indices, self.axis, scratch)
        update = self.update(out.reshape(-1), positions.reshape(-1), updates.reshape(-1))
        return in_order(locate, copy(data, out), update)


@implements("ScatterND")
class ScatterND(Scatter):
    def determine_output_shape(
        self, data: TensorSpec, indices: TensorSpec, updates: TensorSpec
    ) -> TensorSpec:
        length = tuple_length(indices, data.rank)
        if length is not None:
            expected = (*indices.shape[:-1], *data.shape[length:])
            same_shape(expected, updates.shape, "the shapes of what is indexed and of the updates")
        return self.result(data)

    def bind(
        self, data: Array, indices: Array, updates: Array, *, out: Array, scratch: Scratch
    ) -> Step:
        locate, positions = tuple_positions(data.shape, indices, 0, scratch)
        inner = math.prod(data.shape[indices.shape[-1] :])
        shape = (-1,) if inner == 1 else (-1, inner)
        update = self.update(out.reshape(shape), positions.reshape(-1), updates.reshape(shape))
        return in_order(locate, copy(data, out), update)


@implements("TensorScatter")
class TensorScatter(Node):
    axis: int = -2
    mode: Literal["linear", "circular"] = "linear"

    def determine_output_shape(
        self, cache: TensorSpec, update: TensorSpec, starts: TensorSpec | None = None
    ) -> TensorSpec:
        axis = normalize_axis(self.axis, cache.rank)
        if axis == 0:
            raise ShapeError("the sequence axis cannot be the batch axis")
        require_rank(update, "the update", cache.rank)
        length, room = update.shape[axis], cache.shape[axis]
        expected = (*cache.shape[:axis], length, *cache.shape[axis + 1 :])
        same_shape(expected, update.shape, "the other sizes of the cache and the update")
        if is_number(length) and is_number(room) and length > room:
            raise ShapeError(f"an update of length {length} does not fit a cache of {room}")
        if starts is not None:
            require_integers(starts, "the write indices")
            require_rank(starts, "the write indices", 1)
            same_size(starts.shape[0], cache.shape[0], "the batch sizes")
        return cache.without_value()

    def bind(self, cache: Array, update: Array, starts: Array | None = None, *, out: Array) -> Step:
        target, source = np.moveaxis(out, self.axis, 1), np.moveaxis(update, self.axis, 1)
        room, length = target.shape[1], source.shape[1]
        if starts is None:
            return in_order(copy(cache, out), copy(source, target[:, :length]))
        samples = np.arange(len(out))[:, None]

        def step() -> None:
            if self.mode == "linear":
                for start in (starts.min(), starts.max()):
                    if not 0 <= start <= room - length:
                        raise OutOfRangeError(
                            f"{length} items from write index {start} do not fit a cache of {room}"
                        )
            out[...] = cache
            positions = starts.astype(INT64)[:, None] % room + np.arange(length)
            target[samples, positions % room] = source

        return step
