"""A convolution whose input is never put together."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import numpy as np

from nodes.fused.channels_last import ChannelsLast
from nodes.node import Node, Step
from nodes.support.evaluation import bind_step
from nodes.support.steps import call, in_order
from tensor_map.dtypes import Array
from tensor_map.memory.scratch import Scratch
from tensor_map.sizes.assumptions import same_size
from tensor_map.sizes.specs import TensorSpec

MOST_PARTS = 4


class Part(NamedTuple):
    """A run of an image's channels."""

    first: int
    channels: int


class ConvOfParts(Node):
    """`conv` of the parts, joined. Its inputs are an image for each part, then those of `conv`."""

    takes_epilogue: ClassVar[bool] = True

    def __init__(self, conv: ChannelsLast, images: Sequence[str], parts: Sequence[Part]) -> None:
        super().__init__("ChannelsLastConvOfParts", [*images, *conv.inputs[1:]], conv.outputs)
        self.conv = conv.copy()
        self.parts = tuple(parts)

    def determine_output_shape(self, *inputs: TensorSpec) -> TensorSpec:
        first, *images = inputs[: len(self.parts)]
        for image in images:
            for sizes in zip(first.shape[:-1], image.shape[:-1], strict=True):
                same_size(*sizes, "the sizes of the joined images")
        joined = first.with_shape((*first.shape[:-1], sum(part.channels for part in self.parts)))
        return self.conv.determine_output_shape(joined, *inputs[len(self.parts) :])

    def bind(self, *inputs: Array, out: Array, scratch: Scratch) -> Step:
        pairs = zip(inputs, self.parts, strict=False)
        runs = [image[..., first : first + channels] for image, (first, channels) in pairs]
        joined = scratch((*inputs[0].shape[:-1], sum(run.shape[-1] for run in runs)), out.dtype)
        convolve = bind_step(self.conv, [joined, *inputs[len(runs) :]], [out], scratch)
        return in_order(call(np.concatenate, runs, -1, joined), convolve)
