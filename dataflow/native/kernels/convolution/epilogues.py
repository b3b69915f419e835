"""Applies an epilogue before its pixels leave the cache.

A residual sum and then a clamp, which is most epilogues, are done on the sums in registers. They
are arguments, and so need no variant. Any formula that remains has one small kernel of its own.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Annotated, NamedTuple

from dataflow.native.codegen.builder import Builder, Span, Variable
from dataflow.native.codegen.formulas import Formula, work_of
from dataflow.native.codegen.parameters import (
    Code,
    Float,
    In,
    Int,
    MaybeIn,
    Option,
    Out,
    Record,
    Words,
)
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.context import Epilogue
from dataflow.native.jit.calls import Argument, Call
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.elementwise.loops import (
    Operand,
    elementwise_call,
    emit_row,
    runs_along_last_axis,
)
from dataflow.native.kernels.strides import broadcast_strides, merge_axes
from tensor_map.dtypes import INT64, DType
from tensor_map.entries import Entry
from tensor_map.recording import allows_shortcut

_OPERAND_WORDS = 3  # its address, and its steps between images and between pixels


class Finish(Record):
    """sum = clip(sum + addend, low, high). An addend is laid out like the output."""

    addend: MaybeIn
    low: Float
    high: Float

    def apply(self, k: Builder, sums: Sequence[Variable], offsets: Sequence[Value]) -> None:
        """`offsets` are where the sums go in the output."""
        with k.when(self.addend.address != 0):
            for total, offset in zip(sums, offsets, strict=True):
                total.value += (self.addend + offset).load(total.value.lanes)
        with k.when(self.low > -math.inf):
            low = self.low.splat(sums[0].value.lanes)
            for total in sums:
                total.value = total.value.at_least(low)
        with k.when(self.high < math.inf):
            high = self.high.splat(sums[0].value.lanes)
            for total in sums:
                total.value = total.value.at_most(high)


class Region(Record):
    """`rows` runs of `pixels`, and some of their channels. Pixels count through the whole batch."""

    pixel: Int
    rows: Int
    row_step: Int
    pixels: Int
    first_channel: Int
    stop_channel: Int

    @staticmethod
    def of(pixel: Value, rows: Value, columns: Value, width: Value, channels: Span) -> Region:
        """A rectangle of an image. Whole rows are one run."""
        is_whole = columns == width
        return Region(
            pixel=pixel,
            rows=is_whole.where(1, rows),
            row_step=width,
            pixels=is_whole.where(rows * width, columns),
            first_channel=channels.first,
            stop_channel=channels.stop,
        )


class Remainder(Record):
    """What `Finish` leaves to `finish_region`. It is a kernel's last parameter."""

    code: Annotated[Code, Option.MAY_BE_NONE]
    operands: Words

    def apply(self, k: Builder, out: Pointer, region: Region) -> None:
        with k.when(self.code != 0):
            fields = [getattr(region, name) for name in Region.__annotations__]
            k.call_address(self.code, k.as_words([out, *fields, self.operands]), 0, 1)


class PlannedEpilogue(NamedTuple):
    """`calls` come after the kernel that is given the rest.

    A region `may_span_images` unless the remainder has operands.
    """

    finish: Finish
    remainder: Remainder
    work: int = 0
    calls: tuple[Call, ...] = ()
    may_span_images: bool = True


@kernel
def finish_region(
    k: Builder,
    out: Out,
    region: Region,
    described: Annotated[In, INT64],
    *,
    dtype: DType,
    formula: Formula,
    operands: tuple[Operand, ...],
) -> None:
    """out = formula(out, *operands), in a region of one image.

    `described` holds the channels, the pixels of an image, whether every operand is one element or
    laid out like the output, and then the words of each operand.
    """
    channels, area, is_flat = (described[index] for index in range(3))
    image, first, stop = region.pixel // area, region.first_channel, region.stop_channel
    is_flat = (is_flat != 0) & (stop - first == channels)
    runs, stop = is_flat.where(1, region.pixels), is_flat.where(region.pixels * channels, stop)
    with k.loop(region.rows) as row, k.loop(runs) as index:
        pixel = region.pixel + row * region.row_step + index
        rows = [out + pixel * channels]
        for number, operand in enumerate(operands):
            words = described + (3 + number * _OPERAND_WORDS)
            offset = image * words[1] + (pixel - image * area) * words[2]
            rows.append(Pointer.at(words[0], operand.dtype) + offset)
        emit_row(k, formula, [Operand(dtype, True), *operands], rows, rows[0], first, stop)


def plan_epilogue(epilogue: Epilogue, out: Entry) -> PlannedEpilogue:
    """For an output with its channels last."""
    addend = _addend(epilogue, out)
    if addend is not None:
        epilogue = _after_first_term(epilogue)
    if (bounds := _bounds(epilogue)) is not None:
        epilogue = _after_first_term(epilogue)
    low, high = bounds or (-math.inf, math.inf)
    finish = Finish(addend=addend, low=low, high=high)
    nothing, (formula, inputs) = Remainder(code=None, operands=()), epilogue
    if not formula:
        return PlannedEpilogue(finish, nothing)
    remainder = _remainder(epilogue, out)
    if remainder is None:
        return PlannedEpilogue(
            finish, nothing, 0, (elementwise_call(formula, [out, *inputs], out),)
        )
    return PlannedEpilogue(finish, remainder, out.size * work_of(formula), (), not inputs)


def _remainder(epilogue: Epilogue, out: Entry) -> Remainder | None:
    """None where one step cannot say how an input meets the pixels."""
    channels, is_flat = out.shape[-1], True
    operands: list[Operand] = []
    words: list[Argument] = []
    for entry in epilogue.inputs:
        image_step, *strides, channel_step = broadcast_strides(entry.shape, out.shape)
        runs = runs_along_last_axis(entry, out)
        axes = merge_axes(out.shape[1:-1], strides)
        if len(axes) > 1 or (channel_step != runs and channels != 1):
            return None
        pixel_step = axes[0].strides[0] if axes else runs * channels
        is_flat &= pixel_step == runs * channels
        operands.append(Operand(entry.dtype, runs))
        words += (entry, image_step, pixel_step)
    code = finish_region.compiled(dtype=out.dtype, formula=epilogue.formula, operands=(*operands,))
    return Remainder(
        code=code, operands=(channels, math.prod(out.shape[1:-1]), int(is_flat), *words)
    )


def _addend(epilogue: Epilogue, out: Entry) -> Entry | None:
    if not _stands_alone(epilogue, "Add"):
        return None
    others = [source for source in epilogue.formula[0].sources if source]
    if len(others) != 1:
        return None
    entry = epilogue.inputs[others[0] - 1]
    is_alike = entry.varies == out.varies and allows_shortcut(entry.shape, out.shape)
    return entry if is_alike else None


def _bounds(epilogue: Epilogue) -> tuple[float, float] | None:
    if _stands_alone(epilogue, "Relu"):
        return 0.0, math.inf
    if not _stands_alone(epilogue, "Clip"):
        return None
    _, (_, *sources), settings = epilogue.formula[0]
    bounds = []
    for source, fixed, widest in zip(sources, settings, (-math.inf, math.inf), strict=True):
        if source is None:
            bounds.append(widest if fixed is None else float(fixed))
            continue
        value = epilogue.inputs[source - 1].value if source else None
        if value is None or value.size != 1 or fixed is not None or math.isnan(value.item()):
            return None
        bounds.append(float(value.item()))
    return bounds[0], bounds[1]


def _stands_alone(epilogue: Epilogue, op_type: str) -> bool:
    """Whether the first term is this operator, and the only one that reads the sums."""
    if not epilogue.formula:
        return False
    first, *others = epilogue.formula
    return first.op_type == op_type and not any(0 in term.sources for term in others)


def _after_first_term(epilogue: Epilogue) -> Epilogue:
    """The other terms, as a formula of the first one's result and the inputs that they read."""
    (_, *terms), count = epilogue.formula, len(epilogue.inputs)
    read = [at for at in range(1, count + 1) if any(at in term.sources for term in terms)]
    order = [count + 1, *read, *range(count + 2, count + 2 + len(terms))]
    formula = tuple(
        term._replace(sources=tuple(None if at is None else order.index(at) for at in term.sources))
        for term in terms
    )
    return Epilogue(formula, [epilogue.inputs[at - 1] for at in read])
