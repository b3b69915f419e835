"""Operators that give the same elements another shape. They are views, and cost no step."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from nodes.node import Node, Step
from nodes.registry import implements
from nodes.support.axes import normalize_axes, normalize_axis, require_integers
from nodes.support.steps import copy
from tensor_map.dtypes import Array
from tensor_map.errors import ShapeError
from tensor_map.memory.entries import Holder
from tensor_map.memory.mapping import read
from tensor_map.sizes.assumptions import assume_at_least, same_size
from tensor_map.sizes.dimensions import (
    Expression,
    Size,
    UndecidedError,
    is_number,
    product_of,
    size_from_data,
)
from tensor_map.sizes.specs import Spec, TensorSpec, UnknownSpec, sized_by_data


class Copy(Node):
    """A value in a place of its own. Plans add these; no model holds one."""

    def bind(self, x: Any, *_: Any, out: Any) -> Step:
        if isinstance(out, Holder):
            return lambda: setattr(out, "value", read(x))
        return copy(x.reshape(out.shape), out)


class View(Copy):
    def view_starts(self, x: Spec, *_: Any) -> Sequence[int] | None:
        return (0,) if isinstance(x, TensorSpec) else None

    def symbolic_value(self, x: TensorSpec, *others: TensorSpec | None) -> Array | None:
        elements = x.elements
        shape = self.determine_output_shape(x, *others).shape
        return None if elements is None else elements.reshape(shape)


@implements("Identity")
class Identity(View):
    accepts_unknown = True

    def determine_output_shape(self, x: Spec) -> Spec:
        return x


@implements("Reshape")
class Reshape(View):
    allowzero: bool = False
    shape: tuple[int, ...] | None = None  # an input from opset 5 on

    def determine_output_shape(self, x: TensorSpec, shape: TensorSpec | None = None) -> Spec:
        if shape is not None:
            require_integers(shape, "the shape")
        wanted = self.shape if shape is None else shape.sizes()
        if wanted is None:
            if shape is None:
                raise ShapeError("it is given no shape")
            return sized_by_data(x.dtype, shape.size)
        sizes = [self._size(x, axis, size) for axis, size in enumerate(wanted)]
        if sizes.count(-1) > 1 or any(is_number(size) and size < -1 for size in sizes):
            raise ShapeError(f"{list(wanted)} is not a valid shape")
        if -1 in sizes:
            known = -product_of(sizes)
            if known == 0:
                raise ShapeError(f"the -1 in {list(wanted)} is ambiguous beside a size of zero")
            sizes[sizes.index(-1)] = x.size // known
        if x.size != product_of(sizes):
            try:
                same_size(x.size, product_of(sizes), "element counts")
            except ShapeError:
                raise ShapeError(f"cannot reshape {x.size} elements to {list(wanted)}") from None
        return x.with_shape(sizes)

    def _size(self, x: TensorSpec, axis: int, size: Size) -> Size:
        if isinstance(size, Expression):
            try:
                assume_at_least(size, 1)
            except UndecidedError:  # it may be 0 or -1, which mean something else
                return size if x.shape[axis : axis + 1] == (size,) else size_from_data()
        elif size == 0 and not self.allowzero:
            if axis >= x.rank:
                raise ShapeError(f"the 0 at axis {axis} has no size to copy")
            return x.shape[axis]
        return size


@implements("Flatten")
class Flatten(View):
    axis: int = 1

    def determine_output_shape(self, x: TensorSpec) -> TensorSpec:
        if not -x.rank <= self.axis <= x.rank:
            raise ShapeError(f"axis {self.axis} is out of range for rank {x.rank}")
        return x.with_shape((product_of(x.shape[: self.axis]), product_of(x.shape[self.axis :])))


@implements("Squeeze")
class Squeeze(View):
    axes: tuple[int, ...] | None = None  # an input from opset 13 on

    def determine_output_shape(self, x: TensorSpec, axes: TensorSpec | None = None) -> Spec:
        chosen = self.axes if axes is None else axes.integers()
        if axes is not None and chosen is None and axes.size != 0:
            return sized_by_data(x.dtype, x.rank - axes.size)
        if not chosen:
            if not x.is_concrete:
                return UnknownSpec(x.dtype)
            return x.with_shape([size for size in x.shape if size != 1])
        dropped = {normalize_axis(axis, x.rank) for axis in chosen}  # one may be named twice
        for axis in dropped:
            if is_number(x.shape[axis]) and x.shape[axis] != 1:
                raise ShapeError(f"axis {axis} has size {x.shape[axis]}, so it cannot be squeezed")
        return x.with_shape([size for axis, size in enumerate(x.shape) if axis not in dropped])


@implements("Unsqueeze")
class Unsqueeze(View):
    axes: tuple[int, ...] | None = None  # an input from opset 13 on

    def determine_output_shape(self, x: TensorSpec, axes: TensorSpec | None = None) -> Spec:
        chosen = self.axes if axes is None else axes.integers()
        if chosen is None:
            if axes is None:
                raise ShapeError("it is given no axes")
            return sized_by_data(x.dtype, x.rank + axes.size)
        rank = x.rank + len(chosen)
        added, sizes = normalize_axes(chosen, rank), iter(x.shape)
        return x.with_shape([1 if axis in added else next(sizes) for axis in range(rank)])
