"""Covers a product's output with tiles, each of whole panels, whose sums stay in registers."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from dataflow.native.codegen.builder import Builder, Span
from dataflow.native.codegen.parameters import Int, MaybeIn, Out, Record
from dataflow.native.codegen.values import Operand, Pointer, Value
from dataflow.native.kernels.matmul.panels import panel_width
from dataflow.native.kernels.tiling.finish import Bounds
from dataflow.native.kernels.tiling.tile import RegisterTile

Kind = TypeVar("Kind", bound=Record)


class ProductResult(Record):
    """`out = clamp(start + product)`. Strides are those of rows.

    `start` may be `out`, or a bias with a stride of zero.
    """

    out: Out
    out_stride: Int
    start: MaybeIn
    start_stride: Int
    bounds: Bounds
    rows: Int
    columns: Int

    def of_columns(self, first: Operand, count: Value) -> ProductResult:
        start = self.start.unless_null(first)
        return changed(self, out=self.out + first, start=start, columns=count)

    def of_terms(self, terms: Span, depth: Value) -> ProductResult:
        """What some of the `depth` terms do: add their sum to what those before left in `out`."""
        is_first = terms.first == 0
        return changed(
            self,
            start=Pointer.at(is_first.where(self.start.address, self.out.address), self.out.dtype),
            start_stride=is_first.where(self.start_stride, self.out_stride),
            bounds=self.bounds.only_if(terms.stop == depth),
        )


class TilePlace(NamedTuple):
    """Of a tile: the numbers of its rows and its first panel, and the terms to be summed."""

    rows: list[Value]
    panel: Value
    terms: Span


def changed(record: Kind, **changes: object) -> Kind:
    return type(record)(**vars(record) | changes)


def emit_tiles(
    k: Builder,
    result: ProductResult,
    heights: Sequence[int],
    sum_tile: Callable[[TilePlace], RegisterTile],
    depth: Value,
    longest_sum: Value,
    panels: int = 1,
) -> None:
    """`sum_tile` emits a tile's sums of up to `longest_sum` terms, across so many `panels`.

    There is code for each of the ascending `heights`. A tile with fewer rows than its code repeats
    its last one. All of them leave their sums on the stack, for one small loop to finish.
    """
    dtype, (*_, second, tallest) = result.out.dtype, heights
    lanes, width = k.target.lanes(dtype), panels * panel_width(dtype, k.target)
    sums, done = k.local(dtype, tallest * width), k.variable(0)
    with k.loop(0, result.columns, width) as column:
        done.value = 0
        with k.while_(lambda: done.value < result.rows):
            top, rest = done.value, result.rows - done.value
            height = rest.at_most((rest < tallest - 1).where(second, tallest))
            done.value += height
            out = result.out + (top * result.out_stride + column)
            with k.loop(height) as row:  # they arrive while the tile is summed
                for across in range(0, width, lanes):
                    (out + (row * result.out_stride + across)).prefetch()
            with k.loop(0, depth.at_least(1), longest_sum) as first:
                terms = Span(first, (first + longest_sum).at_most(depth))
                for shorter, each in itertools.pairwise((0, *heights)):
                    with k.when((height > shorter) & (height <= each)):
                        rows = [top + row for row in range(shorter + 1)]
                        rows += [top + (height - 1).at_most(row) for row in range(len(rows), each)]
                        tile = sum_tile(TilePlace(rows, column // width * panels, terms))
                        tile.store(sums + row * width for row in range(each))
                _finish_tile(k, result.of_terms(terms, depth), sums, top, column, height, width)


def _finish_tile(
    k: Builder,
    result: ProductResult,
    sums: Pointer,
    top: Value,
    column: Value,
    height: Value,
    width: int,
) -> None:
    count = result.columns - column
    out = result.out + (top * result.out_stride + column)
    start = result.start + (top * result.start_stride + column)

    def finish(row: Value, first: Operand, lanes: int, mask: Value | None = None) -> None:
        total = k.variable((sums + (row * width + first)).load(lanes))
        with k.when(result.start.address != 0):
            total.value += (start + (row * result.start_stride + first)).load(lanes, mask)
        (out + (row * result.out_stride + first)).store(result.bounds.clamp(total.value), mask)

    for is_whole in k.either(count >= width):
        if is_whole or k.target.has("avx512f"):
            mask = None if is_whole else k.first_lanes(count, width)
            with k.loop(height) as row:
                finish(row, 0, width, mask)
            continue
        # Elsewhere a masked store takes longer than these few plain ones.
        fours = count & -4
        with k.loop(height) as row:
            with k.loop(0, fours, 4) as first:
                finish(row, first, 4)
            with k.loop(fours, count) as first:
                finish(row, first, 1)
