"""Convolution and pooling on tensors whose channels are their last axis.

`NEEDS` says which operators have kernels for that layout, and what those ask of a node.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import ClassVar, NamedTuple, TypeVar

import numpy as np

from nodes.nn.convolution import Conv
from nodes.nn.pooling import AveragePool, MaxPool, Pool
from nodes.node import Node, Step
from nodes.quantized.products import ConvInteger
from nodes.support.evaluation import bind_step
from nodes.support.input_types import BYTES
from nodes.support.steps import copy, in_order
from nodes.support.windows import Windowed
from nodes.tensor.views import View
from nodes.vision.conv_transpose import ConvTranspose
from tensor_map.dtypes import FLOAT32, FLOAT64, Array, DType
from tensor_map.memory.scratch import Scratch
from tensor_map.sizes.specs import TensorSpec

Item = TypeVar("Item")


class Needs(NamedTuple):
    """What one kind of kernel asks of a node. None of them makes any output but the first."""

    dtypes: Collection[DType]  # of the image
    highest_rank: int
    constant_weights: bool = False
    most_phases: float = math.inf  # the product of the strides


_FLOATS = (FLOAT32, FLOAT64)

NEEDS: dict[type[Node], tuple[Needs, ...]] = {
    Conv: (Needs(_FLOATS, 5, constant_weights=True),),
    ConvTranspose: (Needs(_FLOATS, 4, constant_weights=True, most_phases=64),),
    ConvInteger: (Needs(BYTES, 4),),
    AveragePool: (Needs(_FLOATS, 5),),
    MaxPool: (Needs(_FLOATS, 5), Needs(BYTES, 4)),
}


def channels_last(axes: Sequence[Item]) -> tuple[Item, ...]:
    return (axes[0], *axes[2:], axes[1])


def channels_first(axes: Sequence[Item]) -> tuple[Item, ...]:
    return (axes[0], axes[-1], *axes[1:-1])


def suits_channels_last(node: Windowed, x: TensorSpec, has_constant_weights: bool = True) -> bool:
    """Whether kernels can run it in that layout."""
    return any(
        x.dtype in needs.dtypes
        and x.rank <= needs.highest_rank
        and (has_constant_weights or not needs.constant_weights)
        and math.prod(node.strides) <= needs.most_phases
        for needs in NEEDS.get(type(node), ())
    )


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
