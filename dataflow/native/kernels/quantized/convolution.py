"""ConvInteger, QLinearConv and MaxPool of bytes, along one or two axes. Weights are constant."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from dataflow.native.codegen.expressions import as_formula
from dataflow.native.codegen.target import host
from dataflow.native.context import Epilogue, Lowered, LoweringContext, lowers
from dataflow.native.declining import decline, decline_empty, require_constant, require_dtype
from dataflow.native.jit.calls import Call
from dataflow.native.kernels.quantized.blocks import block_calls, packed_constant
from dataflow.native.kernels.quantized.depthwise import (
    MOST_TAPS_ACROSS,
    depthwise_calls,
    maxima_calls,
    pack_filters,
)
from dataflow.native.kernels.quantized.images import Images, zero_point_or_zero
from dataflow.native.kernels.quantized.methods import choose_method
from dataflow.native.kernels.quantized.panels import BytePanels
from dataflow.native.kernels.tensor.transposition import transposition_call
from nodes.fused.channels_last import channels_last
from nodes.fused.quantized import ChannelsLastCodes
from nodes.quantized.products import ConvInteger, IntegerConvolution, QLinearConv
from nodes.support.windows import Slide, Windowed
from tensor_map.dtypes import FLOAT32, INT32, Array
from tensor_map.memory.entries import Entry
from tensor_map.sizes.specs import TensorSpec

_REQUANTIZE = as_formula(
    lambda sums, bias, x_scale, weight_scale, scale, zero_point: (
        (sums + bias).astype(FLOAT32) * (x_scale * weight_scale / scale)
    ).apply("Encode", zero_point)
)


@lowers(ChannelsLastCodes)
def lower_channels_last_codes(
    node: ChannelsLastCodes, context: LoweringContext, x: Entry, *others: Entry | None
) -> Lowered:
    if isinstance(node.planar, ConvInteger):
        epilogue = context.take_epilogue()
        return _convolution(
            node.planar, context, context.out, epilogue, node.reads_planes, x, *others
        )
    return _maxima(node.planar, context, context.out, node.reads_planes, x)


@lowers(ConvInteger)
def lower_conv_integer(node: ConvInteger, context: LoweringContext, *inputs: Entry) -> Lowered:
    last = _scratch_for_channels_last(context)
    return _then_planes(context, last, _convolution(node, context, last, Epilogue(), True, *inputs))


@lowers(QLinearConv)
def lower_qlinear_conv(node: QLinearConv, context: LoweringContext, *inputs: Entry) -> Lowered:
    x, x_scale, x_zero, weights, weights_scale, weights_zero, scale, zero, *given = inputs
    for factor in (x_scale, weights_scale, scale):
        require_dtype(factor, [FLOAT32])
    bias = (given and given[0]) or context.constant(np.zeros((), INT32))
    parameters = (bias, x_scale, weights_scale, scale, zero)
    rows = [one.view(TensorSpec(one.dtype, (one.size,))) for one in parameters]
    last, epilogue = _scratch_for_channels_last(context), Epilogue(_REQUANTIZE, rows)
    calls = _convolution(node, context, last, epilogue, True, x, weights, x_zero, weights_zero)
    return _then_planes(context, last, calls)


def _scratch_for_channels_last(context: LoweringContext) -> Entry:
    return context.scratch(channels_last(context.out.shape), context.out.dtype)


def _then_planes(context: LoweringContext, last: Entry, calls: list[Call]) -> Lowered:
    images, *sizes, channels = last.shape
    return [*calls, transposition_call(last, context.out, images, math.prod(sizes), channels)]


def _images(
    node: Windowed, x: Entry, zero_point: Entry, window: Sequence[int], is_planar: bool
) -> Images:
    if x.rank > 4:
        decline("its kernel takes two spatial axes at most")
    if not x.size:
        decline_empty()
    count, *sizes, channels = channels_last(x.shape) if is_planar else x.shape
    down, across = (Slide.pointwise(1), *node.slides(sizes, window))[-2:]
    return Images(x, zero_point, count, down, across, channels, is_planar)


def _maxima(
    node: Windowed, context: LoweringContext, out: Entry, is_planar: bool, x: Entry
) -> list[Call]:
    least = context.constant(np.array(np.iinfo(x.dtype).min, x.dtype))
    return maxima_calls(context, _images(node, x, least, node.kernel_shape, is_planar), out)


def _convolution(
    node: IntegerConvolution,
    context: LoweringContext,
    out: Entry,
    epilogue: Epilogue,
    is_planar: bool,
    x: Entry,
    weights: Entry | None,
    x_zero: Entry | None = None,
    weights_zero: Entry | None = None,
) -> list[Call]:
    """`out` has its channels last."""
    assert weights is not None
    codes, zeros = weights.value, zero_point_or_zero(context, weights_zero, weights).value
    require_constant("each weight and its zero point", weights, weights_zero)
    assert codes is not None and zeros is not None
    if not codes.size:
        decline_empty()
    images = _images(node, x, zero_point_or_zero(context, x_zero, x), codes.shape[2:], is_planar)
    filters, depth = codes.shape[:2]
    down, across = images.down.taps, images.across.taps
    if depth == 1 and 1 < node.group == filters and across <= MOST_TAPS_ACROSS:
        packed = context.weights.derived(
            codes,
            ("stacked filters", zeros.dtype, zeros.tobytes()),
            lambda: pack_filters(codes.reshape(filters, down, across), zeros),
        )
        return depthwise_calls(context, images, packed, out, epilogue)

    def as_matrices(codes: Array) -> Array:
        """[groups, taps down, taps across, channels of a group, filters of a group]"""
        grouped = codes.reshape(node.group, -1, depth, down, across)
        return np.ascontiguousarray(grouped.transpose(0, 3, 4, 2, 1))

    # Where the taps across are neighbours in memory, they make one run.
    in_run = across if node.group == images.across.dilation == 1 else 1
    method = choose_method(host(), codes, context.weights)
    runs, columns = down * across // in_run, filters // node.group
    panels = BytePanels.of(method, node.group, runs, depth * in_run, columns, fixed=True)
    right = packed_constant(context, panels, codes, zeros, as_matrices, is_grouped=True)
    return block_calls(context, images, right, out, epilogue)
