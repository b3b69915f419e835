"""Operators that were experimental until opset 9, and that exporters wrote."""

from __future__ import annotations

import numpy as np

from nodes.registry import implements
from nodes.support.axes import require_integers, require_rank
from nodes.support.composite import Composite, Definition, Operand
from nodes.support.input_types import FLOATS, taking
from tensor_map.dtypes import INT64, dtype_code, dtype_from_code
from tensor_map.errors import ModelError, ShapeError
from tensor_map.sizes.assumptions import same_size
from tensor_map.sizes.dimensions import is_number
from tensor_map.sizes.specs import TensorSpec

_TO_THE_END = np.iinfo(np.int64).max


class OnFloats(Composite):
    input_rules = taking(x=FLOATS)


@implements("Scale")
class Scale(OnFloats):
    scale: float = 1.0

    def define(self, graph: Definition, x: TensorSpec) -> Operand:
        return graph.add("Mul", x, np.array(self.scale, x.dtype))


@implements("Affine")
class Affine(OnFloats):
    alpha: float = 1.0
    beta: float = 0.0

    def define(self, graph: Definition, x: TensorSpec) -> Operand:
        scaled = graph.add("Mul", x, np.array(self.alpha, x.dtype))
        return graph.add("Add", scaled, np.array(self.beta, x.dtype))


@implements("ScaledTanh", "ParametricSoftplus")
class ScaledActivation(OnFloats):
    """alpha * f(beta * x)"""

    alpha: float = 1.0
    beta: float = 1.0

    def define(self, graph: Definition, x: TensorSpec) -> Operand:
        function = "Tanh" if self.op_type == "ScaledTanh" else "Softplus"
        curve = graph.add(function, graph.add("Mul", x, np.array(self.beta, x.dtype)))
        return graph.add("Mul", curve, np.array(self.alpha, x.dtype))


@implements("ThresholdedRelu")
class ThresholdedRelu(OnFloats):
    """The standard took it in at opset 10, with the same meaning."""

    alpha: float = 1.0

    def define(self, graph: Definition, x: TensorSpec) -> Operand:
        is_kept = graph.add("Greater", x, np.array(self.alpha, x.dtype))
        return graph.add("Where", is_kept, x, np.zeros((), x.dtype))


@implements("ImageScaler")
class ImageScaler(OnFloats):
    """x * scale + a bias for each channel."""

    scale: float = 1.0
    bias: tuple[float, ...] = ()

    def define(self, graph: Definition, x: TensorSpec) -> Operand:
        require_rank(x, "the input", 4)
        scaled = graph.add("Mul", x, np.array(self.scale, x.dtype))
        if not self.bias:
            return scaled
        same_size(len(self.bias), x.shape[1], "the counts of biases and channels")
        return graph.add("Add", scaled, np.array(self.bias, x.dtype).reshape(-1, 1, 1))


@implements("Crop")
class Crop(OnFloats):
    border: tuple[int, ...]  # left, top, right and bottom
    scale: tuple[int, ...] = ()  # the height and width to keep, in place of the last two borders

    def prepare(self) -> None:
        if len(self.border) != 4 or len(self.scale) not in (0, 2):
            raise ModelError("border must hold four numbers, and scale two")
        if min(*self.border, *self.scale) < 0:
            raise ModelError("border and scale must not be negative")

    def define(self, graph: Definition, x: TensorSpec) -> Operand:
        require_rank(x, "the input", 4)
        left, top, right, bottom = self.border
        if self.scale:
            needed = ends = [top + self.scale[0], left + self.scale[1]]
        else:
            needed = [top + bottom, left + right]
            ends = [-bottom or _TO_THE_END, -right or _TO_THE_END]
        for size, least in zip(x.shape[2:], needed, strict=True):
            if is_number(size) and size < least:
                raise ShapeError(f"it needs an image of at least {needed[0]} by {needed[1]}")
        return graph.add("Slice", x, [top, left], ends, [2, 3])


@implements("DynamicSlice")
class DynamicSlice(Composite):
    def define(
        self,
        graph: Definition,
        x: TensorSpec,
        starts: TensorSpec,
        ends: TensorSpec,
        axes: TensorSpec | None = None,
    ) -> Operand:
        return graph.add("Slice", x, starts, ends, axes)


@implements("ConstantFill")
class ConstantFill(Composite):
    """Its shape is `shape`, or the input's shape or elements followed by `extra_shape`."""

    dtype: int = 1
    value: float = 0.0
    shape: tuple[int, ...] = ()
    extra_shape: tuple[int, ...] = ()
    input_as_shape: bool = False

    def define(self, graph: Definition, x: TensorSpec | None = None) -> Operand:
        shape: Operand = list(self.shape)
        if x is not None:
            leading = graph.add("Shape", x)
            if self.input_as_shape:
                require_integers(x, "the sizes")
                leading = graph.add("Cast", x, to=dtype_code(INT64))
            shape = graph.add("Concat", leading, list(self.extra_shape), axis=0)
        value = np.array([self.value]).astype(dtype_from_code(self.dtype))
        return graph.add("ConstantOfShape", shape, value=value)
