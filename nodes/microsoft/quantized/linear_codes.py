"""The QLinear family: each dequantises its inputs, acts as a standard operator, and quantises.

Passes then keep the values in bytes, as they do for a model that spells those steps out.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from nodes.fused.channels_last import channels_first, channels_last
from nodes.registry import MICROSOFT_DOMAIN, implements
from nodes.support.axes import normalize_axis, require_least_rank, require_one_element
from nodes.support.composite import Composite, Definition, Operand
from nodes.support.input_types import BYTES, FLOATS, taking
from tensor_map.dtypes import BOOL, FLOAT32, INT32, DType, dtype_code, dtype_from_code
from tensor_map.errors import ShapeError
from tensor_map.sizes.specs import TensorSpec

SCALES = (FLOAT32,)
#: Integers of 8, 16 and 4 bits.
_CODES = (*BYTES, *map(dtype_from_code, (4, 5, 21, 22)))
_ONE = np.float32(1)
_UNARY_INPUTS = taking(x=BYTES, x_scale=SCALES, x_zero_point="x", y_scale=SCALES, y_zero_point="x")


def scalar(graph: Definition, parameter: TensorSpec, what: str) -> Operand:
    require_one_element(parameter, what)
    return graph.add("Reshape", parameter, []) if parameter.rank else parameter


def _parameters(
    graph: Definition, scale: TensorSpec | np.float32, zero_point: TensorSpec | None, dtype: DType
) -> list[Operand]:
    """A constant goes in by its value, so that passes know it before anything is folded."""
    parameters: list[Operand] = []
    for what, given in (("each scale", scale), ("each zero point", zero_point)):
        if not isinstance(given, TensorSpec):
            parameters.append(np.zeros((), dtype) if given is None else given)
        elif given.value is not None and given.size == 1:
            parameters.append(given.value.reshape(()))
        else:
            parameters.append(scalar(graph, given, what))
    return parameters


def dequantized(
    graph: Definition, x: TensorSpec, scale: TensorSpec | np.float32, zero_point: TensorSpec | None
) -> str:
    return graph.add("DequantizeLinear", x, *_parameters(graph, scale, zero_point, x.dtype))


def quantized(
    graph: Definition,
    real: str,
    scale: TensorSpec | np.float32,
    zero_point: TensorSpec | None,
    dtype: DType,
) -> str:
    return graph.add("QuantizeLinear", real, *_parameters(graph, scale, zero_point, dtype))


@implements("QuantizeLinear", domain=MICROSOFT_DOMAIN)
class VendorQuantizeLinear(Composite):
    """The standard operator, from before that had codes of 16 and 4 bits."""

    axis: int = 1

    input_rules = taking(x=FLOATS, y_scale="x", y_zero_point=_CODES)

    def define(
        self, graph: Definition, x: TensorSpec, scale: TensorSpec, zero: TensorSpec | None = None
    ) -> str:
        return graph.add(self.op_type, x, scale, zero, axis=self.axis)


@implements("DequantizeLinear", domain=MICROSOFT_DOMAIN)
class VendorDequantizeLinear(VendorQuantizeLinear):
    input_rules = taking(x=(*_CODES, INT32), x_scale=FLOATS, x_zero_point="x")


@implements("QLinearAdd", "QLinearMul", domain=MICROSOFT_DOMAIN)
class QLinearArithmetic(Composite):
    input_rules = taking(
        a=BYTES,
        a_scale=SCALES,
        a_zero_point="a",
        b="a",
        b_scale=SCALES,
        b_zero_point="a",
        c_scale=SCALES,
        c_zero_point="a",
    )

    def define(
        self,
        graph: Definition,
        a: TensorSpec,
        a_scale: TensorSpec,
        a_zero: TensorSpec | None = None,
        b: TensorSpec | None = None,
        b_scale: TensorSpec | None = None,
        b_zero: TensorSpec | None = None,
        scale: TensorSpec | None = None,
        zero: TensorSpec | None = None,
    ) -> str:
        if b is None or b_scale is None or scale is None:
            raise ShapeError("B, B_scale and C_scale are required")
        reals = dequantized(graph, a, a_scale, a_zero), dequantized(graph, b, b_scale, b_zero)
        result = graph.add(self.op_type.removeprefix("QLinear"), *reals)
        return quantized(graph, result, scale, zero, a.dtype)


class QLinearUnary(Composite):
    input_rules = _UNARY_INPUTS

    def define(
        self,
        graph: Definition,
        x: TensorSpec,
        x_scale: TensorSpec,
        x_zero: TensorSpec | None = None,
        scale: TensorSpec | None = None,
        zero: TensorSpec | None = None,
    ) -> str:
        if scale is None:
            raise ShapeError("the output's scale is required")
        result = self.on_reals(graph, dequantized(graph, x, x_scale, x_zero), x)
        return quantized(graph, result, scale, zero, x.dtype)

    def on_reals(self, graph: Definition, real: str, x: TensorSpec) -> str:
        return graph.add(self.op_type.removeprefix("QLinear"), real, **self.attributes)


@implements("QLinearSigmoid", domain=MICROSOFT_DOMAIN)
class QLinearSigmoid(QLinearUnary):
    pass


@implements("QLinearLeakyRelu", domain=MICROSOFT_DOMAIN)
class QLinearLeakyRelu(QLinearUnary):
    alpha: float = 0.01


@implements("QLinearReduceMean", domain=MICROSOFT_DOMAIN)
class QLinearReduceMean(QLinearUnary):
    axes: tuple[int, ...]
    keepdims: bool


@implements("QLinearSoftmax", domain=MICROSOFT_DOMAIN)
class QLinearSoftmax(QLinearUnary):
    """The attribute `opset` is that of the Softmax that it stands for."""

    axis: int = -1
    opset: int

    def on_reals(self, graph: Definition, real: str, x: TensorSpec) -> str:
        axis = normalize_axis(self.axis, x.rank)
        if self.opset >= 13 or axis == x.rank - 1:
            return graph.add("Softmax", real, axis=axis)
        rows = graph.add("Softmax", graph.add("Flatten", real, axis=axis))
        return graph.add("Reshape", rows, graph.add("Shape", x), allowzero=1)


class WindowAttributes(Composite):
    """The attributes of an operator that slides a window."""

    auto_pad: Literal["", "NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"] = "NOTSET"
    dilations: tuple[int, ...] = ()
    kernel_shape: tuple[int, ...] = ()
    pads: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()

    @property
    def standard_attributes(self) -> dict[str, Any]:
        return {name: one for name, one in self.attributes.items() if name != "channels_last"}


def _on_planes(
    graph: Definition, x: Operand, rank: int, is_last: bool, compute: Callable[[Operand], str]
) -> str:
    """`compute` takes and makes images with their channels first. The layout pass undoes this."""
    if rank < 3:
        raise ShapeError("its input needs batch, channel and spatial axes")
    if not is_last:
        return compute(x)
    planes = compute(graph.add("Transpose", x, perm=channels_first(range(rank))))
    return graph.add("Transpose", planes, perm=channels_last(range(rank)))


@implements("QLinearAveragePool", domain=MICROSOFT_DOMAIN)
class QLinearAveragePool(WindowAttributes, QLinearUnary):
    ceil_mode: bool = False
    channels_last: bool = False
    count_include_pad: bool = False

    def on_reals(self, graph: Definition, real: str, x: TensorSpec) -> str:
        def pool(planes: Operand) -> str:
            return graph.add("AveragePool", planes, **self.standard_attributes)

        return _on_planes(graph, real, x.rank, self.channels_last, pool)


@implements("QLinearGlobalAveragePool", domain=MICROSOFT_DOMAIN)
class QLinearGlobalAveragePool(Composite):
    """It sums whole numbers, which is exact, and scales their mean."""

    channels_last: bool = False

    input_rules = _UNARY_INPUTS

    def define(
        self,
        graph: Definition,
        x: TensorSpec,
        x_scale: TensorSpec,
        x_zero: TensorSpec,
        scale: TensorSpec,
        zero: TensorSpec,
    ) -> str:
        require_least_rank(x, "its input", 3)
        axes = list(range(1, x.rank - 1) if self.channels_last else range(2, x.rank))
        codes, zero_code = (
            graph.add("Cast", one, to=dtype_code(FLOAT32))
            for one in (x, scalar(graph, x_zero, "each zero point"))
        )
        mean = graph.add("Sub", graph.add("ReduceMean", codes, axes), zero_code)
        ratio = graph.add("Div", *(scalar(graph, one, "each scale") for one in (x_scale, scale)))
        return quantized(graph, graph.add("Mul", mean, ratio), _ONE, zero, x.dtype)


@implements("NhwcMaxPool", domain=MICROSOFT_DOMAIN)
class NhwcMaxPool(WindowAttributes):
    ceil_mode: bool = False

    input_rules = taking(x=BYTES)

    def define(self, graph: Definition, x: TensorSpec) -> str:
        def pool(planes: Operand) -> str:
            return graph.add("MaxPool", planes, **self.attributes)

        return _on_planes(graph, x, x.rank, True, pool)


@implements("QLinearConv", domain=MICROSOFT_DOMAIN)
class VendorQLinearConv(WindowAttributes):
    channels_last: bool = False
    group: int = 1

    input_rules = taking(
        x=BYTES,
        x_scale=SCALES,
        x_zero_point="x",
        w=BYTES,
        w_scale=SCALES,
        w_zero_point="w",
        y_scale=SCALES,
        y_zero_point=BYTES,
        bias=(INT32,),
    )

    def define(self, graph: Definition, x: TensorSpec, *others: TensorSpec | None) -> str:
        def convolve(planes: Operand) -> str:
            return graph.add("QLinearConv", planes, *others, **self.standard_attributes)

        return _on_planes(graph, x, x.rank, self.channels_last, convolve)


@implements("QLinearConcat", domain=MICROSOFT_DOMAIN)
class QLinearConcat(Composite):
    """After the output's scale and zero point, each tensor comes with its own."""

    axis: int

    input_rules = taking(y_scale=SCALES, y_zero_point=BYTES)

    def define(
        self, graph: Definition, scale: TensorSpec, zero: TensorSpec, *given: TensorSpec
    ) -> str:
        if not given or len(given) % 3 or None in given:
            raise ShapeError("each tensor must come with a scale and a zero point")
        parts = [given[first : first + 3] for first in range(0, len(given), 3)]
        if any([one.dtype for one in part] != [zero.dtype, FLOAT32, zero.dtype] for part in parts):
            raise ShapeError("scales must be float32, and all codes of the output's type")
        joined = graph.add("Concat", *(dequantized(graph, *part) for part in parts), axis=self.axis)
        return quantized(graph, joined, scale, zero, zero.dtype)


@implements("QLinearWhere", domain=MICROSOFT_DOMAIN)
class QLinearWhere(Composite):
    input_rules = taking(
        condition=(BOOL,),
        x=BYTES,
        x_scale=SCALES,
        x_zero_point="x",
        y="x",
        y_scale=SCALES,
        y_zero_point="x",
        z_scale=SCALES,
        z_zero_point="x",
    )

    def define(
        self,
        graph: Definition,
        condition: TensorSpec,
        x: TensorSpec,
        x_scale: TensorSpec,
        x_zero: TensorSpec,
        y: TensorSpec,
        y_scale: TensorSpec,
        y_zero: TensorSpec,
        scale: TensorSpec,
        zero: TensorSpec,
    ) -> str:
        reals = dequantized(graph, x, x_scale, x_zero), dequantized(graph, y, y_scale, y_zero)
        return quantized(graph, graph.add("Where", condition, *reals), scale, zero, x.dtype)
