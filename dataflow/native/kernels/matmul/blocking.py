"""A whole product and its epilogue, shared between threads in blocks that stay in cache."""

from __future__ import annotations

from typing import NamedTuple

from dataflow.native.codegen.builder import Builder, Span
from dataflow.native.codegen.parameters import AnyIn, In, Int, MaybeCode, MaybeIn, MaybeOut, Out
from dataflow.native.codegen.target import host
from dataflow.native.context import LoweringContext
from dataflow.native.jit.calls import Call
from dataflow.native.jit.kernel import divisible_kernel
from dataflow.native.kernels.matmul.blocks import Blocks
from dataflow.native.kernels.matmul.byte_activations import multiply_bytes
from dataflow.native.kernels.matmul.depth_blocks import (
    PANELS_IN_A_WIDE_TILE,
    DepthBlocks,
    has_wide_tiles,
    wide_tiles_for,
)
from dataflow.native.kernels.matmul.multiply import Panels, emit_packed_product, tile_heights
from dataflow.native.kernels.matmul.narrow_tiles import narrow_tiles_for
from dataflow.native.kernels.matmul.panels import panel_width
from dataflow.native.kernels.matmul.tiling import ProductResult
from dataflow.native.kernels.tiling.epilogues import OutputRegion, PlannedEpilogue, Remainder
from dataflow.native.kernels.tiling.finish import Bounds
from tensor_map.dtypes import Array, DType
from tensor_map.memory.entries import Entry
from tensor_map.sizes.dimensions import ceiling_divide, maximum, minimum, round_up

_DEPTH_BLOCK = 1024  # rows of a panel that stay in cache while tile after tile reads them
_ROWS_THAT_REPAY = 144
STREAMING_ROWS = 4  # reading a weight from memory takes as long as multiplying it by so many


class Weights(NamedTuple):
    """A right-hand matrix in panels: of floats, of 16-bit floats, or with `blocks`, of codes."""

    panels: Entry | Array
    depth: int
    columns: int
    blocks: Blocks | None = None


_NO_EPILOGUE = PlannedEpilogue()


def product_call(
    context: LoweringContext,
    left: Entry,
    rows: int,
    weights: Weights,
    bias: Entry | Array | None,
    out: Entry,
    epilogue: PlannedEpilogue = _NO_EPILOGUE,
    is_rounded: bool = False,
    strides: tuple[int, int] | None = None,
) -> Call:
    """For one matrix of `left`, which comes from `round_rows` if it `is_rounded`.

    Rows that do not follow each other have `strides`, in `left` and in `out`, and no remainder.
    """
    left_stride, out_stride = strides or (left.shape[-1], weights.columns)
    (panels, depth, columns, blocks), dtype = weights, left.dtype
    narrow_tiles = None if is_rounded else narrow_tiles_for(rows, depth, columns, dtype)
    narrowest = host().lanes(dtype) if narrow_tiles else panel_width(dtype)
    context.padded_columns = columns, round_up(columns, narrowest)
    depth_block = depth_block_for(weights)
    row_bytes = (left.shape[-1] if is_rounded else depth_block) * dtype.itemsize
    spare = None
    wide_tiles = None if is_rounded else wide_tiles_for(rows, depth, columns, dtype)
    if panels.dtype != dtype and not is_rounded:
        panels_at_once = PANELS_IN_A_WIDE_TILE if wide_tiles else 1
        room = (context.threads, panels_at_once, depth_block, panel_width(dtype))
        spare = context.scratch(room, dtype)
    return product(
        left=left,
        left_stride=left_stride,
        panels=panels,
        out=out,
        out_stride=out_stride,
        bias=bias,
        spare=spare,
        wide_tiles=wide_tiles,
        narrow_tiles=narrow_tiles,
        rows=rows,
        depth=depth,
        columns=columns,
        row_block=row_block_for(rows, row_bytes, columns * dtype.itemsize),
        depth_block=depth_block,
        bounds=epilogue.finish.bounds,
        remainder=epilogue.remainder,
        dtype=dtype,
        blocks=blocks,
        is_rounded=is_rounded,
        may_be_wide=has_wide_tiles(),
        work=columns * maximum(rows, STREAMING_ROWS) * depth + epilogue.work,
    )


def depth_block_for(weights: Weights) -> int:
    """Equal parts of the depth, each of whole blocks of codes."""
    depth, unit = weights.depth, weights.blocks.size if weights.blocks else 1
    return round_up(ceiling_divide(depth, ceiling_divide(depth, _DEPTH_BLOCK)), unit)


def row_block_for(rows: int, row_bytes: int, out_row_bytes: int) -> int:
    """Equal blocks of the left matrix, each of which stays in the second-level cache.

    So does what a block makes, unless that would leave too few rows to repay reading the panels.
    """
    target = host()
    tile = tile_heights(target)[-1]
    room = target.second_cache * 3 // 8  # which leaves over half to the panels
    tallest = minimum(room // row_bytes, maximum(room // out_row_bytes, _ROWS_THAT_REPAY))
    tallest = maximum(tallest, 2 * tile)
    count = maximum((rows + tallest // 2) // tallest, 1)
    return round_up(ceiling_divide(rows, count), tile)


@divisible_kernel
def product(
    k: Builder,
    left: In,
    left_stride: Int,
    panels: AnyIn,
    out: Out,
    out_stride: Int,
    bias: MaybeIn,
    spare: MaybeOut,
    wide_tiles: MaybeCode,
    narrow_tiles: MaybeCode,
    rows: Int,
    depth: Int,
    columns: Int,
    row_block: Int,
    depth_block: Int,
    bounds: Bounds,
    remainder: Remainder,
    *,
    dtype: DType,
    blocks: Blocks | None,
    is_rounded: bool,
    may_be_wide: bool,
) -> None:
    """out = the epilogue of bias + left @ panels.

    To widen narrow panels in, `spare` has `depth_block` rows of a tile's panels for each thread.
    """
    width, tile = panel_width(dtype, k.target), tile_heights(k.target)[-1]

    def result_of(some_rows: Span, some_columns: Span) -> ProductResult:
        return ProductResult(
            out=out + (some_rows.first * out_stride + some_columns.first),
            out_stride=out_stride,
            start=bias.unless_null(some_columns.first),
            start_stride=k.constant(0),
            bounds=bounds,
            rows=some_rows.stop - some_rows.first,
            columns=some_columns.stop - some_columns.first,
        )

    def emit_blocks() -> None:
        by_rows = (rows > columns) | (columns < k.parts * width)
        own_rows, own_columns = k.share_matrix(rows, columns, by_rows, tile, width)
        stride = blocks.words_for(depth, width) if blocks else depth * width
        right = Panels(elements=panels + own_columns.first // width * stride, stride=stride)
        parts = DepthBlocks(
            k,
            left_stride,
            right,
            blocks,
            depth,
            depth_block,
            spare,
            wide_tiles,
            narrow_tiles,
            may_be_wide,
        )
        with k.loop(*own_rows, row_block) as top:
            result = result_of(Span(top, (top + row_block).at_most(own_rows.stop)), own_columns)
            if is_rounded:
                k.call(
                    multiply_bytes,
                    left=left + top * left_stride,
                    left_stride=left_stride,
                    depth=depth,
                    panels=right.elements,
                    result=result,
                    dtype=dtype,
                    blocks=blocks,
                )
            else:
                parts.emit(left + top * left_stride, result)
            remainder.apply(k, OutputRegion.of(top, result.rows, own_columns))

    if panels.dtype != dtype:
        emit_blocks()
        return
    # A small model's step is so short that working out its blocks would be a tenth of it.
    for is_one_block in k.either((rows == 1) & (k.parts == 1)):
        if is_one_block:
            zero = k.constant(0)
            result = result_of(Span(zero, rows), Span(zero, columns))
            emit_packed_product(k, left, left_stride, depth, panels, result)
            remainder.apply(k, OutputRegion.of(zero, rows, Span(zero, columns)))
        else:
            emit_blocks()
