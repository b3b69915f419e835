"""Tensors inside a kernel, which are indexed by axis: `out[row, column] = x[column, row]`.

| An index | Picks |
|---|---|
| an integer or a scalar `Value` | one position |
| a `Chunk`, as `each` gives | a position for each lane: one load if they are adjacent in memory |
| a vector `Value` | a position for each lane, read one by one |
| `:` | all of a last axis whose size is fixed, side by side in the vector |

At most one index has lanes. Nothing checks that an index is in range, except in `padded`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

from dataflow.native.codegen.builder import Builder, Chunk
from dataflow.native.codegen.values import Operand, Pointer, Value
from tensor_map.sizes.dimensions import ceiling_divide

AxisIndex: TypeAlias = "int | Value | Chunk | slice"
Subscript: TypeAlias = "AxisIndex | tuple[AxisIndex, ...]"

#: An axis this short fills little of a vector. Elements this near each other are read in one load.
FEW = 4


class Tensor:
    """`fixed` has each size that is part of the variant, or else None.

    Without `strides`, which count elements, it is contiguous. With them, a vector along the last
    axis is one load only if that `is_adjacent`.
    """

    def __init__(
        self,
        k: Builder,
        start: Pointer,
        shape: Sequence[Value],
        fixed: Sequence[int | None],
        strides: Sequence[Value] = (),
        is_adjacent: bool = True,
    ) -> None:
        self.k = k
        self.start = start
        self.dtype = start.dtype
        self.shape = tuple(shape)
        self.fixed = tuple(fixed)
        self.strides = tuple(strides)
        self.is_adjacent = is_adjacent

    @property
    def is_given(self) -> Value:
        return self.start.is_given

    @property
    def lanes(self) -> int:
        """In a vector of its elements. Narrow ones are counted as 32 bits, which they become."""
        return self.k.target.vector_bytes // max(self.dtype.itemsize, 4)

    def pointer(self, *indices: int | Value) -> Pointer:
        """The address of an element. Indices that are left out at the end are zero."""
        if self.strides:
            pairs = zip(indices, self.strides, strict=False)
            return self.start + sum(index * stride for index, stride in pairs)
        offset: int | Value = 0
        for axis, size in enumerate(self.shape):
            if not _is(offset, 0) and self.fixed[axis] != 1:
                offset = size * offset
            if axis < len(indices) and not _is(indices[axis], 0):
                offset = indices[axis] if _is(offset, 0) else offset + indices[axis]
        return self.start + offset

    def part(self, *indices: int | Value) -> Tensor:
        """The tensor of the axes that follow these indices."""
        rest, start = slice(len(indices), None), self.pointer(*indices)
        shape, fixed, strides = self.shape[rest], self.fixed[rest], self.strides[rest]
        return Tensor(self.k, start, shape, fixed, strides, self.is_adjacent)

    def chunks(self, first: Operand = 0, stop: Operand | None = None) -> Iterator[Chunk]:
        """The vectors along its last axis, or along a span of it."""
        lanes = self.k.target.lanes(self.dtype)
        return self.k.chunks(self.shape[-1] if stop is None else stop, lanes, first)

    def __getitem__(self, place: Subscript) -> Value:
        at = _Access(self, place)
        if at.stride == 1:
            return at.first().load(at.lanes * at.width, at.mask())
        if at.stride is not None and at.stride <= FEW:
            run, mask = range((at.lanes - 1) * at.stride + 1), at.mask()
            if mask is not None:  # a gap is read only if the lane after it is
                mask = mask.shuffle([ceiling_divide(element, at.stride) for element in run])
            return at.first().load(len(run), mask).shuffle(list(run[:: at.stride]))
        assert at.mask() is None, "lanes that lie apart have no mask"
        return _lane_by_lane(at.lanes, lambda lane: self[at.of_lane(lane)])

    def __setitem__(self, place: Subscript, value: Operand) -> None:
        at = _Access(self, place)
        given = value if isinstance(value, Value) else self.k.constant(value, self.dtype)
        if at.stride == 1:
            at.first().store(given.splat(at.lanes * at.width), at.mask())
            return
        assert at.mask() is None, "lanes that lie apart have no mask"
        for lane in range(at.lanes):
            self[at.of_lane(lane)] = given.lane(lane) if given.lanes > 1 else given

    def padded(self, axis: int, fill: float) -> Padded:
        return Padded(self, axis, fill)


class Padded:
    """A tensor that reads as `fill` before and after one axis, which is not empty."""

    def __init__(self, tensor: Tensor, axis: int, fill: float) -> None:
        self.tensor = tensor
        self.axis = axis
        self.fill = fill

    def __getitem__(self, place: tuple[AxisIndex, ...]) -> Value:
        index, size = place[self.axis], self.tensor.shape[self.axis]
        if isinstance(index, Value):
            is_inside = (index >= 0) & (index < size)
            safe = (*place[: self.axis], is_inside.where(index, 0), *place[self.axis + 1 :])
            return is_inside.where(self.tensor[safe], self.fill)
        assert isinstance(index, Chunk)
        at, k = _Access(self.tensor, place), self.tensor.k
        is_near = at.lanes > 1 and at.stride in (1, 2) and _is(index.step, at.stride)
        if at.stride is None or not is_near:
            return _lane_by_lane(at.lanes, lambda lane: self[at.of_lane(lane)])
        lanes = at.lanes * at.stride
        run = k.variable(k.constant(self.fill, self.tensor.dtype, lanes))
        for is_whole in k.either((index.start >= 0) & (index.start + lanes <= size)):
            if is_whole:
                run.value = at.first().load(lanes)
            else:
                before, inside = (
                    k.first_lanes((edge - index.start).at_least(0).at_most(lanes), lanes)
                    for edge in (0, size)
                )
                run.value = at.first().load(lanes, inside & ~before, self.fill)
        return run.value.shuffle(list(range(0, lanes, at.stride)))


class _Access:
    """`lanes` places, each `width` elements wide. `stride` is 1 if they are adjacent in memory, and
    None if their distance is not known while the code is written."""

    def __init__(self, tensor: Tensor, place: Subscript) -> None:
        self.tensor, self.width = tensor, 1
        self.indices: list[Any] = list(place) if isinstance(place, tuple) else [place]
        assert len(self.indices) == len(tensor.shape), "one index for each axis"
        sizes = list(tensor.fixed)
        if isinstance(self.indices[-1], slice):
            assert sizes[-1] is not None, "`:` is for an axis whose size is fixed"
            self.indices[-1], self.width, sizes[-1] = 0, sizes[-1], 1
        counts = [getattr(index, "lanes", 1) for index in self.indices]
        self.lanes = max(counts)
        self.axis = counts.index(self.lanes)
        self.stride: int | None = 1
        if self.lanes > 1:
            step = getattr(self.indices[self.axis], "step", None) if tensor.is_adjacent else None
            self.stride = _product([step, *sizes[self.axis + 1 :]])

    def of_lane(self, lane: int) -> tuple[Any, ...]:
        return tuple(_lane_of(index, lane) for index in self.indices)

    def first(self) -> Pointer:
        return self.tensor.pointer(*self.of_lane(0))

    def mask(self) -> Value | None:
        mask: Value | None = getattr(self.indices[self.axis], "mask", None)
        return None if mask is None else mask.spread(self.lanes * self.width)


def _is(index: object, number: int | None) -> bool:
    return isinstance(index, int) and index == number


def _product(sizes: Sequence[object]) -> int | None:
    known = [size for size in sizes if isinstance(size, int)]
    return math.prod(known) if len(known) == len(sizes) else None


def _lane_of(index: Any, lane: int) -> Any:
    if isinstance(index, Chunk):
        return index.start + index.step * lane if lane else index.start
    return index.lane(lane) if isinstance(index, Value) and index.lanes > 1 else index


def _lane_by_lane(lanes: int, read: Callable[[int], Value]) -> Value:
    """Few processors have a gather instruction that is as fast."""
    vector = read(0).splat(lanes)
    for lane in range(1, lanes):
        vector = vector.with_lane(lane, read(lane))
    return vector
