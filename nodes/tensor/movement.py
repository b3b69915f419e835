"""Operators that rearrange elements by strides alone, such as Transpose, Slice and Concat."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nodes.node import Node, Step
from nodes.registry import implements
from nodes.support.axes import normalize_axes, normalize_axis, require_an_axis, require_integers
from nodes.support.steps import copy, in_order, known
from nodes.tensor.generators import shape_from
from tensor_map.dtypes import Array
from tensor_map.errors import ShapeError
from tensor_map.sizes.assumptions import assume_at_least, broadcast_shapes, same_size
from tensor_map.sizes.dimensions import (
    Expression,
    Shape,
    Size,
    UndecidedError,
    ceiling_divide,
    is_number,
    maximum,
    minimum,
    size_from_data,
)
from tensor_map.sizes.recording import allows_shortcut, allows_view, is_recorded
from tensor_map.sizes.specs import Spec, TensorSpec, sized_by_data

_FAR = (1 << 31) - 1  # exporters write this, or more, for "to the end"
_LARGEST_INTEGERS = (_FAR, (1 << 63) - 1)


@implements("Transpose")
class Transpose(Node):
    perm: tuple[int, ...] | None = None

    def order(self, rank: int) -> tuple[int, ...]:
        if self.perm is None:
            return tuple(reversed(range(rank)))
        if len(self.perm) != rank:
            raise ShapeError(f"perm {list(self.perm)} does not fit rank {rank}")
        return normalize_axes(self.perm, rank)

    def determine_output_shape(self, x: TensorSpec) -> TensorSpec:
        return x.with_shape([x.shape[axis] for axis in self.order(x.rank)])

    def view_starts(self, x: TensorSpec) -> Sequence[int] | None:
        """Of any two axes that change places, one must have size 1."""
        shape = x.concrete_shape
        order = [axis for axis in self.order(x.rank) if not allows_shortcut(shape[axis], 1)]
        crossing = [
            [shape[axis] for axis in pair if is_recorded(shape[axis])]
            for pair in itertools.combinations(order, 2)
            if pair[0] > pair[1]
        ]
        if all(crossing) and all(any(allows_view(n, 1) for n in pair) for pair in crossing):
            return (0,)
        return None

    def symbolic_value(self, x: TensorSpec) -> Array | None:
        return np.asarray(x.elements).transpose(self.order(x.rank))

    def bind(self, x: Array, *, out: Array) -> Step:
        return copy(x.transpose(self.order(x.ndim)), out)


@implements("Expand")
class Expand(Node):
    def determine_output_shape(self, x: TensorSpec, shape: TensorSpec) -> Spec:
        sizes = shape_from(shape)
        if sizes is None:
            return sized_by_data(x.dtype, maximum(x.rank, shape.size))
        return x.with_shape(broadcast_shapes(x.shape, sizes))

    def view_starts(self, x: TensorSpec, shape: TensorSpec) -> Sequence[int] | None:
        out = self.determine_output_shape(x, shape)
        assert isinstance(out, TensorSpec)
        keeps_size = allows_shortcut(math.prod(out.concrete_shape), math.prod(x.concrete_shape))
        return (0,) if keeps_size else None

    def symbolic_value(self, x: TensorSpec, shape: TensorSpec) -> Array | None:
        sizes = shape.integers()
        if sizes is None:
            return None
        return np.broadcast_to(np.asarray(x.elements), np.broadcast_shapes(x.concrete_shape, sizes))

    def bind(self, x: Array, shape: Array, *, out: Array) -> Step:
        return copy(x, out)


@implements("Tile", since=6)
class Tile(Node):
    def determine_output_shape(self, x: TensorSpec, repeats: TensorSpec) -> Spec:
        same_size(repeats.size, x.rank, "the count of repeats and the rank")
        counts = shape_from(repeats)
        if counts is None:
            return sized_by_data(x.dtype, x.rank)
        if any(is_number(count) and count < 0 for count in counts):
            raise ShapeError(f"the repeats {list(counts)} hold a negative one")
        return x.with_shape([size * count for size, count in zip(x.shape, counts, strict=True)])

    def view_starts(self, x: TensorSpec, repeats: TensorSpec) -> Sequence[int] | None:
        counts: Any = repeats.sizes() or ()
        return (0,) if allows_shortcut(counts, [1] * len(counts)) else None

    def symbolic_value(self, x: TensorSpec, repeats: TensorSpec) -> Array | None:
        counts = repeats.integers()
        return None if counts is None else np.tile(np.asarray(x.elements), counts)

    def bind(self, x: Array, repeats: Array, *, out: Array) -> Step:
        pairs = [n for pair in zip(repeats.ravel().tolist(), x.shape, strict=True) for n in pair]
        return copy(x.reshape([n for size in x.shape for n in (1, size)]), out.reshape(pairs))


@implements("Slice")
class Slice(Node):
    starts: tuple[int, ...] | None = None  # these three are inputs from opset 10 on
    ends: tuple[int, ...] | None = None
    axes: tuple[int, ...] | None = None

    def ranges(self, shape: Shape, *bounds: TensorSpec | None) -> list[tuple[Any, Any, int]] | None:
        """Each axis's first index, count and step; None where the bounds are not known."""
        given: list[Any] = [self.starts, self.ends, self.axes, None]
        for position, spec in enumerate(bounds):
            if spec is not None and spec.size == 0:
                given[position] = ()
            elif spec is not None:
                require_integers(spec, "the bounds")
                given[position] = spec.sizes() if position < 2 else spec.integers()
                if given[position] is None:
                    return None
        starts, ends, axes, steps = given
        if starts is None or ends is None:
            raise ShapeError("it is given no starts or no ends")
        axes = normalize_axes(range(len(starts)) if axes is None else axes, len(shape))
        steps = (1,) * len(starts) if steps is None else steps
        if not len(starts) == len(ends) == len(axes) == len(steps):
            raise ShapeError("starts, ends, axes and steps differ in length")
        ranges: list[tuple[Any, Any, int]] = [(0, size, 1) for size in shape]
        for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
            ranges[axis] = _clamp(shape[axis], start, end, step)
        return ranges

    def determine_output_shape(
        self,
        x: TensorSpec,
        starts: TensorSpec | None = None,
        ends: TensorSpec | None = None,
        axes: TensorSpec | None = None,
        steps: TensorSpec | None = None,
    ) -> Spec:
        ranges = self.ranges(x.shape, starts, ends, axes, steps)
        if ranges is not None:
            return x.with_shape([count for _, count, _ in ranges])
        require_an_axis(x, starts, ends, axes, steps)
        chosen = None if axes is None else axes.integers()
        cut = normalize_axes(chosen or range(x.rank), x.rank)
        return x.with_shape([size_from_data() if i in cut else n for i, n in enumerate(x.shape)])

    def view_starts(self, x: TensorSpec, *bounds: TensorSpec | None) -> Sequence[int] | None:
        start, run, stride = 0, 1, 1
        ranges = self.ranges(x.shape, *bounds) or []
        for size, (first, count, step) in zip(x.concrete_shape[::-1], ranges[::-1], strict=True):
            if allows_shortcut(count, 0):
                return (0,)
            if not allows_shortcut(step * stride, run) and not allows_view(count, 1):
                return None
            start, run, stride = start + first * stride, run * count, stride * size
        return (start,)

    def symbolic_value(self, x: TensorSpec, *bounds: TensorSpec | None) -> Array | None:
        return None if x.elements is None else self._select(x.elements, bounds)

    def bind(self, x: Array, *bounds: Array | None, out: Array) -> Step:
        return copy(self._select(x, list(map(known, bounds))), out)

    def _select(self, x: Array, bounds: Sequence[TensorSpec | None]) -> Array:
        ranges = self.ranges(x.shape, *bounds) or []
        if not ranges:
            return x
        from_first = x[tuple(slice(first, None, step) for first, _, step in ranges)]
        return from_first[tuple(slice(count) for _, count, _ in ranges)]


def _clamp(size: Size, start: Size, end: Size, step: int) -> tuple[Size, Size, int]:
    if step == 0:
        raise ShapeError("a step is zero")
    try:
        if step > 0:
            first, last = _position(start, size, 0, size), _position(end, size, 0, size)
            span = last - first
        else:
            if any(end == largest for largest in _LARGEST_INTEGERS):
                end = -end - 1  # as in onnxruntime, it means "to the end" in either direction
            first, last = _position(start, size, 0, size - 1), _position(end, size, -1, size - 1)
            span = first - last if assume_at_least(size, 1) else 0
        if is_number(span):
            span = maximum(span, 0)
        else:
            assume_at_least(span, 0)
    except UndecidedError:
        return 0, size_from_data(), step
    count = ceiling_divide(span, abs(step))
    return first, count, 1 if step == 1 or count == 1 else step


def _position(index: Size, size: Size, lowest: int, highest: Size) -> Size:
    if isinstance(index, Expression):
        if max(index.terms.values()) < 0:  # such as -length, which counts from the end
            assume_at_least(-index, 1)
            assume_at_least(index + size, 0)
            return index + size
        assume_at_least(index, 0)
        return index if assume_at_least(highest, index) else highest
    position = index + size if index < 0 else index
    if is_number(size):
        if is_recorded(size) and not is_recorded(index) and abs(index) >= _FAR > size:
            return highest if index > 0 else lowest  # a guard, so that the formulas stay simple
        return minimum(maximum(position, lowest), highest)
    if abs(index) >= _FAR:
        assume_at_least(_FAR - 1, size)
        return highest if index > 0 else lowest
    if index == 0 and highest == size:
        return 0
    if abs(index) <= 1:  # larger bounds are often meant to be clamped, so nothing is assumed
        assume_at_least(position if index < 0 else highest - position, 0)
        return position
    return maximum(position, lowest) if index < 0 else minimum(position, highest)


@implements("Concat")
class Concat(Node):
    """As in onnxruntime, a part with no elements is left out where its shape does not fit."""

    axis: int = 1

    def determine_output_shape(self, first: TensorSpec, *others: TensorSpec) -> TensorSpec:
        parts = [first, *others]
        if not all(part.is_concrete for part in parts):  # so that nothing is assumed from them
            parts = [part for part in parts if not self._has_no_length(part)] or parts
        try:
            return self._joined(*parts)
        except ShapeError:
            full = [part for part in parts if 0 not in part.shape]
            if not full:
                raise
            return self._joined(*full)

    def _has_no_length(self, part: TensorSpec) -> bool:
        return part.shape[self.axis :][:1] == (0,)

    def _joined(self, first: TensorSpec, *others: TensorSpec) -> TensorSpec:
        axis, shape = normalize_axis(self.axis, first.rank), list(first.shape)
        for other in others:
            if other.rank != first.rank:
                raise ShapeError(f"ranks differ: {first.rank} and {other.rank}")
            for index, size in enumerate(other.shape):
                if index == axis:
                    shape[index] += size
                else:
                    shape[index] = same_size(shape[index], size, f"sizes on axis {index}")
        return first.with_shape(shape)

    def view_starts(self, *parts: TensorSpec) -> Sequence[int] | None:
        return (0,) if len(parts) == 1 else None

    def symbolic_value(self, *parts: TensorSpec) -> Array | None:
        full = [np.asarray(part.elements) for part in parts if part.size]
        return np.concatenate(full, self.axis) if full else None

    def bind(self, *parts: Array, out: Array) -> Step:
        full = [part for part in parts if part.size]
        return in_order(*map(copy, full, _pieces(out, full, self.axis)))


@implements("Split")
class Split(Node):
    axis: int = 0
    split: tuple[int, ...] | None = None  # an input from opset 13 on
    num_outputs: int | None = None

    def determine_output_shape(
        self, x: TensorSpec, split: TensorSpec | None = None
    ) -> tuple[TensorSpec, ...]:
        axis, count = normalize_axis(self.axis, x.rank), len(self.outputs)
        total = x.shape[axis]
        sizes = self.split if split is None else split.sizes()
        if split is not None and sizes is None:
            sizes = tuple(size_from_data() for _ in range(count))
        elif not sizes:
            if self.num_outputs not in (None, count):
                raise ShapeError(f"num_outputs is {self.num_outputs}, for {count} outputs")
            each = ceiling_divide(total, count) if self.opset >= 18 else total // count
            sizes = (
                *[each] * (count - 1),
                total - each * (count - 1) if self.opset >= 18 else each,
            )
        if len(sizes) != count:
            raise ShapeError(f"{len(sizes)} sizes are given for {count} outputs")
        same_size(sum(sizes), total, "the parts' total and the axis's size")
        parts = tuple(x.with_shape((*x.shape[:axis], size, *x.shape[axis + 1 :])) for size in sizes)
        if x.symbols is None or not all(type(size) is int and size >= 0 for size in sizes):
            return parts
        # It takes a shape apart. `symbolic_value` would speak only for the first output.
        return tuple(TensorSpec.of_sizes(one, x.dtype) for one in _pieces(x.symbols, parts, axis))

    def view_starts(self, x: TensorSpec, split: TensorSpec | None = None) -> Sequence[int] | None:
        if not allows_view(math.prod(x.concrete_shape[: self.axis]), 1):
            return None
        parts = self.determine_output_shape(x, split)[:-1]
        return [0, *itertools.accumulate(math.prod(part.concrete_shape) for part in parts)]

    def bind(
        self, x: Array, split: Array | None = None, *, outputs: tuple[Array | None, ...]
    ) -> Step:
        specs = self.determine_output_shape(TensorSpec(x.dtype, x.shape), known(split))
        pairs = zip(_pieces(x, specs, self.axis), outputs, strict=True)
        return in_order(*(copy(piece, out) for piece, out in pairs if out is not None))


def _pieces(whole: Array, parts: Sequence[Any], axis: int) -> list[Array]:
    """Views of `whole`, one as long on `axis` as each part."""
    return np.split(whole, list(itertools.accumulate(p.shape[axis] for p in parts[:-1])), axis)
