"""Products of integers that onnxruntime's tools fuse with the scaling around them."""

from __future__ import annotations

import numpy as np

from nodes.microsoft.quantized.linear_codes import SCALES, quantized, scalar
from nodes.registry import MICROSOFT_DOMAIN, implements
from nodes.support.axes import require_rank
from nodes.support.composite import Composite, Definition, Operand
from nodes.support.input_types import BYTES, taking
from nodes.support.partial_specs import require_shape
from tensor_map.dtypes import FLOAT32, INT16, INT32, dtype_code
from tensor_map.errors import ShapeError
from tensor_map.sizes.specs import TensorSpec


def real_product(
    graph: Definition,
    a: tuple[Operand, Operand, Operand],
    b: tuple[Operand, Operand, Operand],
    bias: Operand = None,
) -> str:
    """Each matrix is given as its codes, its scale and its zero point."""
    sums = graph.add("MatMulInteger", a[0], b[0], a[2], b[2])
    real = graph.add("Cast", sums, to=dtype_code(FLOAT32))
    scaled = graph.add("Mul", real, graph.add("Mul", a[1], b[1]))
    return scaled if bias is None else graph.add("Add", scaled, bias)


def dynamically_quantized(graph: Definition, x: Operand) -> tuple[str, str, str]:
    codes, scale, zero_point = graph.add_several(3, "DynamicQuantizeLinear", x)
    return codes, scale, zero_point


@implements("MatMulIntegerToFloat", domain=MICROSOFT_DOMAIN)
class MatMulIntegerToFloat(Composite):
    input_rules = taking(
        a=BYTES,
        b=BYTES,
        a_scale=SCALES,
        b_scale=SCALES,
        a_zero_point="a",
        b_zero_point="b",
        bias=SCALES,
    )

    def define(
        self,
        graph: Definition,
        a: TensorSpec,
        b: TensorSpec,
        a_scale: TensorSpec,
        b_scale: TensorSpec,
        a_zero: TensorSpec | None = None,
        b_zero: TensorSpec | None = None,
        bias: TensorSpec | None = None,
    ) -> str:
        require_shape(bias, "bias", b.shape[-1:])
        return real_product(graph, (a, a_scale, a_zero), (b, b_scale, b_zero), bias)


@implements("DynamicQuantizeMatMul", domain=MICROSOFT_DOMAIN)
class DynamicQuantizeMatMul(Composite):
    input_rules = taking(a=SCALES, b=BYTES, b_scale=SCALES, b_zero_point="b", bias=SCALES)

    def define(
        self,
        graph: Definition,
        a: TensorSpec,
        b: TensorSpec,
        b_scale: TensorSpec,
        b_zero: TensorSpec | None = None,
        bias: TensorSpec | None = None,
    ) -> str:
        require_shape(bias, "bias", b.shape[-1:])
        return real_product(graph, dynamically_quantized(graph, a), (b, b_scale, b_zero), bias)


@implements("QGemm", domain=MICROSOFT_DOMAIN)
class QGemm(Composite):
    """C is added to the integer sums. Without a scale for the output, that is float32."""

    alpha: float = 1.0
    transA: bool = False
    transB: bool = False

    input_rules = taking(
        a=BYTES,
        a_scale=SCALES,
        a_zero_point="a",
        b=BYTES,
        b_scale=SCALES,
        b_zero_point="b",
        c=(INT32,),
        y_scale=SCALES,
        y_zero_point=BYTES,
    )

    def define(
        self,
        graph: Definition,
        a: TensorSpec,
        a_scale: TensorSpec,
        a_zero: TensorSpec,
        b: TensorSpec,
        b_scale: TensorSpec,
        b_zero: TensorSpec,
        c: TensorSpec | None = None,
        scale: TensorSpec | None = None,
        zero: TensorSpec | None = None,
    ) -> str:
        require_rank(a, "A", 2)
        require_rank(b, "B", 2)
        require_rank(b_scale, "b_scale", 0, 1)
        if (scale is None) != (zero is None):
            raise ShapeError("y_scale and y_zero_point must be given together")
        left = graph.add("Transpose", a) if self.transA else a
        right = graph.add("Transpose", b) if self.transB else b
        sums = graph.add(
            "MatMulInteger", left, right, scalar(graph, a_zero, "a_zero_point"), b_zero
        )
        if c is not None:
            require_rank(c, "C", 0, 1, 2)
            sums = graph.add("Add", sums, c)
        factor = graph.add("Mul", np.float32(self.alpha), scalar(graph, a_scale, "a_scale"))
        factor = graph.add("Mul", factor, b_scale)
        real = graph.add("Mul", graph.add("Cast", sums, to=dtype_code(FLOAT32)), factor)
        if scale is None or zero is None:
            return real
        return quantized(graph, real, scale, zero, zero.dtype)


@implements("MatMulInteger16", domain=MICROSOFT_DOMAIN)
class MatMulInteger16(Composite):
    input_rules = taking(a=(INT16,), b=(INT16,))

    def define(self, graph: Definition, a: TensorSpec, b: TensorSpec) -> str:
        return graph.add("MatMul", *(graph.add("Cast", x, to=dtype_code(INT32)) for x in (a, b)))
