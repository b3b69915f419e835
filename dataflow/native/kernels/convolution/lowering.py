"""Conv and pooling in one or two spatial axes. Conv needs constant weights."""

from __future__ import annotations

import functools
import math

import numpy as np

from dataflow.native.codegen.formulas import Term
from dataflow.native.context import FLOATS, Epilogue, Lowered, LoweringContext, lowers
from dataflow.native.jit.calls import Call
from dataflow.native.kernels.convolution.depthwise import depthwise_call
from dataflow.native.kernels.convolution.direct import direct_call
from dataflow.native.kernels.convolution.epilogues import plan_epilogue
from dataflow.native.kernels.convolution.winograd import suits_winograd, winograd_call
from dataflow.native.kernels.reduction.reductions import reduction_call
from dataflow.native.kernels.tensor.transposition import transpose_matrices
from nodes.fused.channels_last import ChannelsLast, channels_last
from nodes.nn.convolution import Conv
from nodes.nn.pooling import AveragePool, GlobalAveragePool, GlobalMaxPool, MaxPool, Pool
from tensor_map.entries import Entry
from tensor_map.specs import TensorSpec

_DEEP = 16  # channels, from which a transposed copy is read faster than as many planes


@lowers(Conv, MaxPool, AveragePool)
def lower_planar(
    node: Conv | Pool, context: LoweringContext, x: Entry, *others: Entry | None
) -> Lowered:
    if not _has_kernels(x, *others) or context.outputs[0] is None or any(context.outputs[1:]):
        return None
    out, transpose = context.out, transpose_matrices(x.dtype)
    images, filters, pixels = *out.shape[:2], math.prod(out.shape[2:])
    spec, is_same = TensorSpec(x.dtype, channels_last(out.shape)), 1 in (filters, pixels)
    last = out.view(spec) if is_same else context.scratch(channels_last(out.shape), x.dtype)
    if isinstance(out.symbolic_spec, TensorSpec):
        last.symbolic_spec = out.symbolic_spec.with_shape(channels_last(out.symbolic_spec.shape))
    calls = _calls(node, context, last, Epilogue(), True, x, *others)
    if calls is not None and not is_same:
        calls.append(transpose(last, out, images, pixels, filters, work=4 * out.size))
    return calls


@lowers(ChannelsLast)
def lower_channels_last(
    node: ChannelsLast, context: LoweringContext, x: Entry, *others: Entry | None
) -> Lowered:
    if not _has_kernels(x, *others):
        return None
    epilogue = Epilogue() if isinstance(node.planar, AveragePool) else context.take_epilogue()
    return _calls(node.planar, context, context.out, epilogue, node.reads_planes, x, *others)


@lowers(GlobalAveragePool, GlobalMaxPool)
def lower_global(
    node: GlobalAveragePool | GlobalMaxPool, context: LoweringContext, x: Entry
) -> Lowered:
    if x.dtype not in FLOATS:
        return None
    op_type = "ReduceMax" if isinstance(node, GlobalMaxPool) else "ReduceMean"
    return reduction_call(op_type, x, range(2, x.rank), context.out)


def _has_kernels(x: Entry, weights: Entry | None = None, bias: Entry | None = None) -> bool:
    is_constant = weights is None or weights.value is not None
    return x.dtype in FLOATS and x.rank <= 4 and x.size > 0 and is_constant


def _calls(
    node: Conv | Pool,
    context: LoweringContext,
    out: Entry,
    epilogue: Epilogue,
    is_planar: bool,
    x: Entry,
    filters: Entry | None = None,
    bias: Entry | None = None,
) -> list[Call] | None:
    """`out` has its channels last."""
    _, *sizes, channels = channels_last(x.shape) if is_planar else x.shape
    weights = None if filters is None else filters.value
    slides = node.slides(sizes, node.kernel_shape if weights is None else weights.shape[2:])
    mixes = weights is not None and not (weights.shape[:2] == (channels, 1) and channels > 1)
    calls: list[Call] = []
    if is_planar and (not mixes or min(channels, out.shape[-1]) >= _DEEP):
        x, is_planar = _with_channels_last(context, x, calls), False
    if isinstance(node, AveragePool):
        counts = functools.reduce(np.multiply.outer, map(node.counted_taps, slides))
        divisors = Entry(TensorSpec.of(counts.astype(x.dtype)[..., None]))
        epilogue = Epilogue((Term("Div", (0, 1)),), [divisors])
    finish, call = plan_epilogue(epilogue, out), None
    if weights is None:
        is_sum = isinstance(node, AveragePool)
        call = depthwise_call(
            context, "sum" if is_sum else "maximum", x, slides, None, None, out, finish
        )
    elif not mixes:
        call = depthwise_call(context, "weighted", x, slides, weights, bias, out, finish)
    elif not is_planar and suits_winograd(slides, weights, x, out):
        call = winograd_call(context, x, slides, weights, bias, out, finish)
    else:
        call = direct_call(context, x, is_planar, slides, weights, bias, out, finish)
    return None if call is None else [*calls, call, *finish.calls]


def _with_channels_last(context: LoweringContext, x: Entry, calls: list[Call]) -> Entry:
    shape, (images, channels), pixels = channels_last(x.shape), x.shape[:2], math.prod(x.shape[2:])
    transpose = transpose_matrices(x.dtype)
    if 1 in (channels, pixels):
        return x.view(TensorSpec(x.dtype, shape))
    last = context.scratch(shape, x.dtype)
    calls.append(transpose(x, last, images, channels, pixels, work=4 * x.size))
    return last
