"""Emits a product a block of its depth at a time, and widens narrow weights where that repays."""

from __future__ import annotations

from dataclasses import dataclass

from dataflow.native.codegen.builder import Builder, Span
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.kernels.matmul.blocks import Blocks
from dataflow.native.kernels.matmul.multiply import (
    Panels,
    Upcoming,
    few_rows,
    multiply_tiles,
    widen_panel,
)
from dataflow.native.kernels.matmul.panels import panel_width
from dataflow.native.kernels.matmul.tiling import Result, changed
from dataflow.native.kernels.matmul.wide_tiles import PANELS_IN_A_WIDE_TILE, emit_float_product
from tensor_map.dimensions import ceiling_divide, round_up


@dataclass
class DepthBlocks:
    """A right-hand matrix, and the arguments of the kernel `product` that say how to use it."""

    k: Builder
    right: Panels
    blocks: Blocks | None
    depth: Value
    depth_block: Value
    spare: Pointer
    wide_tiles: Value

    def emit(self, left: Pointer, result: Result) -> None:
        """Each block of the depth adds its product to what the ones before it left in `out`."""
        k, blocks, depth = self.k, self.blocks, self.depth
        width = panel_width(left.dtype, k.target)
        streams = result.rows <= few_rows(k.target, blocks)
        if blocks:
            streams &= depth % blocks.size == 0
        step = (streams & (result.rows == 1)).where(depth, self.depth_block)  # one row reuses none
        with k.loop(0, depth, step) as done:
            count = (depth - done).at_most(step)
            part = result.of_terms(Span(done, done + count), depth)
            skipped = blocks.words_for(done, width) if blocks else done * width
            right = changed(self.right, elements=self.right.elements + skipped)
            upcoming = self._upcoming(right.elements, width)
            if right.elements.dtype == left.dtype:
                emit_float_product(
                    k, self.wide_tiles, left + done, depth, count, right, part, upcoming
                )
            else:
                with k.when(streams):
                    self._stream(left + done, count, right, part, upcoming)
                with k.when(~streams):
                    self._widen_and_multiply(left + done, count, right.elements, part)

    def _stream(
        self, left: Pointer, count: Value, right: Panels, result: Result, upcoming: Upcoming
    ) -> None:
        """For `count` terms, whose narrow weights each tile widens as it reads them."""
        self.k.call(
            multiply_tiles,
            left=left,
            left_stride=self.depth,
            depth=count,
            right=right,
            result=result,
            upcoming=upcoming,
            dtype=left.dtype,
            blocks=self.blocks,
        )

    def _widen_and_multiply(
        self, left: Pointer, count: Value, stored: Pointer, result: Result
    ) -> None:
        """For `count` terms, and as many panels at a time as a tile is wide."""
        k, blocks, width = self.k, self.blocks, panel_width(left.dtype, self.k.target)
        at_once = (self.wide_tiles != 0).where(PANELS_IN_A_WIDE_TILE, 1)
        room = self.depth_block * width  # for one panel
        spare = self.spare + k.part * at_once * room
        widened = changed(self.right, elements=spare, panel_stride=room)
        with k.loop(0, result.columns, at_once * width) as column:
            strip = result.of_columns(column, (result.columns - column).at_most(at_once * width))
            first = stored + column // width * self.right.panel_stride
            with k.loop(ceiling_divide(strip.columns, width)) as number:
                k.call(
                    widen_panel,
                    panel=first + number * self.right.panel_stride,
                    out=spare + number * room,
                    depth=round_up(count, blocks.size) if blocks else count,
                    dtype=left.dtype,
                    blocks=blocks,
                )
            upcoming = self._upcoming(first, width)
            emit_float_product(
                k, self.wide_tiles, left, self.depth, count, widened, strip, upcoming
            )

    def _upcoming(self, stored: Pointer, width: int) -> Upcoming:
        itemsize = stored.dtype.itemsize
        row_bytes = width * itemsize
        if self.blocks:
            row_bytes = ceiling_divide(self.blocks.words(width) * itemsize, self.blocks.size)
        stride = self.right.panel_stride * itemsize
        return Upcoming(address=stored.address, stride=stride, bytes_per_row=row_bytes)
