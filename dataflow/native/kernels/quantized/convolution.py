"""ConvInteger and QLinearConv, on the direct convolution kernels, in floats that hold the sums.

Winograd's form is not used, because it would round them.
"""

from __future__ import annotations

import math

import numpy as np

from dataflow.native.codegen.formulas import Term
from dataflow.native.context import Epilogue, Lowered, LoweringContext, lowers
from dataflow.native.jit.calls import Call
from dataflow.native.kernels.convolution.depthwise import depthwise_call
from dataflow.native.kernels.convolution.direct import direct_call
from dataflow.native.kernels.convolution.epilogues import plan_epilogue
from dataflow.native.kernels.elementwise.loops import elementwise_call
from dataflow.native.kernels.tensor.transposition import transpose_matrices
from nodes.fused.channels_last import channels_last
from nodes.quantized.products import ConvInteger, IntegerConvolution, QLinearConv
from tensor_map.dtypes import FLOAT32, FLOAT64, INT32, Array
from tensor_map.entries import Entry
from tensor_map.specs import TensorSpec, freeze

_WIDEST_CODE = 255  # less its zero point
_DEEP = 16  # channels, from which a transposed copy is read faster than as many planes


@lowers(ConvInteger)
def lower_conv_integer(
    node: ConvInteger,
    context: LoweringContext,
    x: Entry,
    weights: Entry,
    x_zero: Entry | None = None,
    weights_zero: Entry | None = None,
) -> Lowered:
    calls: list[Call] = []
    sums = _sums(node, context, x, weights, x_zero, weights_zero, calls)
    if sums is None:
        return None
    return [*calls, elementwise_call((Term("Cast", (0,), (INT32,)),), [sums], context.out)]


@lowers(QLinearConv)
def lower_qlinear_conv(node: QLinearConv, context: LoweringContext, *inputs: Entry) -> Lowered:
    x, x_scale, x_zero, weights, weights_scale, weights_zero, scale, zero, *given = inputs
    if any(one.dtype != FLOAT32 for one in (x_scale, weights_scale, scale)):
        return None
    calls: list[Call] = []
    sums = _sums(node, context, x, weights, x_zero, weights_zero, calls)
    if sums is None:
        return None
    bias = (given and given[0]) or _constant(np.zeros((), INT32))
    parameters = [_by_channel(one, x.rank) for one in (bias, x_scale, weights_scale, scale, zero)]
    formula = (
        Term("Cast", (0,), (INT32,)),
        Term("Add", (6, 1)),
        Term("Cast", (7,), (FLOAT32,)),
        Term("Mul", (2, 3)),
        Term("Div", (9, 4)),
        Term("Mul", (8, 10)),
        Term("Encode", (11, 5)),
    )
    return [*calls, elementwise_call(formula, [sums, *parameters], context.out)]


def _sums(
    node: IntegerConvolution,
    context: LoweringContext,
    x: Entry,
    weights: Entry,
    x_zero: Entry | None,
    weights_zero: Entry | None,
    calls: list[Call],
) -> Entry | None:
    """The convolution of the centred codes, as floats, once `calls` have run."""
    filters = _centred_filters(context, weights, weights_zero) if x.rank <= 4 and x.size else None
    if filters is None:
        return None
    dtype, out = filters.dtype, context.out
    zero = _by_channel(x_zero or _constant(np.zeros((), x.dtype)), x.rank)
    centring = (Term("Cast", (0,), (dtype,)), Term("Cast", (1,), (dtype,)), Term("Sub", (2, 3)))
    image, sums = context.scratch(x.shape, dtype), context.scratch(out.shape, dtype)
    last = context.scratch(channels_last(out.shape), dtype)
    if isinstance(out.symbolic_spec, TensorSpec):
        last.symbolic_spec = TensorSpec(dtype, channels_last(out.symbolic_spec.shape))
    calls.append(elementwise_call(centring, [x, zero], image))
    (images, channels), transpose = x.shape[:2], transpose_matrices(dtype)
    is_depthwise = filters.shape[:2] == (channels, 1) and channels > 1
    is_planar = not is_depthwise and channels < _DEEP
    if not is_planar:
        planes, image = image, context.scratch(channels_last(x.shape), dtype)
        pixels = math.prod(x.shape[2:])
        calls.append(transpose(planes, image, images, channels, pixels, work=4 * x.size))
    slides, finish = node.slides(x.shape[2:], filters.shape[2:]), plan_epilogue(Epilogue(), last)
    call: Call | None
    if is_depthwise:
        call = depthwise_call(context, "weighted", image, slides, filters, None, last, finish)
    else:
        call = direct_call(context, image, is_planar, slides, filters, None, last, finish)
    if call is None:
        return None
    sizes = (images, math.prod(out.shape[2:]), out.shape[1])
    calls += [call, *finish.calls, transpose(last, sums, *sizes, work=4 * out.size)]
    return sums


def _centred_filters(context: LoweringContext, weights: Entry, zero: Entry | None) -> Array | None:
    """In the narrowest float that holds every partial sum; None if int32 might not hold one."""
    codes, zeros = weights.value, np.zeros((), INT32) if zero is None else zero.value
    if codes is None or zeros is None or not codes.size:
        return None

    def centre() -> Array | None:
        filters = codes.astype(INT32) - zeros.reshape(-1, *[1] * (codes.ndim - 1))
        sums = np.abs(filters).reshape(len(filters), -1).sum(1, np.int64)
        largest = _WIDEST_CODE * int(sums.max())
        if largest >= 2**31:
            return None
        return freeze(filters.astype(FLOAT32 if largest <= 2**24 else FLOAT64))

    return context.weights.derived(codes, ("centred", zeros.dtype, zeros.tobytes()), centre)


def _by_channel(parameter: Entry, rank: int) -> Entry:
    return parameter.view(TensorSpec(parameter.dtype, (parameter.size, *[1] * (rank - 2))))


def _constant(value: Array) -> Entry:
    return Entry(TensorSpec.of(freeze(value)))
