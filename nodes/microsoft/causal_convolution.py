"""onnxruntime's CausalConvWithState: a depthwise convolution that carries its last inputs on."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np

from nodes.node import Node, Step
from nodes.registry import MICROSOFT_DOMAIN, implements
from nodes.support.axes import require_least_rank, require_rank
from nodes.support.composite import Composite, Definition, Operand
from nodes.support.input_types import FLOATS, taking
from nodes.support.partial_specs import require_shape
from nodes.support.steps import in_float32
from tensor_map.dtypes import Array
from tensor_map.errors import ModelError, ShapeError
from tensor_map.memory.scratch import Scratch
from tensor_map.sizes.assumptions import assume_at_least
from tensor_map.sizes.specs import TensorSpec


@implements("CausalConvWithState", domain=MICROSOFT_DOMAIN)
class CausalConvWithState(Composite):
    """With `channels_last`, the input and the states are [item, position, channel...]."""

    activation: Literal["none", "silu", "swish"] = "none"
    dilation: int = 1
    channels_last: bool = False
    # onnxruntime's CPU refuses other values too.
    ndim: Literal[1] = 1
    state_window: Literal[0] = 0
    state_update_capacity: Literal[0] = 0
    state_channels_last: Literal[-1] = -1
    state_length: Literal[0] = 0
    input_channel_offset: Literal[0] = 0
    input_channels: Literal[0] = 0

    input_rules = taking(input=FLOATS, weight="input", bias="input", past_state="input")

    def prepare(self) -> None:
        if self.dilation < 1:
            raise ModelError(f"dilation is {self.dilation}; expected 1 or more")

    def define(
        self,
        graph: Definition,
        x: TensorSpec,
        weight: TensorSpec,
        bias: TensorSpec | None = None,
        past: TensorSpec | None = None,
    ) -> tuple[Operand, ...]:
        require_least_rank(x, "the input", 3)
        given: list[Operand] = [x, past]
        if self.channels_last:
            given = [one and _channels_first(graph, one, weight) for one in given]
        made = graph.add_several(
            2, CausalConvolution, given[0], weight, bias, given[1], dilation=self.dilation
        )
        y, present = (_like(graph, one, x) for one in made) if self.channels_last else made
        if self.activation != "none":
            y = graph.add("Mul", y, graph.add("Sigmoid", y))
        return y, present


def _channels_first(graph: Definition, x: Operand, weight: TensorSpec) -> str:
    shape = graph.add("Concat", [0, 0], graph.add("Shape", weight, end=1), axis=0)
    return graph.add("Transpose", graph.add("Reshape", x, shape), perm=(0, 2, 1))


def _like(graph: Definition, by_channel: str, x: TensorSpec) -> str:
    """From [item, channel, position] to the axes of `x`."""
    shape = graph.add("Concat", [0, 0], graph.add("Shape", x, start=2), axis=0)
    return graph.add("Reshape", graph.add("Transpose", by_channel, perm=(0, 2, 1)), shape)


class CausalConvolution(Node):
    """Each channel of [item, channel, position] follows its `past`, or else zeros.

    The second output is the next past: as many of the last positions as the taps reach back.
    """

    dilation: int = 1

    def determine_output_shape(
        self,
        x: TensorSpec,
        weight: TensorSpec,
        bias: TensorSpec | None = None,
        past: TensorSpec | None = None,
    ) -> tuple[TensorSpec, ...]:
        require_rank(x, "the input", 3)
        require_rank(weight, "the weight", 3)
        (batch, channels, _), taps = x.shape, weight.shape[2]
        if not assume_at_least(taps, 1):
            raise ShapeError("the weight has no tap")
        state = (batch, channels, (taps - 1) * self.dilation)
        require_shape(weight, "the weight", (channels, 1, taps))
        require_shape(bias, "the bias", (channels,))
        require_shape(past, "past_state", state)
        return x.without_value(), x.with_shape(state)

    @in_float32
    def bind(
        self,
        x: Array,
        weight: Array,
        bias: Array | None = None,
        past: Array | None = None,
        *,
        outputs: tuple[Any, ...],
        scratch: Scratch,
    ) -> Step:
        (y, present), length, taps = outputs, x.shape[2], weight.shape[2]
        history = (taps - 1) * self.dilation
        whole = scratch((*x.shape[:2], history + length), x.dtype)

        def step() -> None:
            whole[:, :, :history], whole[:, :, history:] = 0 if past is None else past, x
            y[...] = 0 if bias is None else bias[:, None]
            for tap in range(taps):
                np.add(y, whole[:, :, tap * self.dilation :][:, :, :length] * weight[:, :, tap], y)
            if present is not None:
                present[...] = whole[:, :, length:]

        return step
