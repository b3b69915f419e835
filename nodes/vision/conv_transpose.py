"""The reverses of sliding a window: ConvTranspose, Col2Im and MaxUnpool."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import cast

import numpy as np

from nodes.elementwise.arithmetic import require_floats
from nodes.nn.convolution import Convolution
from nodes.node import Step
from nodes.registry import implements
from nodes.support.axes import require_integers, require_rank
from nodes.support.steps import call, copy, in_float32, in_order
from nodes.support.windows import Slide, Windowed
from nodes.tensor.generators import shape_from
from tensor_map.dtypes import Array
from tensor_map.errors import OutOfRangeError, ShapeError
from tensor_map.memory.scratch import Scratch
from tensor_map.sizes.assumptions import same_size
from tensor_map.sizes.dimensions import Shape, Size, is_number, maximum, product_of, size_from_data
from tensor_map.sizes.specs import Spec, TensorSpec, sized_by_data


class Transposed(Windowed):
    """An operator whose input has an element for each window on its output."""

    def spread_sizes(self, counts: Shape, kernel: Shape) -> list[Size]:
        """How far so many windows reach, padding included. It checks the attributes' lengths."""
        self.output_sizes(tuple(size_from_data() for _ in counts), kernel)
        sizes = []
        for axis, (count, taps) in enumerate(zip(counts, kernel, strict=True)):
            stride, dilation, _, _ = self._along(axis)
            sizes.append((count - 1) * stride + (taps - 1) * dilation + 1)
        return sizes

    def without_padding(self, sizes: Sequence[Size]) -> list[Size]:
        return [size - sum(self._along(axis)[2:]) for axis, size in enumerate(sizes)]


@implements("ConvTranspose")
class ConvTranspose(Convolution, Transposed):
    output_padding: tuple[int, ...] = ()
    output_shape: tuple[int, ...] = ()

    def determine_output_shape(
        self, x: TensorSpec, weights: TensorSpec, bias: TensorSpec | None = None
    ) -> TensorSpec:
        require_floats(x)
        if x.rank < 3 or weights.rank != x.rank:
            raise ShapeError("its input and weights must have one rank, of at least 3")
        # It runs backwards the convolution that has these weights, so that one's checks apply.
        filters, kernel = weights.shape[1] * self.group, weights.shape[2:]
        anything = (size_from_data() for _ in kernel)
        channels = self.convolved_shape((1, filters, *anything), weights.shape)[1]
        same_size(x.shape[1], channels, "the channel counts of the input and the weights")
        if bias is not None:
            require_rank(bias, "its bias", 1)
            same_size(bias.shape[0], filters, "the counts of biases and filters")
        sizes: Sequence[Size] = self.without_padding(self._padded_sizes(x.shape[2:], kernel))
        if self.output_shape:
            if len(self.output_shape) not in (len(kernel), x.rank):
                raise ShapeError(f"output_shape {list(self.output_shape)} does not fit the input")
            sizes = self.output_shape[-len(kernel) :]
        elif self.auto_pad.startswith("SAME"):
            sizes = [size * self._along(axis)[0] for axis, size in enumerate(x.shape[2:])]
        return x.with_shape((x.shape[0], filters, *sizes))

    def slides_on_output(
        self, counts: Sequence[int], kernel: Sequence[int], sizes: Sequence[int]
    ) -> list[Slide]:
        slides = []
        for axis, padded in enumerate(self._padded_sizes(tuple(counts), tuple(kernel))):
            stride, dilation, before, after = self._along(axis)
            if self.output_shape or self.auto_pad.startswith("SAME"):
                padding = maximum(cast("int", padded) - sizes[axis], 0)
                before = (padding + (self.auto_pad != "SAME_UPPER")) // 2
                after = padding - before
            geometry = (stride, dilation, before, after)
            slides.append(Slide(sizes[axis], kernel[axis], *geometry, counts[axis]))
        return slides

    @in_float32
    def bind(
        self, x: Array, weights: Array, bias: Array | None = None, *, out: Array, scratch: Scratch
    ) -> Step:
        steps = [copy(0 if bias is None else bias.reshape(-1, *[1] * (x.ndim - 2)), out)]
        if x.size:
            counts, kernel = x.shape[2:], weights.shape[2:]
            filters = weights.reshape(self.group, len(weights) // self.group, -1).swapaxes(1, 2)
            columns = scratch((*out.shape[:2], *kernel, *counts), x.dtype)
            grouped = (len(x), self.group, -1, math.prod(counts))
            steps.append(call(np.matmul, filters, x.reshape(grouped), columns.reshape(grouped)))
            steps += _fold(columns, self.slides_on_output(counts, kernel, out.shape[2:]), out)
        return in_order(*steps)

    def _padded_sizes(self, counts: Shape, kernel: Shape) -> list[Size]:
        extra = self.output_padding or (0,) * len(counts)
        if len(extra) != len(counts) or min(extra) < 0:
            raise ShapeError(f"output_padding {list(extra)} does not fit the input")
        return [a + b for a, b in zip(self.spread_sizes(counts, kernel), extra, strict=True)]


@implements("Col2Im", since=18)
class Col2Im(Windowed):
    def determine_output_shape(
        self, x: TensorSpec, image_shape: TensorSpec, block_shape: TensorSpec
    ) -> Spec:
        require_rank(x, "its input", 3)
        sizes, block = shape_from(image_shape), shape_from(block_shape)
        if sizes is None or block is None:
            return sized_by_data(x.dtype, image_shape.size + 2)
        if len(block) != len(sizes) or any(is_number(n) and n < 1 for n in block):
            raise ShapeError(f"blocks of {list(block)} do not fit an image of {list(sizes)}")
        counts, area = self.output_sizes(sizes, block), product_of(block)
        same_size(x.shape[2], product_of(counts), "the numbers of blocks given and in the image")
        channels = x.shape[1] // area
        same_size(x.shape[1], channels * area, "the length of a column and that of whole blocks")
        return x.with_shape((x.shape[0], channels, *sizes))

    @in_float32
    def bind(self, x: Array, image_shape: Array, block_shape: Array, *, out: Array) -> Step:
        block = block_shape.ravel().tolist()
        slides = self.slides(out.shape[2:], block)
        columns = x.reshape(*out.shape[:2], *block, *(slide.outputs for slide in slides))
        return in_order(copy(0, out), *_fold(columns, slides, out))


@implements("MaxUnpool", since=9)
class MaxUnpool(Transposed):
    def determine_output_shape(
        self, x: TensorSpec, indices: TensorSpec, output_shape: TensorSpec | None = None
    ) -> Spec:
        require_integers(indices, "the indices")
        require_rank(indices, "the indices", x.rank)
        for pair in zip(x.shape, indices.shape, strict=True):
            same_size(*pair, "the sizes of the input and the indices")
        if not self.kernel_shape:
            raise ShapeError("attribute 'kernel_shape' is required")
        sizes = self.without_padding(self.spread_sizes(x.shape[2:], self.kernel_shape))
        if output_shape is None:
            return x.with_shape((*x.shape[:2], *sizes))
        same_size(output_shape.size, x.rank, "the length of output_shape and the input's rank")
        shape = shape_from(output_shape)
        return sized_by_data(x.dtype, x.rank) if shape is None else x.with_shape(shape)

    def bind(
        self, x: Array, indices: Array, output_shape: Array | None = None, *, out: Array
    ) -> Step:
        flat = out.reshape(-1)

        def step() -> None:
            for index in (indices.min(initial=0), indices.max(initial=0)):
                if not 0 <= index < out.size:
                    raise OutOfRangeError(
                        f"index {index} is outside its {out.size} output elements"
                    )
            flat.fill(0)
            flat[indices] = x

        return step


def _fold(columns: Array, slides: Sequence[Slide], out: Array) -> list[Step]:
    """Steps that add `columns[..., *taps, *windows]` to the places in `out` where they fall."""
    steps = []
    for choice in itertools.product(*map(_taps_inside, slides)):
        taps, windows, places = zip(*choice, strict=True)
        target = out[(..., *places)]
        steps.append(call(np.add, target, columns[(..., *taps, *windows)], target))
    return steps


def _taps_inside(slide: Slide) -> list[tuple[int, slice, slice]]:
    """Each tap, with the windows in which it misses the padding and the positions that it hits."""
    found = []
    for tap in range(slide.taps):
        offset = tap * slide.dilation - slide.before
        first = max(-(offset // slide.stride), 0)
        last = min((slide.size - 1 - offset) // slide.stride, slide.outputs - 1)
        if first <= last:
            start, end = first * slide.stride + offset, last * slide.stride + offset
            found.append((tap, slice(first, last + 1), slice(start, end + 1, slide.stride)))
    return found
