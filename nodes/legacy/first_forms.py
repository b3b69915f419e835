"""Operators whose form changed at opset 6 or 7, written in their later form."""

from __future__ import annotations

from typing import Literal

import numpy as np

from nodes.registry import implements
from nodes.support.axes import normalize_axis, require_one_element, require_rank
from nodes.support.composite import Composite, Definition, Operand
from nodes.support.input_types import FLOATS, INDICES, taking
from tensor_map.dtypes import FLOAT32, INT64, dtype_code
from tensor_map.errors import ShapeError
from tensor_map.sizes.specs import TensorSpec


@implements("Add", "And", "Div", "Equal", "Greater", "Less", "Mul", "Or", "Pow", "Sub", "Xor")
class BroadcastFromAxis(Composite):
    """`axis` is the axis of A that B's first axis lies along."""

    broadcast: bool = False
    axis: int | None = None

    def define(self, graph: Definition, a: TensorSpec, b: TensorSpec) -> Operand:
        if self.axis is None or b.size == 1:
            return graph.add(self.op_type, a, b)
        trailing = a.rank - normalize_axis(self.axis, a.rank) - b.rank
        if trailing < 0:
            raise ShapeError(f"B's {b.rank} axes do not fit among A's from axis {self.axis} on")
        return graph.add(self.op_type, a, _with_trailing_axes(graph, b, trailing))


@implements("PRelu")
class PReluByChannel(Composite):
    """A vector holds a slope for each channel."""

    def define(self, graph: Definition, x: TensorSpec, slope: TensorSpec) -> Operand:
        trailing = x.rank - 2 if slope.rank == 1 else 0
        return graph.add("PRelu", x, _with_trailing_axes(graph, slope, trailing))


@implements("Tile")
class TileAlongAxis(Composite):
    input_rules = taking(x=FLOATS, tiles=[*FLOATS, *INDICES], axis=[*FLOATS, *INDICES])

    def define(
        self, graph: Definition, x: TensorSpec, tiles: TensorSpec, axis: TensorSpec
    ) -> Operand:
        def as_vector(number: TensorSpec, name: str) -> str:
            require_one_element(number, name)
            return graph.add("Reshape", graph.add("Cast", number, to=dtype_code(INT64)), [1])

        repeats = graph.add(
            "ScatterElements", [1] * x.rank, as_vector(axis, "axis"), as_vector(tiles, "tiles")
        )
        return graph.add("Tile", x, repeats)


@implements("Upsample")
class UpsampleImage(Composite):
    height_scale: float
    width_scale: float
    mode: Literal["nearest", "bilinear", "linear"] = "nearest"

    def define(self, graph: Definition, x: TensorSpec) -> Operand:
        require_rank(x, "the input", 4)
        scales = np.array([1, 1, self.height_scale, self.width_scale], FLOAT32)
        return graph.add("Upsample", x, scales, mode=self.mode.removeprefix("bi"))


def _with_trailing_axes(graph: Definition, x: TensorSpec, count: int) -> Operand:
    return graph.add("Unsqueeze", x, list(range(x.rank, x.rank + count))) if count > 0 else x
