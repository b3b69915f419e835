"""The left side of a product of bytes, as images with their channels last and their padding."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, NamedTuple

import numpy as np

from dataflow.native.codegen.builder import Builder, Chunk
from dataflow.native.codegen.loops import each_index
from dataflow.native.codegen.parameters import In, Int, InTensor, OutTensor
from dataflow.native.codegen.target import host
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.context import LoweringContext
from dataflow.native.jit.calls import Call
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.shapes import shaped
from dataflow.native.kernels.tensor.bits import seen_as
from dataflow.native.kernels.tiling.runs import cover
from nodes.fused.channels_last import channels_first
from nodes.support.windows import Slide
from tensor_map.dtypes import INT8, UINT8, DType
from tensor_map.memory.entries import Entry
from tensor_map.sizes.dimensions import maximum

_FEW_PLANES = 4  # that shuffles can interleave
_SHORT_VECTOR = 16  # bytes


class Images(NamedTuple):
    """A batch of images of codes, and how windows slide down and across them."""

    codes: Entry
    zero_point: Entry
    batch: int
    down: Slide
    across: Slide
    channels: int
    is_planar: bool = False

    @property
    def is_padded(self) -> bool:
        """Whether a window of some size of image can reach outside it."""
        return any(slide.taps > 1 or slide.before or slide.after for slide in self.slides)

    @property
    def slides(self) -> Sequence[Slide]:
        return self.down, self.across


class Stored(NamedTuple):
    """Images in which every window lies, and the calls that write them."""

    codes: Entry
    row_step: int
    image_step: int
    calls: list[Call]


def zero_point_or_zero(context: LoweringContext, zero_point: Entry | None, codes: Entry) -> Entry:
    return zero_point or context.constant(np.zeros((), codes.dtype))


def shift_between(given: DType, stored: DType) -> int:
    """What storing a code adds to it. Types other than int8 hold unsigned codes."""
    return 128 * (given == INT8) - 128 * (stored == INT8)


def in_place(images: Images) -> Stored:
    row_step = images.across.size * images.channels
    return Stored(images.codes, row_step, images.down.size * row_step, [])


def padded_copy(context: LoweringContext, images: Images, dtype: DType, slack: int = 0) -> Stored:
    """The zero point fills the padding, and a vector and `slack` more codes after the last row."""
    height, width = (maximum(slide.reach, slide.before + slide.size) for slide in images.slides)
    row_step, slack = width * images.channels, slack + host().vector_bytes
    out = context.scratch((images.batch * height * row_step + slack,), dtype)
    planes = 0
    if images.is_planar:
        planes = int(images.channels) if images.channels <= _FEW_PLANES else _FEW_PLANES + 1
    sizes = (images.batch, images.down.size, images.across.size, images.channels)
    call = pad_images(
        codes=shaped(seen_as(images.codes, UINT8), *(channels_first(sizes) if planes else sizes)),
        zero_point=seen_as(images.zero_point, UINT8),
        out=shaped(out, images.batch, height, width, images.channels),
        flip=shift_between(images.codes.dtype, dtype) % 256,
        top=images.down.before,
        left=images.across.before,
        slack=slack,
        dtype=dtype,
        planes=planes,
        work=2 * out.size,
    )
    return Stored(out, row_step, height * row_step, [call])


@kernel
def pad_images(
    k: Builder,
    codes: Annotated[InTensor, UINT8],
    zero_point: Annotated[In, UINT8],
    out: OutTensor,
    flip: Int,
    top: Int,
    left: Int,
    slack: Int,
    *,
    dtype: DType,
    planes: int,
) -> None:
    """Copies images into larger ones, channels last, with the bits of `flip` inverted.

    `planes` is 0 if the channels are last already. Otherwise it counts them, if they are few.
    """
    lanes, sign = k.target.lanes(dtype), flip.astype(UINT8)
    count, out_height, out_width, channels = out.shape
    height, width = codes.shape[2:] if planes else codes.shape[1:3]

    def stored(given: Value) -> Value:
        return (given ^ sign).astype(dtype)

    filler = stored(zero_point[0])

    def fill(start: Pointer, length: Value) -> None:
        cover(k, length, _SHORT_VECTOR, lambda at, n: (start + at).store(filler.splat(n)))

    def copy_row(image: Value, row: Value, to: Pointer) -> None:
        def copy(at: Value, run: int) -> None:
            (to + at).store(stored((codes.pointer(image, row) + at).load(run)))

        def interleave(at: Value, pixels: int) -> None:
            lines = [
                stored(codes[image, one, row, Chunk(at, pixels, None)]) for one in range(planes)
            ]
            if pixels == 1:
                for channel, code in enumerate(lines):
                    to[at * planes + channel] = code
            else:
                (to + at * planes).store(interleaved(lines, planes))

        if not planes:
            cover(k, width * channels, lanes, copy)
        elif planes <= _FEW_PLANES:
            cover(k, width, _SHORT_VECTOR, interleave)
        else:
            with k.loop(width) as column, k.loop(channels) as channel:
                to[column * channels + channel] = stored(codes[image, channel, row, column])

    for image, row in each_index(k, count, out_height):
        line, is_inside = out.part(image, row), (row >= top) & (row < top + height)
        fill(line.start, is_inside.where(left, out_width) * channels)
        with k.when(is_inside):
            copy_row(image, row - top, line.pointer(left))
            fill(line.pointer(left + width), (out_width - left - width) * channels)
    with k.when(k.part == 0):
        fill(out.pointer(count), slack)


def interleaved(lines: Sequence[Value], period: int) -> Value:
    """A lane of each of up to four lines in turn. The last is repeated to make up the `period`."""
    lanes, last = lines[0].lanes, len(lines) - 1
    a, b, c, d = (lines[min(place, last)] for place in range(4))
    both = list(range(2 * lanes))
    picks = [min(place, last) * lanes + lane for lane in range(lanes) for place in range(period)]
    return a.shuffle(both, b).shuffle(picks, c.shuffle(both, d))
