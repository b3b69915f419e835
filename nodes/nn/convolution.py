"""Conv, in any rank."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from nodes.elementwise.arithmetic import require_floats
from nodes.node import Step
from nodes.registry import implements
from nodes.support.steps import call, copy, in_float32, in_order
from nodes.support.windows import Slide, Windowed, bind_windows
from tensor_map.dtypes import Array
from tensor_map.errors import ModelError, ShapeError
from tensor_map.memory.scratch import Scratch
from tensor_map.sizes.assumptions import same_size
from tensor_map.sizes.dimensions import Shape, ceiling_divide, is_number
from tensor_map.sizes.specs import TensorSpec

_BAND_BYTES = 2 << 20  # of unfolded windows at a time


class Convolution(Windowed):
    """The attributes and shape rule that Conv shares with its quantised forms."""

    group: int = 1

    def prepare(self) -> None:
        super().prepare()
        if self.group < 1:
            raise ModelError(f"group must be positive, not {self.group}")

    def convolved_shape(self, x: Shape, weights: Shape, bias: Shape | None = None) -> Shape:
        if len(x) < 3 or len(weights) != len(x):
            raise ShapeError("its input and weights must have one rank, of at least 3")
        filters, depth, *kernel = weights
        same_size(x[1], depth * self.group, "the channel counts of the input and the weights")
        if is_number(filters) and filters % self.group:
            raise ShapeError(f"{filters} filters do not divide into {self.group} groups")
        if 0 in kernel:
            raise ShapeError("its kernel is empty")
        if self.kernel_shape and len(self.kernel_shape) != len(kernel):
            raise ShapeError(f"kernel_shape {list(self.kernel_shape)} does not fit the weights")
        for stated, size in zip(self.kernel_shape, kernel, strict=False):
            same_size(stated, size, "kernel_shape and the weights' sizes")
        if bias is not None:
            if len(bias) != 1:
                raise ShapeError(f"its bias has rank {len(bias)}; expected 1")
            same_size(bias[0], filters, "the counts of biases and filters")
        return (x[0], filters, *self.output_sizes(x[2:], tuple(kernel)))

    def bind_convolution(self, x: Array, weights: Array, out: Array, scratch: Scratch) -> Step:
        """For contiguous arrays of one dtype; the padding is zero. Sums of integers that are given
        as float64 are exact."""
        if not x.size:
            return copy(0, out)
        slides = self.slides(x.shape[2:], weights.shape[2:])
        filters = weights.reshape(self.group, len(weights) // self.group, -1)
        result = out.reshape(len(x), *filters.shape[:2], -1)
        if all(slide.taps == slide.stride == 1 and slide.is_inside for slide in slides):
            columns = x.reshape(len(x), self.group, filters.shape[2], -1)
            return call(np.matmul, filters, columns, result)
        return _bind_bands(x, filters, result, slides, scratch)


@implements("Conv")
class Conv(Convolution):
    def is_pointwise(self, weights: Sequence[int]) -> bool:
        """Whether, with weights of this shape, each output pixel is made from one input pixel."""
        return max(*weights[2:], *self.strides, 1) == 1 and not any(self.pads)

    def determine_output_shape(
        self, x: TensorSpec, weights: TensorSpec, bias: TensorSpec | None = None
    ) -> TensorSpec:
        require_floats(x)
        biases = None if bias is None else bias.shape
        return x.with_shape(self.convolved_shape(x.shape, weights.shape, biases))

    @in_float32
    def bind(
        self, x: Array, weights: Array, bias: Array | None = None, *, out: Array, scratch: Scratch
    ) -> Step:
        convolve = self.bind_convolution(x, weights, out, scratch)
        if bias is None:
            return convolve
        return in_order(convolve, call(np.add, out, bias.reshape(-1, *[1] * (x.ndim - 2)), out))


def _bind_bands(
    x: Array, filters: Array, result: Array, slides: Sequence[Slide], scratch: Scratch
) -> Step:
    """Unfolds the windows of a band of outputs into columns, and multiplies the filters by them."""
    windows, steps = bind_windows(x, slides, 0, scratch)
    groups, _, depth = filters.shape
    rows, row_length = slides[0].outputs, math.prod(slide.outputs for slide in slides[1:])
    row_size = groups * depth * row_length
    fitting = max(_BAND_BYTES // (row_size * x.itemsize), ceiling_divide(256, row_length))
    images, height = min(max(fitting // rows, 1), len(x)), min(fitting, rows)
    space = scratch((images * height * row_size,), x.dtype)
    whole = [slice(None)] * (1 + len(slides))
    for image in range(0, len(x), images):
        batch = slice(image, image + images)
        for row in range(0, rows, height):
            band = windows[(batch, *whole, slice(row, row + height))]
            columns = space[: band.size].reshape(len(band), groups, depth, -1)
            target = result[batch, :, :, row * row_length : (row + height) * row_length]
            steps.append(copy(band, columns.reshape(band.shape)))
            steps.append(call(np.matmul, filters, columns, target))
    return in_order(*steps)
