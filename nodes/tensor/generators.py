"""Operators that make a tensor from attributes and sizes."""

from __future__ import annotations

import math
from contextlib import suppress
from typing import Any

import numpy as np

from nodes.node import Node, Step
from nodes.registry import implements
from nodes.support.axes import require_integers, require_one_element
from nodes.support.steps import call, copy, in_float32, in_order
from tensor_map.dtypes import FLOAT32, INT64, STRING, Array, DType, is_integer
from tensor_map.errors import ModelError, ShapeError
from tensor_map.sizes.assumptions import assume_at_least, assume_fits
from tensor_map.sizes.dimensions import (
    Shape,
    Size,
    Symbol,
    UndecidedError,
    ceiling_divide,
    is_number,
    maximum,
    substitute,
)
from tensor_map.sizes.specs import Spec, TensorSpec, freeze, sized_by_data


@implements("Constant")
class Constant(Node):
    value: Array | None = None
    sparse_value: Array | None = None
    value_float: float | None = None
    value_floats: Array | None = None
    value_int: int | None = None
    value_ints: Array | None = None
    value_string: str | None = None
    value_strings: Array | None = None

    def prepare(self) -> None:
        if len(self.attributes) != 1:
            raise ModelError(f"it needs exactly one value, and has {len(self.attributes)}")
        ((name, value),) = self.attributes.items()
        dtypes = {"float": FLOAT32, "int": INT64, "string": STRING}
        self.tensor = freeze(np.asarray(value, dtypes.get(name.partition("_")[2].rstrip("s"))))

    def determine_output_shape(self) -> TensorSpec:
        return TensorSpec.of(self.tensor)


@implements("Shape")
class ShapeOf(Node):
    start: int = 0
    end: int | None = None

    def determine_output_shape(self, x: TensorSpec) -> TensorSpec:
        return TensorSpec.of_sizes(x.shape[self.start : self.end])


@implements("Size")
class SizeOf(Node):
    def determine_output_shape(self, x: TensorSpec) -> TensorSpec:
        return TensorSpec.of_sizes(x.size)


class Sizes(Node):
    """Sizes worked out from its inputs' shapes, in place of a chain that starts at Shape."""

    def __init__(
        self, output: str, spec: TensorSpec, sources: dict[Symbol, tuple[str, int]]
    ) -> None:
        inputs = list(dict.fromkeys(name for name, _ in sources.values()))
        super().__init__("Sizes", inputs, [output])
        self.spec = spec
        self.sources = {one: (inputs.index(name), axis) for one, (name, axis) in sources.items()}

    def determine_output_shape(self, *inputs: TensorSpec) -> TensorSpec:
        known = {one: inputs[which].shape[axis] for one, (which, axis) in self.sources.items()}
        sizes = [substitute(size, known) for size in self.spec.sizes() or ()]
        known_sizes = filter(is_number, sizes)
        if self.spec.dtype == INT64 and not all(assume_fits(size, INT64) for size in known_sizes):
            raise ShapeError(f"arithmetic on its inputs' sizes overflows int64: {sizes}")
        elements = np.array(sizes, object).reshape(self.spec.concrete_shape)
        return TensorSpec.of_sizes(elements, self.spec.dtype)


def shape_from(shape: TensorSpec) -> Shape | None:
    """The sizes that a shape input holds, where they are known."""
    require_integers(shape, "the shape")
    return () if shape.size == 0 else shape.sizes()


@implements("ConstantOfShape")
class ConstantOfShape(Node):
    value: Array = freeze(np.zeros(1, FLOAT32))

    def prepare(self) -> None:
        if self.value.size != 1:
            raise ModelError("its value must have exactly one element")

    def determine_output_shape(self, shape: TensorSpec) -> Spec:
        sizes = shape_from(shape)
        if sizes is None:
            return sized_by_data(self.value.dtype, shape.size)
        return TensorSpec(self.value.dtype, sizes)

    def bind(self, shape: Array, *, out: Array) -> Step:
        return copy(self.value.reshape(()), out)


@implements("Range")
class Range(Node):
    stash_type: int = 1

    def determine_output_shape(
        self, start: TensorSpec, limit: TensorSpec, delta: TensorSpec
    ) -> Spec:
        require_range_inputs(start, limit, delta)
        bounds: list[Any] = []
        for spec in (start, limit, delta):
            if spec.elements is None or delta.value is None:
                return sized_by_data(start.dtype, 1)
            bounds.append(spec.elements.item())
        return start.with_shape((range_length(start.dtype, *bounds),))

    @in_float32
    def bind(self, start: Array, limit: Array, delta: Array, *, out: Array) -> Step:
        positions = np.arange(len(out), dtype=out.dtype)
        return in_order(
            call(np.multiply, positions, delta.reshape(()), out),
            call(np.add, out, start.reshape(()), out),
        )


def require_range_inputs(start: TensorSpec, limit: TensorSpec, delta: TensorSpec) -> None:
    require_one_element(start, "start")
    require_one_element(limit, "limit")
    require_one_element(delta, "delta")


def range_length(dtype: DType, start: Any, limit: Any, delta: Any) -> Size:
    if delta == 0:
        raise ShapeError("delta is zero")
    if not is_integer(dtype):
        steps = (float(limit) - float(start)) / float(delta)
        if math.isnan(steps) or steps == math.inf:
            raise ShapeError(f"steps of {delta} from {start} never reach {limit}")
        return math.ceil(max(steps, 0))
    span = limit - start if delta > 0 else start - limit
    length: Size = ceiling_divide(span, abs(delta))
    with suppress(UndecidedError):
        if assume_at_least(length, 0):
            return length
    return maximum(length, 0)
