"""Pad."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from dataflow.native.codegen.builder import Builder, Span
from dataflow.native.codegen.parameters import In, Int, Out, Record
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.declining import decline
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.tensor.bits import required_bits, seen_as
from nodes.tensor.padding import Pad
from tensor_map.dtypes import DType
from tensor_map.memory.entries import Entry
from tensor_map.sizes.dimensions import maximum, minimum
from tensor_map.sizes.recording import is_recorded


class PaddedAxis(Record):
    """The output has `size` places. From `before` on they hold `kept` of the input's places."""

    size: Int
    before: Int
    kept: Int
    cropped: Int  # the input's places before the first that is kept
    source_stride: Int
    target_stride: Int


@kernel
def pad(
    k: Builder, x: In, value: In, out: Out, axes: list[PaddedAxis], *, dtype: DType, mode: str
) -> None:
    """A place on the last of `axes` is a contiguous run, as long as its stride."""

    def fill(target: Pointer, count: Value) -> None:
        filler = value[0]
        for chunk in k.chunks(count, k.target.lanes(dtype)):
            chunk.store(target, filler)

    def pad_line(axis: PaddedAxis, source: Pointer, target: Pointer) -> None:
        run, after = axis.target_stride, axis.before + axis.kept
        k.copy(target + axis.before * run, source + axis.cropped * run, axis.kept * run)
        for first, stop in ((k.constant(0), axis.before), (after, axis.size)):
            if mode == "constant":
                fill(target + first * run, (stop - first) * run)
                continue
            with k.loop(first, stop) as place:
                repeated = source + _origin(axis, place, mode) * run
                with k.loop(run) as offset:
                    target[place * run + offset] = repeated[offset]

    def pad_block(
        axes: Sequence[PaddedAxis], places: Span, source: Pointer, target: Pointer
    ) -> None:
        axis, following, *_ = axes
        with k.loop(*places) as place:
            block = target + place * axis.target_stride
            is_kept = (place >= axis.before) & (place < axis.before + axis.kept)
            for is_read in k.either(is_kept) if mode == "constant" else [True]:
                origin = source + _origin(axis, place, mode) * axis.source_stride
                if not is_read:
                    fill(block, axis.target_stride)
                elif len(axes) == 2:
                    pad_line(following, origin, block)
                else:
                    pad_block(axes[1:], Span(k.constant(0), following.size), origin, block)

    pad_block(axes, k.share(axes[0].size), x, out)


def _origin(axis: PaddedAxis, place: Value, mode: str) -> Value:
    """The input's place that an output's place repeats. Only mode "constant" can keep none."""
    offset, kept = place - axis.before, axis.kept
    if mode == "edge":
        offset = offset.at_least(0).at_most(kept - 1)
    elif mode == "wrap":
        offset %= kept
        offset = (offset < 0).where(offset + kept, offset)
    elif mode == "reflect":
        period = (2 * kept - 2).at_least(1)
        offset = abs(offset) % period
        offset = offset.at_most(period - offset)
    return axis.cropped + offset


def _padded_axes(shape: Sequence[int], widths: Sequence[tuple[Any, Any]]) -> list[PaddedAxis]:
    """At least two. Leading axes with no padding become one, and trailing ones become the run."""
    padded = [
        axis for axis, pair in enumerate(widths) if any(is_recorded(n) or n != 0 for n in pair)
    ] or [len(shape)]
    first, stop = padded[0], padded[-1] + 1
    sizes = [math.prod(shape[:first]), *(shape[first:stop] or [1])]
    pairs = [(0, 0), *(widths[first:stop] or [(0, 0)])]
    source_stride = target_stride = math.prod(shape[stop:])
    axes = []
    for size, (before, after) in zip(reversed(sizes), reversed(pairs), strict=True):
        whole = size + before + after
        axes.append(
            PaddedAxis(
                size=whole,
                before=minimum(maximum(before, 0), whole),
                kept=maximum(size + minimum(before, 0) + minimum(after, 0), 0),
                cropped=maximum(-before, 0),
                source_stride=source_stride,
                target_stride=target_stride,
            )
        )
        source_stride, target_stride = source_stride * size, target_stride * whole
    return axes[::-1]


@lowers(Pad)
def lower_pad(
    node: Pad,
    context: LoweringContext,
    x: Entry,
    pads: Entry | None = None,
    value: Entry | None = None,
    axes: Entry | None = None,
) -> Lowered:
    bits = required_bits(x.dtype)
    widths = node.widths(x.rank, *[None if one is None else one.tensor for one in (pads, axes)])
    if widths is None:
        decline("its pads are not known before the run")
    filler = node.default_value(x.dtype) if value is None or value.size != 1 else value
    return pad(
        x=seen_as(x, bits),
        value=seen_as(filler, bits),
        out=seen_as(context.out, bits),
        axes=_padded_axes(x.shape, widths),
        dtype=bits,
        mode=node.mode,
        work=4 * context.out.size,
    )
