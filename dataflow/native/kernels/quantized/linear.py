"""QuantizeLinear, DequantizeLinear and DynamicQuantizeLinear."""

from __future__ import annotations

import functools
from typing import Annotated

import numpy as np

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.expressions import as_formula
from dataflow.native.codegen.formulas import Formula
from dataflow.native.codegen.parameters import In, Int, Out
from dataflow.native.codegen.quantization import encode
from dataflow.native.codegen.values import Value
from dataflow.native.codegen.vector_math import across
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.declining import decline
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.elementwise.loops import elementwise_call
from nodes.quantized.linear import DequantizeLinear, DynamicQuantizeLinear, Linear, QuantizeLinear
from tensor_map.dtypes import FLOAT32, UINT8
from tensor_map.memory.entries import Entry

_VECTORS_AT_ONCE = 4


@lowers(QuantizeLinear, DequantizeLinear)
def lower_linear(
    node: Linear, context: LoweringContext, x: Entry, scale: Entry, zero_point: Entry | None = None
) -> Lowered:
    if not node.is_elementwise(x.tensor, scale.tensor, context.out.tensor):
        decline("its scales are in blocks, or its kernel does not take its types")
    op_type, codes = ("Quantize", context.out) if x.dtype == FLOAT32 else ("Dequantize", x)
    zero_point = zero_point or context.constant(np.zeros((), codes.dtype))
    parameters = [
        one.view(one.tensor.with_shape(node.broadcast_shape(one.shape, x.rank)))
        for one in (scale, zero_point)
    ]
    return elementwise_call(_with_parameters(op_type), [x, *parameters], context.out)


def _with_parameters(op_type: str) -> Formula:
    return as_formula(lambda x, scale, zero_point: x.apply(op_type, scale, zero_point))


@kernel
def choose_quantization(
    k: Builder,
    x: Annotated[In, FLOAT32],
    scale: Annotated[Out, FLOAT32],
    zero_point: Annotated[Out, UINT8],
    count: Int,
) -> None:
    """The scale and zero point with which uint8 spans the elements and zero. NaN is ignored."""
    lanes = k.target.lanes(FLOAT32)
    lows, highs = (
        [k.variable(k.constant(0, FLOAT32, lanes)) for _ in range(_VECTORS_AT_ONCE)]
        for _ in range(2)
    )

    def include(vector: Value, which: int) -> None:
        lows[which].value = lows[which].value.at_most(vector)
        highs[which].value = highs[which].value.at_least(vector)

    unrolled = count & -(_VECTORS_AT_ONCE * lanes)
    with k.loop(0, unrolled, _VECTORS_AT_ONCE * lanes) as first:
        for which in range(_VECTORS_AT_ONCE):
            include((x + (first + which * lanes)).load(lanes), which)
    for chunk in k.chunks(count, lanes, unrolled):
        include(chunk.load(x), 0)
    least, most = (
        across(functools.reduce(combine, [one.value for one in ends]), combine)
        for ends, combine in ((lows, Value.at_most), (highs, Value.at_least))
    )
    scale[0] = (most == least).where(1, (most - least) / 255)
    zero_point[0] = encode(-least / scale[0], k.constant(0, UINT8))


@lowers(DynamicQuantizeLinear)
def lower_dynamic(node: DynamicQuantizeLinear, context: LoweringContext, x: Entry) -> Lowered:
    out, scale, zero_point = context.outputs
    scale, zero_point = (
        scale or context.scratch((), FLOAT32),
        zero_point or context.scratch((), UINT8),
    )
    calls = [choose_quantization(x=x, scale=scale, zero_point=zero_point, count=x.size)]
    if out is not None:
        calls.append(elementwise_call(_with_parameters("Quantize"), [x, scale, zero_point], out))
    return calls
