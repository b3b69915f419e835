"""A causal depthwise convolution that carries its last inputs on."""

from __future__ import annotations

import numpy as np

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.dtypes import FLOATS
from dataflow.native.codegen.parameters import In, Int, MaybeOut, Out
from dataflow.native.codegen.values import Operand, Pointer, Value
from dataflow.native.codegen.vector_math import multiply_add
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.declining import decline, require_dtype
from dataflow.native.jit.kernel import kernel
from nodes.microsoft.causal_convolution import CausalConvolution
from tensor_map.dtypes import DType
from tensor_map.memory.entries import Entry

_LONGEST_REACH = 64  # positions. The code is written out for each, and models have 2 or 3
_WORK_PER_TAP = 2


@kernel
def convolve_causally(
    k: Builder,
    x: In,
    weight: In,
    bias: In,
    past: In,
    out: Out,
    present: MaybeOut,
    batch: Int,
    channels: Int,
    length: Int,
    bias_stride: Int,
    past_stride: Int,
    *,
    dtype: DType,
    taps: int,
    dilation: int,
) -> None:
    """A stride of zero gives every channel the same bias, or the same past."""
    history, lanes = (taps - 1) * dilation, k.target.lanes(dtype)
    first, stop = k.share(channels)
    for is_one_token in k.either(length == 1):  # then every place is known as the code is written
        count: Operand = 1 if is_one_token else length
        with k.loop(batch) as item, k.loop(first, stop) as channel:
            row = item * channels + channel
            new, old, made = x + row * count, past + row * past_stride, out + row * count
            weights = [weight[channel * taps + tap] for tap in range(taps)]
            offset = bias[channel * bias_stride]
            with k.loop(1 if is_one_token else length.at_most(history)) as position:
                places = [position + tap * dilation for tap in range(taps)]
                made[position] = _dot(
                    [_at(old, new, history, at) for at in places], weights, offset
                )
            for chunk in () if is_one_token else k.chunks(length, lanes, length.at_most(history)):
                inputs = [chunk.load(new + (tap * dilation - history)) for tap in range(taps)]
                chunk.store(made, _dot(inputs, weights, offset))
            with k.when(present.address != 0):
                for place in range(history):
                    present[row * history + place] = _at(
                        old, new, history, k.constant(place) + count
                    )


def _at(old: Pointer, new: Pointer, history: int, place: Value) -> Value:
    """An element of the `history` old inputs followed by the new ones."""
    address = (place < history).where((old + place).address, (new + (place - history)).address)
    return Pointer.at(address, old.dtype)[0]


def _dot(inputs: list[Value], weights: list[Value], total: Value) -> Value:
    for one, weight in zip(inputs, weights, strict=True):
        total = multiply_add(one, weight, total)
    return total


@lowers(CausalConvolution)
def lower_causal_convolution(
    node: CausalConvolution,
    context: LoweringContext,
    x: Entry,
    weight: Entry,
    bias: Entry | None = None,
    past: Entry | None = None,
) -> Lowered:
    (batch, channels, length), taps = x.shape, int(weight.shape[2])
    history = (taps - 1) * node.dilation
    require_dtype(x, FLOATS)
    if history > _LONGEST_REACH:
        decline(f"it reaches back more than {_LONGEST_REACH} positions")
    zeros = context.constant(np.zeros(history + 1, x.dtype))
    return convolve_causally(
        x=x,
        weight=weight,
        bias=bias or zeros,
        past=past or zeros,
        out=context.out,
        present=context.outputs[1],
        batch=batch,
        channels=channels,
        length=length,
        bias_stride=int(bias is not None),
        past_stride=0 if past is None else history,
        dtype=x.dtype,
        taps=taps,
        dilation=node.dilation,
        work=x.size * taps * _WORK_PER_TAP,
    )
