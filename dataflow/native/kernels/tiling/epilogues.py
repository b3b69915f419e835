"""Applies an epilogue to a region of a product or convolution, before that leaves the cache.

The output is seen as rows, such as pixels, whose columns are its last axis. A kernel that makes
sums is given `finish_region` as `Code`, so that a new formula compiles only that.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Annotated, NamedTuple

import numpy as np

from dataflow.native.codegen.builder import Builder, Chunk, Span
from dataflow.native.codegen.formulas import Formula, emit_on_several, work_of
from dataflow.native.codegen.parameters import In, Int, MaybeCode, MaybeIn, Record, Words
from dataflow.native.codegen.target import CACHE_LINE, host
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.context import Epilogue, LoweringContext
from dataflow.native.jit.calls import Argument, Call
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.elementwise import loops
from dataflow.native.kernels.strides import broadcast_strides, merge_axes
from dataflow.native.kernels.tiling.finish import NO_FINISH, Finish, split_finish
from dataflow.native.kernels.tiling.tile import opaque
from tensor_map.dtypes import INT32, INT64, Array, DType
from tensor_map.memory.entries import Entry
from tensor_map.sizes.recording import allows_shortcut

_SIZE_WORDS = 3  # the columns, the rows of an image, and the rows that make one run
_ENDLESS_RUN = 1 << 62
#: A constant row this short is repeated, or starting and ending rows would take most of the time.
_SHORT_ROW, _REPEATED_ROWS = 64, 32
_OPERAND_WORDS = 3  # its address, and its steps between images and between rows


class OutputRegion(Record):
    """Rows that follow each other, and some of their columns. Rows count through the output."""

    row: Int
    rows: Int
    first_column: Int
    stop_column: Int

    @staticmethod
    def of(row: Value, rows: Value, columns: Span) -> OutputRegion:
        return OutputRegion(
            row=row, rows=rows, first_column=columns.first, stop_column=columns.stop
        )


class Remainder(Record):
    """The formula that `Finish` leaves, and the words that say where its operands lie.

    It is a kernel's last parameter.
    """

    code: MaybeCode
    described: Words

    def apply(
        self, k: Builder, region: OutputRegion, sums: Pointer | None = None, stride: Value | int = 0
    ) -> None:
        """Floats are in the output. Integer `sums` are apart, in rows of that `stride`."""
        with k.when(self.code != 0):
            fields = [getattr(region, name) for name in OutputRegion.__annotations__]
            k.call_address(self.code, k.as_words([*fields, sums, stride, self.described]), 0, 1)

    def apply_to_pixels(
        self, k: Builder, corner: Value, high: Value, wide: Value, width: Value, channels: Span
    ) -> None:
        """To a rectangle of an image of that `width`. Whole lines are one region."""
        is_whole = wide == width
        with k.loop(is_whole.where(1, high)) as line:
            pixels = is_whole.where(high * width, wide)
            self.apply(k, OutputRegion.of(corner + line * width, pixels, channels))


NO_REMAINDER = Remainder(code=None, described=())


class PlannedEpilogue(NamedTuple):
    """`calls` come after the kernel that is given the rest."""

    finish: Finish = NO_FINISH
    remainder: Remainder = NO_REMAINDER
    work: int = 0
    calls: tuple[Call, ...] = ()
    may_span_images: bool = True  # said of a region


class EpilogueOperand(NamedTuple):
    dtype: DType
    by_column: bool
    by_row: bool = True


class Strips(NamedTuple):
    """Integer sums are finished `vectors` wide. Unless it `is_ragged`, a region is whole strips."""

    vectors: int
    is_ragged: bool


class _Rows(NamedTuple):
    """Inside the kernel: an operand's first row of the region, and the step to the next."""

    operand: EpilogueOperand
    start: Pointer
    step: Value

    def at(self, row: Value) -> Pointer:
        return self.start + row * self.step if self.operand.by_row else self.start


@kernel
def finish_region(
    k: Builder,
    region: OutputRegion,
    sums: Annotated[MaybeIn, INT32],
    sums_stride: Int,
    described: Annotated[In, INT64],
    *,
    formula: Formula,
    operands: tuple[EpilogueOperand, ...],
    strips: Strips | None,
) -> None:
    """out = formula(sums, *inputs), in a region of one image. The first operand is `out`.

    Without `strips`, the sums are in `out`. `described` holds the sizes' words, then each
    operand's. Over a run of whole rows, each operand is one element or is laid out like the output.
    """
    columns, area, run = (described[index] for index in range(_SIZE_WORDS))
    image, row = k.variable(0), k.variable(region.row)
    with k.when(region.row >= area):
        image.value, row.value = region.row // area, region.row % area
    found = []
    for number, operand in enumerate(operands):
        words = described + (_SIZE_WORDS + number * _OPERAND_WORDS)
        start = Pointer.at(words[0], operand.dtype)
        start += image.value * words[1] + row.value * words[2] if operand.by_row else 0
        found.append(_Rows(operand, start, words[2]))
    if strips is None:
        _along_rows(k, region, formula, found, columns, run)
    else:
        _down_strips(k, region, formula, found, sums, sums_stride, strips)


def _along_rows(
    k: Builder,
    region: OutputRegion,
    formula: Formula,
    found: list[_Rows],
    columns: Value,
    run: Value,
) -> None:
    """Floats lie in the output, whose rows may be long: narrow strips of them miss the cache."""
    first, stop = region.first_column, region.stop_column
    run = (stop - first == columns).where(run, 1)
    operands = [loops.Operand(one.operand.dtype, one.operand.by_column) for one in found]
    with k.loop(0, region.rows, run) as row:
        lines, more_rows = [one.at(row) for one in found], (region.rows - row).at_most(run) - 1
        # Seeing that it is an input, LLVM would do PRelu by masked stores, which are slow on AMD.
        out = Pointer.at(opaque(lines[0].address), lines[0].dtype)
        loops.emit_row(k, formula, operands, lines, out, first, stop + more_rows * columns)


def _down_strips(
    k: Builder,
    region: OutputRegion,
    formula: Formula,
    found: list[_Rows],
    sums: Pointer,
    stride: Value,
    strips: Strips,
) -> None:
    """Integers lie in the nearest cache, and most of their formula depends on the column alone."""
    lanes, (out, *inputs) = strips.vectors * k.target.lanes(INT32), found
    streams = [one for one in found if one.operand.by_row and one.operand.by_column]

    def finish_strip(strip: Chunk) -> None:
        column = strip + region.first_column

        def load(one: _Rows, row: Value) -> Value:
            return column.load(one.at(row)) if one.operand.by_column else one.at(row)[0]

        fixed = {
            i: load(one, k.constant(0)) for i, one in enumerate(inputs) if not one.operand.by_row
        }
        with k.loop(region.rows) as row:
            total = (sums + (row * stride + strip.start)).load(lanes)
            for one in streams:  # for the next region
                upcoming = one.at(row + region.rows) + column.start
                for line in range(0, lanes, CACHE_LINE // upcoming.dtype.itemsize):
                    (upcoming + line).prefetch(2)
            values = [fixed[i] if i in fixed else load(one, row) for i, one in enumerate(inputs)]
            column.store(out.at(row), emit_on_several(k.target, formula, [total, *values]))

    count = region.stop_column - region.first_column
    if strips.is_ragged:
        for strip in k.chunks(count, lanes):
            finish_strip(strip)
    else:
        with k.loop(0, count, lanes) as start:
            finish_strip(Chunk(start, lanes, None))


def plan_epilogue(epilogue: Epilogue, out: Entry, has_images: bool = True) -> PlannedEpilogue:
    """For floats. If `out` `has_images`, they are its first axis, and have their channels last.

    Other products take no addend, which their tiles would read in strips too narrow for the cache.
    """
    finish, epilogue = split_finish(epilogue, out, takes_addend=has_images)
    formula, inputs = epilogue
    if not formula:
        return PlannedEpilogue(finish)
    remainder = _remainder(epilogue, out, has_images, None)
    if remainder is None:
        return PlannedEpilogue(finish, calls=calls_apart(epilogue, out))
    return PlannedEpilogue(finish, remainder, out.size * work_of(formula), (), not inputs)


def plan_integer_epilogue(
    context: LoweringContext, epilogue: Epilogue, out: Entry, columns_unit: int
) -> PlannedEpilogue:
    """For 32-bit sums, in regions whose columns are a multiple of `columns_unit`."""
    (formula, inputs), lanes = epilogue, host().lanes(INT32)
    is_ragged = columns_unit % lanes != 0
    vectors = 1 if is_ragged else math.gcd(columns_unit // lanes, 4)
    strips = Strips(min(vectors, host().registers // 8), is_ragged)
    if remainder := _remainder(epilogue, out, False, strips):
        return PlannedEpilogue(remainder=remainder, work=4 * out.size * work_of(formula))
    sums = context.scratch(out.shape, INT32)
    sums.symbolic_spec = out.symbolic_spec
    copying = plan_integer_epilogue(context, Epilogue(), sums, columns_unit)
    return copying._replace(calls=(loops.elementwise_call(formula, [sums, *inputs], out),))


def calls_apart(epilogue: Epilogue, out: Entry) -> tuple[Call, ...]:
    """An epilogue as a loop of its own, over an output that is complete."""
    formula, inputs = epilogue
    return (loops.elementwise_call(formula, [out, *inputs], out),) if formula else ()


def _remainder(
    epilogue: Epilogue, out: Entry, has_images: bool, strips: Strips | None
) -> Remainder | None:
    """None where one step cannot say how an input meets the rows of an image."""
    shape = out.shape or (1,)
    rows, columns, run = shape[int(has_images) : -1], shape[-1], _ENDLESS_RUN
    area = math.prod(rows)
    operands = [EpilogueOperand(out.dtype, True)]
    words: list[Argument] = [out, area * columns, columns]
    for entry in epilogue.inputs:
        *strides, column_step = _strides_in(entry, shape)
        image_step = strides.pop(0) if has_images else 0
        by_column, axes = loops.runs_along_last_axis(entry, out), merge_axes(rows, strides)
        if len(axes) > 1 or (column_step != by_column and columns != 1):
            return None
        row_step = axes[0].strides[0] if axes else by_column * columns
        is_one_row = not any(entry.varies[:-1]) and math.prod(entry.shape[:-1]) == 1
        operands.append(EpilogueOperand(entry.dtype, by_column, strips is None or not is_one_row))
        elements: Entry | Array = entry
        if not allows_shortcut(row_step, by_column * columns):
            row = entry.value if is_one_row and strips is None else None
            if row is not None and row.size < _SHORT_ROW:
                elements, run = np.tile(row.ravel(), _REPEATED_ROWS), min(run, _REPEATED_ROWS)
            else:
                run = 1
        words += (elements, image_step, row_step)
    code = finish_region.compiled(formula=epilogue.formula, operands=(*operands,), strips=strips)
    return Remainder(code=code, described=(columns, area, run, *words))


def _strides_in(entry: Entry, shape: Sequence[int]) -> list[int]:
    """In terms of the output's own sizes, so that axes which can merge are seen to."""
    padded = (*[1] * len(shape), *entry.shape)[-len(shape) :]
    sizes = [
        1 if allows_shortcut(size, 1) or size != wanted else wanted
        for size, wanted in zip(padded, shape, strict=True)
    ]
    return broadcast_strides(sizes, shape)
