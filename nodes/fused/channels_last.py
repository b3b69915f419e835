"""Convolution and pooling on tensors whose channels are their last axis."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import ClassVar, TypeVar

import numpy as np

from nodes.nn.convolution import Conv
from nodes.nn.pooling import MaxPool, Pool
from nodes.node import Node, Step
from nodes.support.evaluation import bind_step
from nodes.support.steps import copy, in_order
from nodes.tensor.views import View
from nodes.vision.conv_transpose import ConvTranspose
from tensor_map.dtypes import FLOAT32, FLOAT64, Array
from tensor_map.scratch import Scratch
from tensor_map.specs import TensorSpec

Item = TypeVar("Item")

_MOST_PHASES = 64


def channels_last(axes: Sequence[Item]) -> tuple[Item, ...]:
    return (axes[0], *axes[2:], axes[1])


def channels_first(axes: Sequence[Item]) -> tuple[Item, ...]:
    return (axes[0], axes[-1], *axes[1:-1])


def suits_channels_last(node: Conv | ConvTranspose | Pool, x: TensorSpec) -> bool:
    """Whether kernels can run it in that layout, given constant weights."""
    if isinstance(node, ConvTranspose) and (x.rank > 4 or math.prod(node.strides) > _MOST_PHASES):
        return False
    return x.dtype in (FLOAT32, FLOAT64) and x.rank <= 5


class TakesChannelsLast(Node):
    """A node that the layout pass may give its images with their channels last.

    Elementwise nodes need not say so. The node's first output is an image, and its only one.
    """

    #: True where that is worth a Transpose. Otherwise it only follows an image that is so already.
    prefers_channels_last: ClassVar[bool] = False

    @property
    def image_inputs(self) -> Sequence[int]:
        """The positions of the inputs that have the output's rank and its order of axes."""
        return (0,)

    def with_channels_last(self, rank: int) -> Node | None:
        """A node like this one for images with their channels last; None to stay as it is."""
        raise NotImplementedError


class ChannelsLast(Node):
    """`planar` with the channels last in its output, and unless it `reads_planes`, in its input."""

    takes_epilogue: ClassVar[bool] = True

    def __init__(
        self, planar: Conv | ConvTranspose | Pool, x: str, output: str, reads_planes: bool
    ) -> None:
        super().__init__(f"ChannelsLast{planar.op_type}", [x, *planar.inputs[1:]], [output])
        self.planar = planar.copy()
        self.reads_planes = reads_planes
        self.input_types = planar.input_types

    def determine_output_shape(self, x: TensorSpec, *others: TensorSpec) -> TensorSpec:
        x = x if self.reads_planes else x.with_shape(channels_first(x.shape))
        made = self.planar.determine_output_shape(x, *others)
        return x.with_shape(channels_last((made[0] if isinstance(made, tuple) else made).shape))

    def bind(self, x: Array, *others: Array, out: Array, scratch: Scratch) -> Step:
        steps, planes = [], x
        if not self.reads_planes:
            planes = scratch(channels_first(x.shape), x.dtype)
            steps.append(copy(np.moveaxis(x, -1, 1), planes))
        result = scratch(channels_first(out.shape), out.dtype)
        outputs = [result, None] if isinstance(self.planar, MaxPool) else [result]
        steps.append(bind_step(self.planar, [planes, *others], outputs, scratch))
        return in_order(*steps, copy(np.moveaxis(result, 1, -1), out))


class ChannelsLastView(View):
    """`planar`, which gives the pixels another shape and keeps the first two axes as they are."""

    def __init__(self, planar: View) -> None:
        super().__init__(f"ChannelsLast{planar.op_type}", planar.inputs, planar.outputs)
        self.planar = planar.copy()

    def determine_output_shape(self, x: TensorSpec, *others: TensorSpec) -> TensorSpec:
        made = self.planar.determine_output_shape(x.with_shape(channels_first(x.shape)), *others)
        return x.with_shape(channels_last(made.shape))
