"""Products of windows of bytes by panels: a block of rows at a time, each finished in cache.

A matrix is an image of one row, whose windows are single pixels.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Annotated, NamedTuple

import numpy as np

from dataflow.native.codegen.builder import Builder, Span
from dataflow.native.codegen.parameters import Code, In, Int, Out, Record
from dataflow.native.codegen.target import host
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.context import Epilogue, LoweringContext
from dataflow.native.jit.calls import Call
from dataflow.native.jit.kernel import divisible_kernel
from dataflow.native.jit.running import run_now
from dataflow.native.kernels.quantized.images import Images, in_place, padded_copy, shift_between
from dataflow.native.kernels.quantized.methods import GROUP, Method
from dataflow.native.kernels.quantized.panels import EXCESS, HEADER, TOTAL, BytePanels
from dataflow.native.kernels.quantized.tiles import (
    MOST_ROWS,
    ROW_EXCESS,
    ROW_SUM,
    ROW_TERMS,
    ROW_ZERO_POINT,
    ByteRows,
    Corrections,
    multiply_byte_tiles,
    sum_rows,
)
from dataflow.native.kernels.tensor.bits import Elements, seen_as
from dataflow.native.kernels.tiling.epilogues import OutputRegion, Remainder, plan_integer_epilogue
from dataflow.native.kernels.variants import words_for
from tensor_map.dtypes import INT8, INT32, INT64, UINT8, Array
from tensor_map.memory.entries import Entry
from tensor_map.memory.slabs import zeros_for_weights
from tensor_map.sizes.dimensions import ceiling_divide, round_up
from tensor_map.sizes.specs import freeze

_TALLEST_TILE = 6


class Right(NamedTuple):
    """Packed matrices. Either they are a convolution's groups, or each has rows of its own."""

    panels: BytePanels
    words: Elements
    has_zero_points: bool  # other than those of signed codes that are centred on zero
    is_constant: bool
    is_grouped: bool = False


class Windows(Record):
    """Where the left rows lie. Steps count bytes.

    The rows are the pixels of images of `height` by `width`. A row has a run for each tap.
    """

    codes: Annotated[In, UINT8]
    rows: Int
    height: Int
    width: Int
    image_step: Int
    down_step: Int
    across_step: Int
    taps_down: Int
    taps_across: Int
    tap_down_step: Int
    tap_across_step: Int
    run: Int


class ZeroPoints(Record):
    """One, or with a `step` one for each row. As stored, each is `(byte ^ flip) - middle`."""

    bytes: Annotated[In, UINT8]
    step: Int
    flip: Int
    middle: Int


class Matrices(Record):
    """The panels, and the steps from matrix to matrix: in them, in the codes and in the output."""

    panels: Annotated[In, INT32]
    count: Int
    columns: Int
    panels_step: Int
    codes_step: Int
    row_step: Int
    column_step: Int
    has_zero_points: Int


def packed_constant(
    context: LoweringContext,
    panels: BytePanels,
    codes: Array,
    zero_points: Array,
    as_matrices: Callable[[Array], Array],
    is_grouped: bool = False,
) -> Right:
    """Packed once for the session. There is one zero point, or one for each output column."""

    def pack() -> Array:
        words = zeros_for_weights(context.weights, (panels.matrices, panels.matrix_words), INT32)
        step = int(zero_points.size > 1)
        steps = (step, step * panels.columns if is_grouped else 0)
        run_now(panels.packing_call(as_matrices(codes), zero_points, *steps, words))
        return freeze(words)

    form = ("byte panels", panels, is_grouped, zero_points.tobytes())
    words = context.weights.derived(codes, form, pack)
    has_zero_points = bool(np.any(zero_points != shift_between(INT8, codes.dtype)))
    return Right(panels, words, has_zero_points, True, is_grouped)


def block_calls(
    context: LoweringContext, images: Images, right: Right, out: Entry, epilogue: Epilogue
) -> list[Call]:
    """`out` has a row for each window, and its last axis has the columns of all groups."""
    panels, (down, across), target = right.panels, images.slides, host()
    method, dtype = panels.method, panels.method.left_dtype
    needs_row_sums = right.has_zero_points or method is Method.PAIRED
    is_ready = images.codes.dtype == dtype and not (images.is_planar or images.is_padded)
    if is_ready and not needs_row_sums and right.is_constant and panels.run % GROUP == 0:
        stored = in_place(images)
    else:
        stored = padded_copy(context, images, dtype)
    pixel_bytes, row_bytes = images.channels * dtype.itemsize, stored.row_step * dtype.itemsize
    all_rows = images.batch * down.outputs * across.outputs
    rows = all_rows if right.is_grouped else all_rows // panels.matrices
    windows = Windows(
        codes=seen_as(stored.codes, UINT8),
        rows=rows,
        height=down.outputs,
        width=across.outputs,
        image_step=stored.image_step * dtype.itemsize,
        down_step=down.stride * row_bytes,
        across_step=across.stride * pixel_bytes,
        taps_down=down.taps,
        taps_across=panels.runs // down.taps,
        tap_down_step=down.dilation * row_bytes,
        tap_across_step=across.dilation * pixel_bytes,
        run=panels.run,
    )
    matrices = Matrices(
        panels=right.words,
        count=panels.matrices,
        columns=panels.columns,
        panels_step=panels.matrix_words,
        codes_step=panels.run * dtype.itemsize if right.is_grouped else 0,
        row_step=0 if right.is_grouped else rows,
        column_step=panels.columns if right.is_grouped else 0,
        has_zero_points=int(right.has_zero_points),
    )
    zero_points = ZeroPoints(
        bytes=seen_as(images.zero_point, UINT8),
        step=int(images.zero_point.size > 1),
        flip=shift_between(images.codes.dtype, UINT8),
        middle=128 if dtype == INT8 else 0,
    )
    width = method.panel_width(target)
    unit = math.gcd(panels.columns, width) if right.is_constant else 1
    planned = plan_integer_epilogue(context, epilogue, out, unit)
    narrow = multiply_byte_tiles.compiled(method=method, vectors=panels.last_vectors)
    wide = narrow
    if not right.is_constant or panels.columns > width:
        wide = multiply_byte_tiles.compiled(method=method, vectors=method.tile_vectors(target))
    table_words = round_up(MOST_ROWS + _TALLEST_TILE + panels.runs, 8)
    block_words = round_up(MOST_ROWS * (width + ROW_TERMS), 16)
    depth = panels.groups * GROUP
    call = multiply_blocks(
        windows=windows,
        zero_points=zero_points,
        matrices=matrices,
        tables=context.scratch((context.threads, table_words), INT64),
        table_words=table_words,
        blocks=context.scratch((context.threads, block_words), INT32),
        block_words=block_words,
        multiply=wide,
        multiply_last=narrow,
        summing=sum_rows.compiled(method=method) if needs_row_sums else narrow,
        needs_row_sums=int(needs_row_sums),
        remainder=planned.remainder,
        method=method,
        # Reading the panels from memory costs as much as multiplying a few more rows.
        work=panels.matrices * panels.columns * ((rows + 8) * depth // 2) + planned.work,
    )
    return [*stored.calls, call, *planned.calls]


@divisible_kernel
def multiply_blocks(
    k: Builder,
    windows: Windows,
    zero_points: ZeroPoints,
    matrices: Matrices,
    tables: Annotated[Out, INT64],
    table_words: Int,
    blocks: Annotated[Out, INT32],
    block_words: Int,
    multiply: Code,
    multiply_last: Code,
    summing: Code,
    needs_row_sums: Int,
    remainder: Remainder,
    *,
    method: Method,
) -> None:
    """Gives `remainder` the sums of (window - its zero point) @ (matrix - its zero points).

    Each thread has its own part of `tables` and `blocks`. The codes are variants of
    `multiply_byte_tiles` and `sum_rows`.
    """
    width, tile_rows = method.panel_width(k.target), method.tile_rows(k.target)
    starts, sums = tables + k.seat * table_words, blocks + k.seat * block_words
    offsets, row_terms = starts + (MOST_ROWS + _TALLEST_TILE), sums + MOST_ROWS * width
    runs, initial = windows.taps_down * windows.taps_across, k.local(INT32, width)
    with k.loop(windows.taps_down) as down, k.loop(windows.taps_across) as across:
        offset = down * windows.tap_down_step + across * windows.tap_across_step
        offsets[down * windows.taps_across + across] = offset
    panel_words = (runs * ceiling_divide(windows.run, GROUP) + HEADER) * width
    shared_zero = (zero_points.step == 0).where(_zero_point(zero_points, k.constant(0)), 0)
    corrections = Corrections(
        row_terms=row_terms,
        first=(matrices.has_zero_points != 0).where(ROW_SUM, ROW_ZERO_POINT),
        stop=ROW_ZERO_POINT + zero_points.step,
    )

    by_rows = (windows.rows > matrices.columns) | (matrices.columns < k.parts * width)
    own_rows, own_columns = k.share_matrix(
        windows.rows, matrices.columns, by_rows, tile_rows, width
    )
    row_count = (own_rows.stop - own_rows.first).at_least(1)
    height = round_up(ceiling_divide(row_count, ceiling_divide(row_count, MOST_ROWS)), tile_rows)
    with k.loop(matrices.count) as matrix, k.loop(*own_rows, height) as top:
        count, first_row = (own_rows.stop - top).at_most(height), matrix * matrices.row_step + top
        _find_starts(k, windows, matrix * matrices.codes_step, first_row, count, starts)
        rows = ByteRows(starts=starts, count=count, offsets=offsets, runs=runs, run=windows.run)
        with k.when(needs_row_sums != 0):
            row_sums = row_terms + ROW_SUM * MOST_ROWS
            row_excesses = row_terms + ROW_EXCESS * MOST_ROWS
            words = words_for(k, sum_rows, rows=rows, sums=row_sums, excesses=row_excesses)
            k.call_address(summing, words, 0, 1)
        with k.loop(count * zero_points.step) as row:
            row_terms[row + ROW_ZERO_POINT * MOST_ROWS] = _zero_point(zero_points, first_row + row)
        panels = matrices.panels + matrix * matrices.panels_step
        with k.loop(*own_columns, width) as column:
            panel, following = panels + column // width * panel_words, column + width
            totals, excesses = ((panel + line * width).load(width) for line in (TOTAL, EXCESS))
            initial.store(-(totals * shared_zero + excesses))
            # After its last panel a block starts again; the last block runs on into other weights.
            goes_on = (following < own_columns.stop) | (top + height >= own_rows.stop)
            upcoming = panels + goes_on.where(following, own_columns.first) // width * panel_words
            code = (following < matrices.columns).where(multiply, multiply_last)
            words = words_for(
                k,
                multiply_byte_tiles,
                rows=rows,
                corrections=corrections,
                panel=panel,
                initial=initial,
                sums=sums,
                upcoming=upcoming.address,
            )
            k.call_address(code, words, 0, 1)
            first = matrix * matrices.column_step + column
            columns = Span(first, first + (matrices.columns - column).at_most(width))
            remainder.apply(k, OutputRegion.of(first_row, count, columns), sums, width)


def _zero_point(zero_points: ZeroPoints, row: Value) -> Value:
    unsigned = zero_points.bytes[row].astype(INT64) ^ zero_points.flip
    return (unsigned - zero_points.middle).astype(INT32)


def _find_starts(
    k: Builder, windows: Windows, offset: Value, first_row: Value, count: Value, starts: Pointer
) -> None:
    """The address of each of `count` rows, and copies of the last to fill a tile."""
    done, origin = k.variable(0), windows.codes.address + offset
    line, column = k.variable(first_row // windows.width), k.variable(first_row % windows.width)
    with k.while_(lambda: done.value < count):
        image, down = line.value // windows.height, line.value % windows.height
        start = origin + image * windows.image_step + down * windows.down_step
        length = (windows.width - column.value).at_most(count - done.value)
        with k.loop(length) as step:
            starts[done.value + step] = start + (column.value + step) * windows.across_step
        done.value, line.value, column.value = done.value + length, line.value + 1, 0
    (starts + count).store(starts[count - 1].splat(_TALLEST_TILE))
