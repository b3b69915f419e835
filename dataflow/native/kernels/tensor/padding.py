"""Pad."""

from __future__ import annotations

import math
from collections.abc import Sequence

from dataflow.native.codegen.builder import Builder, Span
from dataflow.native.codegen.parameters import In, Int, InTensor, OutTensor, Record
from dataflow.native.codegen.tensors import Tensor
from dataflow.native.codegen.values import Operand, Value
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.declining import decline
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.shapes import grouped
from dataflow.native.kernels.tensor.bits import required_bits, seen_as
from dataflow.native.kernels.tensor.copies import strided_copy
from nodes.tensor.padding import Pad
from tensor_map.dtypes import DType
from tensor_map.memory.entries import Entry
from tensor_map.sizes.dimensions import maximum, minimum
from tensor_map.sizes.recording import is_recorded


class PaddedAxis(Record):
    """From `before` on, the output holds `kept` of the input's places."""

    before: Int
    kept: Int
    cropped: Int  # the input's places before the first that is kept


@kernel
def pad(
    k: Builder,
    x: InTensor,
    value: In,
    out: OutTensor,
    axes: list[PaddedAxis],
    *,
    dtype: DType,
    mode: str,
) -> None:
    """The tensors have one axis more than `axes`: the last, which is not padded."""

    def fill(target: Tensor, first: Operand, stop: Operand) -> None:
        filler, inner = value[0], math.prod(target.shape[1:])
        for chunk in k.chunks(inner * stop, k.target.lanes(dtype), inner * first):
            chunk.store(target.start, filler)

    def pad_line(axis: PaddedAxis, source: Tensor, target: Tensor) -> None:
        size, run = target.shape
        k.copy(target.pointer(axis.before), source.pointer(axis.cropped), axis.kept * run)
        for first, stop in ((0, axis.before), (axis.before + axis.kept, size)):
            if mode == "constant":
                fill(target, first, stop)
                continue
            with k.loop(first, stop) as place:
                origin = _origin(axis, place, mode)
                with k.loop(run) as offset:
                    target[place, offset] = source[origin, offset]

    def pad_block(axes: Sequence[PaddedAxis], places: Span, source: Tensor, target: Tensor) -> None:
        axis, *following = axes
        with k.loop(*places) as place:
            read, written = source.part(_origin(axis, place, mode)), target.part(place)
            is_kept = (place >= axis.before) & (place < axis.before + axis.kept)
            for is_read in k.either(is_kept) if mode == "constant" else [True]:
                if not is_read:
                    fill(written, 0, written.shape[0])
                elif len(following) == 1:
                    pad_line(following[0], read, written)
                else:
                    pad_block(following, Span(k.constant(0), written.shape[0]), read, written)

    pad_block(axes, k.share(out.shape[0]), x, out)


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


def _padded_axis(size: int, before: int, after: int) -> PaddedAxis:
    return PaddedAxis(
        before=minimum(maximum(before, 0), size + before + after),
        kept=maximum(size + minimum(before, 0) + minimum(after, 0), 0),
        cropped=maximum(-before, 0),
    )


@lowers(Pad)
def lower_pad(
    node: Pad,
    context: LoweringContext,
    x: Entry,
    pads: Entry | None = None,
    value: Entry | None = None,
    axes: Entry | None = None,
) -> Lowered:
    bits, out = required_bits(x.dtype), context.out
    widths = node.widths(x.rank, *[None if one is None else one.tensor for one in (pads, axes)])
    if widths is None:
        decline("its pads are not known before the run")
    filler = node.default_value(x.dtype) if value is None or value.size != 1 else value
    padded = [
        axis for axis, pair in enumerate(widths) if any(is_recorded(n) or n != 0 for n in pair)
    ]
    if not padded:
        return strided_copy(x.dtype, (x.size,), x, (1,), out)
    cuts = range(padded[0], padded[-1] + 2)  # the axes before these become one, like those after
    source, pairs = grouped(x, *cuts), [(0, 0), *widths[padded[0] : padded[-1] + 1]]
    return pad(
        x=source.of(seen_as(x, bits)),
        value=seen_as(filler, bits),
        out=grouped(out, *cuts).of(seen_as(out, bits)),
        axes=[_padded_axis(size, *pair) for size, pair in zip(source.shape, pairs, strict=False)],
        dtype=bits,
        mode=node.mode,
        work=4 * out.size,
    )
