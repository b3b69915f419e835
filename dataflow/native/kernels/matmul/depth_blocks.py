"""Emits a product a block of its depth at a time, and picks the tiles for each.

Narrow weights are widened first where that repays. Many rows take wide tiles, of two panels, where
there are 32 registers: those take ten loads for 24 multiply-adds, where a tile of one panel takes
ten for 16, and waits for them on Intel's cores.
"""

from __future__ import annotations

from dataclasses import dataclass

from dataflow.native.codegen.builder import Builder, Span
from dataflow.native.codegen.target import host
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.jit.calls import CompiledKernel
from dataflow.native.kernels.matmul.blocks import Blocks
from dataflow.native.kernels.matmul.multiply import (
    Panels,
    Upcoming,
    few_rows,
    multiply_tiles,
    widen_panel,
)
from dataflow.native.kernels.matmul.narrow_tiles import multiply_narrow_tiles
from dataflow.native.kernels.matmul.panels import panel_width
from dataflow.native.kernels.matmul.tiling import ProductResult, changed
from dataflow.native.kernels.variants import words_for
from tensor_map.dtypes import DType
from tensor_map.sizes.dimensions import ceiling_divide, round_up
from tensor_map.sizes.recording import is_recorded

PANELS_IN_A_WIDE_TILE = 2
_FEWEST_ROWS = 9  # fewer are one tile of a single panel, and wait for memory
_FEWEST_WEIGHTS = 1 << 14  # a smaller product does not repay compiling one more kernel


def has_wide_tiles() -> bool:
    return host().has_many_registers


def wide_tiles_for(rows: int, depth: int, columns: int, dtype: DType) -> CompiledKernel | None:
    """Their code, if it may pay. Either answer is right for any sizes."""
    needs = (
        (rows, _FEWEST_ROWS),
        (depth * columns, _FEWEST_WEIGHTS),
        (columns, PANELS_IN_A_WIDE_TILE * panel_width(dtype)),
    )
    if has_wide_tiles() and all(is_recorded(size) or size >= least for size, least in needs):
        return multiply_tiles.compiled(dtype=dtype, stored=dtype, panels=PANELS_IN_A_WIDE_TILE)
    return None


@dataclass
class DepthBlocks:
    """A right-hand matrix, and the arguments of the kernel `product` that say how to use it."""

    k: Builder
    left_stride: Value
    right: Panels
    blocks: Blocks | None
    depth: Value
    depth_block: Value
    spare: Pointer
    wide_tiles: Value
    narrow_tiles: Value
    may_be_wide: bool

    def emit(self, left: Pointer, result: ProductResult) -> None:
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
                self._multiply_floats(left + done, count, right, part, upcoming)
            else:
                with k.when(streams):
                    self._multiply(left + done, count, right, part, upcoming, blocks)
                with k.when(~streams):
                    self._widen_and_multiply(left + done, count, right.elements, part)

    def _multiply(
        self,
        left: Pointer,
        count: Value,
        right: Panels,
        result: ProductResult,
        upcoming: Upcoming,
        blocks: Blocks | None = None,
        code: Value | None = None,
    ) -> None:
        """`count` terms by that `code`, or else by tiles of one panel, which widen as they read."""
        named = {"left": left, "left_stride": self.left_stride, "depth": count, "right": right}
        named |= {"result": result, "upcoming": upcoming}
        variant = {"dtype": left.dtype, "stored": right.elements.dtype, "blocks": blocks}
        if code is None:
            self.k.call(multiply_tiles, **named, **variant)
        else:
            self.k.call_address(code, words_for(self.k, multiply_tiles, **named, **variant), 0, 1)

    def _multiply_floats(
        self, left: Pointer, count: Value, right: Panels, result: ProductResult, upcoming: Upcoming
    ) -> None:
        """A last panel that is not whole is left to the narrow tiles, if there are any."""
        k, width = self.k, panel_width(left.dtype, self.k.target)
        is_narrow = (self.narrow_tiles != 0) & (result.rows > 1)
        usual = is_narrow.where(result.columns & -width, result.columns)
        self._multiply_panels(left, count, right, result.of_columns(0, usual), upcoming)
        with k.when(usual < result.columns):
            words = words_for(
                k,
                multiply_narrow_tiles,
                left=left,
                left_stride=self.left_stride,
                depth=count,
                panel=right.elements + usual // width * right.stride,
                result=result.of_columns(usual, result.columns - usual),
                dtype=left.dtype,
            )
            k.call_address(self.narrow_tiles, words, 0, 1)

    def _multiply_panels(
        self, left: Pointer, count: Value, right: Panels, result: ProductResult, upcoming: Upcoming
    ) -> None:
        """Whole pairs of panels are left to the wide tiles."""
        k, width = self.k, panel_width(left.dtype, self.k.target)
        if not self.may_be_wide:
            self._multiply(left, count, right, result, upcoming)
            return
        is_wide = (self.wide_tiles != 0) & (result.rows >= _FEWEST_ROWS)
        paired = is_wide.where(result.columns & -(PANELS_IN_A_WIDE_TILE * width), 0)
        with k.when(paired > 0):
            wide = result.of_columns(0, paired)
            self._multiply(left, count, right, wide, upcoming, code=self.wide_tiles)
        with k.when(paired < result.columns):
            self._multiply(
                left,
                count,
                changed(right, elements=right.elements + paired // width * right.stride),
                result.of_columns(paired, result.columns - paired),
                changed(upcoming, address=upcoming.panel(paired // width)),
            )

    def _widen_and_multiply(
        self, left: Pointer, count: Value, stored: Pointer, result: ProductResult
    ) -> None:
        """For `count` terms, and as many panels at a time as a tile is wide."""
        k, blocks, width = self.k, self.blocks, panel_width(left.dtype, self.k.target)
        at_once = (self.wide_tiles != 0).where(PANELS_IN_A_WIDE_TILE, 1)
        room = self.depth_block * width  # for one panel
        spare = self.spare + k.seat * at_once * room
        widened = changed(self.right, elements=spare, stride=room)
        with k.loop(0, result.columns, at_once * width) as column:
            strip = result.of_columns(column, (result.columns - column).at_most(at_once * width))
            first = stored + column // width * self.right.stride
            with k.loop(ceiling_divide(strip.columns, width)) as number:
                k.call(
                    widen_panel,
                    panel=first + number * self.right.stride,
                    out=spare + number * room,
                    depth=round_up(count, blocks.size) if blocks else count,
                    dtype=left.dtype,
                    blocks=blocks,
                )
            upcoming = self._upcoming(first, width)
            self._multiply_floats(left, count, widened, strip, upcoming)

    def _upcoming(self, stored: Pointer, width: int) -> Upcoming:
        itemsize = stored.dtype.itemsize
        row_bytes = width * itemsize
        if self.blocks:
            row_bytes = ceiling_divide(self.blocks.words(width) * itemsize, self.blocks.size)
        stride = self.right.stride * itemsize
        return Upcoming(address=stored.address, stride=stride, bytes_per_row=row_bytes)
