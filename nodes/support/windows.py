"""Where a sliding window falls on its input: the geometry that convolution and pooling share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar, Literal, NamedTuple, cast

import numpy as np
from numpy.lib.stride_tricks import as_strided

from nodes.node import Node, Step
from nodes.support.steps import copy
from tensor_map.dtypes import Array
from tensor_map.errors import ModelError, ShapeError
from tensor_map.memory.scratch import Scratch
from tensor_map.sizes.dimensions import Shape, Size, ceiling_divide, is_number, maximum, minimum

_FARTHEST = (1 << 31) - 1  # so that a step times a stride in bytes fits in 64 bits


class Slide(NamedTuple):
    """A window's way along one axis. Tap `t` of output `o` is `o*stride + t*dilation - before`."""

    size: int
    taps: int
    stride: int
    dilation: int
    before: int
    after: int
    outputs: int

    @staticmethod
    def pointwise(size: int) -> Slide:
        return Slide(size, 1, 1, 1, 0, 0, size)

    @property
    def reach(self) -> int:
        """How many positions the windows cover, from the start of the padding."""
        return (self.outputs - 1) * self.stride + (self.taps - 1) * self.dilation + 1

    @property
    def is_inside(self) -> bool:
        return self.before == 0 and self.reach <= self.size

    def positions(self) -> Array:
        """The input position of each [output, tap]."""
        starts = np.arange(self.outputs) * self.stride - self.before
        return np.add.outer(starts, np.arange(self.taps) * self.dilation)


class Windowed(Node):
    """An operator that slides a window over the spatial axes."""

    auto_pad: Literal["", "NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"] = "NOTSET"
    dilations: tuple[int, ...] = ()
    kernel_shape: tuple[int, ...] = ()
    pads: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()

    #: Whether an input just too small for one window gives an empty output, not an error.
    may_not_fit: ClassVar[bool] = False

    def prepare(self) -> None:
        for name in ("dilations", "kernel_shape", "strides"):
            if min(getattr(self, name), default=1) < 1:
                raise ModelError(f"{name} must be positive: {list(getattr(self, name))}")
        if min(self.pads, default=0) < 0:
            raise ModelError(f"pads must not be negative: {list(self.pads)}")
        for name in ("dilations", "kernel_shape", "pads", "strides"):
            if max(getattr(self, name), default=0) > _FARTHEST:
                raise ModelError(f"{name} are too large: {list(getattr(self, name))}")

    @property
    def rounds_up(self) -> bool:
        return False

    @property
    def has_explicit_pads(self) -> bool:
        return self.auto_pad in ("", "NOTSET")

    def output_sizes(self, sizes: Shape, kernel: Shape) -> Shape:
        """The output's spatial sizes from the input's. It checks the attributes' lengths."""
        rank = len(sizes)
        if not rank:
            raise ShapeError("its input needs batch, channel and spatial axes")
        lists = (("the kernel", kernel), ("strides", self.strides), ("dilations", self.dilations))
        for what, values in lists:
            if values and len(values) != rank:
                raise ShapeError(f"{what} has {len(values)} sizes for {rank} spatial axes")
        if self.pads and len(self.pads) != 2 * rank:
            raise ShapeError(f"pads has {len(self.pads)} sizes for {rank} spatial axes")
        return tuple(self._count(axis, sizes[axis], kernel[axis]) for axis in range(rank))

    def slides(self, sizes: Sequence[int], kernel: Sequence[int]) -> tuple[Slide, ...]:
        """The geometry of each spatial axis, for sizes that `output_sizes` has accepted."""
        slides = []
        for axis, (size, taps) in enumerate(zip(sizes, kernel, strict=True)):
            stride, dilation, before, after = self._along(axis)
            count = cast("int", self._count(axis, size, taps))
            if self.auto_pad.startswith("SAME"):
                padding = maximum((count - 1) * stride + (taps - 1) * dilation + 1 - size, 0)
                before = (padding + (self.auto_pad == "SAME_LOWER")) // 2
                after = padding - before
            slides.append(Slide(size, taps, stride, dilation, before, after, count))
        return tuple(slides)

    def _along(self, axis: int) -> tuple[int, int, int, int]:
        padded = self.pads and self.has_explicit_pads
        before, after = self.pads[axis :: len(self.pads) // 2] if padded else (0, 0)
        stride = self.strides[axis] if self.strides else 1
        return stride, self.dilations[axis] if self.dilations else 1, before, after

    def _count(self, axis: int, size: Size, taps: Size) -> Size:
        stride, dilation, before, after = self._along(axis)
        if self.auto_pad.startswith("SAME"):
            return ceiling_divide(size, stride)
        span = (taps - 1) * dilation + 1
        room = size + before + after - span
        count = room // stride + 1
        if self.rounds_up and self.has_explicit_pads:  # no window starts in the end's padding
            starts = ceiling_divide(size + before, stride)
            count = minimum(ceiling_divide(room, stride) + 1, starts)
        if is_number(count) and count < (0 if self.may_not_fit or size == 0 else 1):
            raise ShapeError(
                f"its window spans {span} along spatial axis {axis}, "
                f"where the padded input has only {size + before + after}"
            )
        return count


def bind_windows(
    x: Array, slides: Sequence[Slide], fill: Any, scratch: Scratch
) -> tuple[Array, list[Step]]:
    """A view of `x`'s windows, `[..., *taps, *outputs]`, and the steps that must run before it is
    read. The slides run along the last axes, and the padding holds `fill`."""
    leading = x.ndim - len(slides)
    steps = []
    if not all(slide.is_inside for slide in slides):
        sizes = [max(slide.reach, slide.before + slide.size) for slide in slides]
        padded = scratch((*x.shape[:leading], *sizes), x.dtype)
        inside = [slice(slide.before, slide.before + slide.size) for slide in slides]
        steps = [copy(fill, padded), copy(x, padded[(*[slice(None)] * leading, *inside)])]
        x = padded
    pairs = list(zip(slides, x.strides[leading:], strict=True))
    shape = [*x.shape[:leading], *(s.taps for s in slides), *(s.outputs for s in slides)]
    strides = [*x.strides[:leading], *(slide.dilation * step for slide, step in pairs)]
    strides += [slide.stride * step for slide, step in pairs]
    return as_strided(x, shape, strides, writeable=False), steps
