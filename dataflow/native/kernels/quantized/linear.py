"""QuantizeLinear, DequantizeLinear and DynamicQuantizeLinear."""

from __future__ import annotations

import functools

import numpy as np

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.formulas import RULES, Rule, Term
from dataflow.native.codegen.values import Value
from dataflow.native.codegen.vector_math import ROUNDER, across
from dataflow.native.context import NUMBERS, Lowered, LoweringContext, lowers
from dataflow.native.jit.compiler import legacy_kernel
from dataflow.native.kernels.elementwise.loops import elementwise_call, lower_elementwise
from nodes.elementwise.conversion import finite_range
from nodes.quantized.linear import (
    Dequantize,
    DequantizeLinear,
    DynamicQuantizeLinear,
    Linear,
    Quantize,
    QuantizeLinear,
)
from tensor_map.dtypes import FLOAT32, INT32, UINT8
from tensor_map.entries import Entry
from tensor_map.specs import TensorSpec, freeze

_VECTORS_AT_ONCE = 4


def encode(steps: Value, zero_point: Value) -> Value:
    """Rounds, shifts and saturates into the zero point's type. NaN gives the least integer."""
    zero = zero_point.astype(INT32)
    least, most = (bound - zero.astype(FLOAT32) for bound in finite_range(zero_point.dtype))
    steps = (steps > least).where(steps, least)
    steps = (steps < most).where(steps, most)
    return ((steps + ROUNDER).view(INT32) + zero).astype(zero_point.dtype)


def _dequantize(x: Value, scale: Value, zero_point: Value) -> Value:
    return (x.astype(FLOAT32) - zero_point.astype(FLOAT32)) * scale


RULES["Quantize"] = Rule(lambda x, scale, zero: encode(x / scale, zero), NUMBERS, work=8)
RULES["Dequantize"] = Rule(_dequantize, NUMBERS, work=2)
RULES["Encode"] = Rule(encode, NUMBERS, work=4)
lowers(Quantize, Dequantize)(lower_elementwise)


@lowers(QuantizeLinear, DequantizeLinear)
def lower_linear(
    node: Linear, context: LoweringContext, x: Entry, scale: Entry, zero_point: Entry | None = None
) -> Lowered:
    if not node.is_elementwise(x.tensor, scale.tensor, context.out.tensor):
        return None
    op_type, codes = ("Quantize", context.out) if x.dtype == FLOAT32 else ("Dequantize", x)
    zero_point = zero_point or Entry(TensorSpec.of(freeze(np.zeros((), codes.dtype))))
    parameters = [
        one.view(one.tensor.with_shape(node.broadcast_shape(one.shape, x.rank)))
        for one in (scale, zero_point)
    ]
    return elementwise_call((Term(op_type, (0, 1, 2)),), [x, *parameters], context.out)


@legacy_kernel
def choose_quantization(k: Builder) -> None:
    """The scale and zero point with which uint8 spans the elements and zero. NaN is ignored."""
    x, scale, zero_point = k.pointer(FLOAT32), k.pointer(FLOAT32), k.pointer(UINT8)
    count, lanes = k.integer(), k.target.lanes(FLOAT32)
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
    calls = [choose_quantization()(x, scale, zero_point, x.size)]
    if out is not None:
        calls.append(elementwise_call((Term("Quantize", (0, 1, 2)),), [x, scale, zero_point], out))
    return calls
