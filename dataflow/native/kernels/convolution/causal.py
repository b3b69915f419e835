"""A causal depthwise convolution that carries its last inputs on."""

from __future__ import annotations

from typing import Annotated

import numpy as np

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.dtypes import FLOATS
from dataflow.native.codegen.loops import each_index
from dataflow.native.codegen.parameters import InTensor, MaybeOut, OutTensor, Strides
from dataflow.native.codegen.tensors import Tensor
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.codegen.vector_math import multiply_add
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.declining import decline, require_dtype
from dataflow.native.jit.calls import Strided
from dataflow.native.jit.kernel import kernel
from nodes.microsoft.causal_convolution import CausalConvolution
from tensor_map.dtypes import DType
from tensor_map.memory.entries import Entry

_LONGEST_REACH = 64  # positions. The code is written out for each, and models have 2 or 3
_WORK_PER_TAP = 2


@kernel
def convolve_causally(
    k: Builder,
    x: InTensor,
    weights: InTensor,
    bias: Annotated[InTensor, Strides(1)],
    past: Annotated[InTensor, Strides(3, is_adjacent=True)],
    out: OutTensor,
    present: MaybeOut,
    *,
    dtype: DType,
    taps: int,
    dilation: int,
) -> None:
    """Each output is the bias, and the weights times the last inputs of its channel."""
    history, (batch, channels, length) = (taps - 1) * dilation, x.shape
    for is_one_token in k.either(length == 1):  # then every place is known as the code is written
        count = k.constant(1) if is_one_token else length
        for item, channel in each_index(k, batch, channels):
            new, made, old = (one.part(item, channel) for one in (x, out, past))
            factors = [weights[channel, 0, tap] for tap in range(taps)]
            with k.loop(1 if is_one_token else length.at_most(history)) as position:
                inputs = [_at(old, new, history, position + tap * dilation) for tap in range(taps)]
                made[position] = _dot(inputs, factors, bias[channel])
            for chunk in () if is_one_token else new.chunks(length.at_most(history)):
                inputs = [new[chunk + (tap * dilation - history)] for tap in range(taps)]
                made[chunk] = _dot(inputs, factors, bias[channel])
            with k.when(present.is_given):
                kept = present + (item * channels + channel) * history
                for place in range(history):
                    kept[place] = _at(old, new, history, count + place)


def _at(old: Tensor, new: Tensor, history: int, place: Value) -> Value:
    """An element of the `history` old inputs followed by the new ones."""
    pointers = old.pointer(place), new.pointer(place - history)
    return Pointer.at((place < history).where(*(one.address for one in pointers)), old.dtype)[0]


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
    taps = int(weight.shape[2])
    history = (taps - 1) * node.dilation
    require_dtype(x, FLOATS)
    if history > _LONGEST_REACH:
        decline(f"it reaches back more than {_LONGEST_REACH} positions")
    zeros = Strided(np.zeros(history + 1, x.dtype), [1], [0])  # for every channel
    return convolve_causally(
        x=x,
        weights=weight,
        bias=bias or zeros,
        past=past or zeros,
        out=context.out,
        present=context.outputs[1],
        dtype=x.dtype,
        taps=taps,
        dilation=node.dilation,
        work=x.size * taps * _WORK_PER_TAP,
    )
