"""Covers a product's output with tiles, each of whole panels, whose sums stay in registers."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import NamedTuple, TypeVar

from dataflow.native.codegen.builder import Builder, Span
from dataflow.native.codegen.parameters import Int, MaybeIn, Out, Record
from dataflow.native.codegen.target import CACHE_LINE
from dataflow.native.codegen.values import Operand, Pointer, Value
from dataflow.native.kernels.matmul.panels import panel_width
from dataflow.native.kernels.tiling.finish import Bounds
from dataflow.native.kernels.tiling.tile import TALLEST, RegisterTile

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

    @staticmethod
    def plain(
        k: Builder, out: Pointer, out_stride: Value, rows: Value, columns: Value
    ) -> ProductResult:
        """With no start and no bounds, for `emit_tiles`."""
        zero, infinity = k.constant(0), k.constant(math.inf, out.dtype)
        return ProductResult(
            out=out,
            out_stride=out_stride,
            start=Pointer.at(zero, out.dtype),
            start_stride=zero,
            bounds=Bounds(low=-infinity, high=infinity),
            rows=rows,
            columns=columns,
        )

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
    """Of a tile: its first row and panel, and the terms to be summed.

    Its code is for `height` rows. It has `rows`, at least the `fewest`, and repeats the last.
    """

    top: Value
    rows: Value
    fewest: int
    height: int
    panel: Value
    terms: Span

    def row_starts(self, matrix: Pointer, stride: Value) -> list[Pointer]:
        starts = [matrix.apart(self.top * stride)]
        for row in range(1, self.height):
            step = stride if row < self.fewest else (self.rows > row).where(stride, 0)
            starts.append(starts[-1].apart(step))
        return starts


def changed(record: Kind, **changes: object) -> Kind:
    return type(record)(**vars(record) | changes)


def emit_tiles(
    k: Builder,
    result: ProductResult,
    heights: Sequence[int],
    sum_tile: Callable[[TilePlace], RegisterTile],
    depth: Value,
    longest_sum: Operand,
    panels: int = 1,
) -> None:
    """`sum_tile` emits a tile's sums of up to `longest_sum` terms, across so many `panels`.

    There is code for each of the ascending `heights`. A tile that is the tallest and whole is
    finished in registers. The others leave their sums on the stack, for one small loop to finish.
    """
    dtype, (*_, second, tallest) = result.out.dtype, heights
    lanes, width = k.target.lanes(dtype), panels * panel_width(dtype, k.target)
    sums, done, unfinished = k.local(dtype, tallest * width), k.variable(0), k.variable(0)

    def emit_tallest(strip: ProductResult, place: TilePlace) -> None:
        for start in place.row_starts(strip.out, strip.out_stride):
            for across in range(lanes, width, CACHE_LINE // dtype.itemsize):
                (start + across).prefetch()  # it arrives while the tile is summed
        tile = sum_tile(place)
        for is_whole in k.either((place.rows == tallest) & (strip.columns >= width)):
            if is_whole:
                _finish_in_registers(k, strip, tile, place._replace(fewest=tallest))
                unfinished.value = 0
            else:
                tile.store(sums + row * width for row in range(tallest))

    with _each_strip(k, result, depth, longest_sum, panels) as (strip, panel, terms):
        done.value = 0
        with k.while_(lambda: done.value < result.rows):
            top, rest = done.value, result.rows - done.value
            # Two lower tiles are sooner than the tallest and a row or two, which wait on latency.
            is_lower = (rest < tallest - 1) | (
                (rest > tallest) & (rest <= min(2 * second, tallest + 2))
            )
            rows = unfinished.value = rest.at_most(is_lower.where(second, tallest))
            done.value += rows
            for is_tallest in k.either(rows > second):
                if is_tallest:
                    fewest = max(second + 1, tallest - 1)
                    emit_tallest(strip, TilePlace(top, rows, fewest, tallest, panel, terms))
                    continue
                for shorter, height in itertools.pairwise((0, *heights[:-1])):
                    with k.when((rows > shorter) & (rows <= height)):
                        tile = sum_tile(TilePlace(top, rows, shorter + 1, height, panel, terms))
                        tile.store(sums + row * width for row in range(height))
            with k.when(unfinished.value > 0):
                _finish_tile(k, strip, sums, top, rows, width)


def emit_one_row(
    k: Builder,
    result: ProductResult,
    sum_tile: Callable[[TilePlace], RegisterTile],
    depth: Value,
    longest_sum: int,
) -> None:
    """Like `emit_tiles`. A small model's step is so short that choosing tiles would show in it."""
    width = panel_width(result.out.dtype, k.target)
    sums, zero, one = k.local(result.out.dtype, width), k.constant(0), k.constant(1)
    with _each_strip(k, result, depth, longest_sum, 1) as (strip, panel, terms):
        sum_tile(TilePlace(zero, one, 1, 1, panel, terms)).store([sums])
        _finish_tile(k, strip, sums, zero, None, width)


def emit_narrow_tiles(
    k: Builder,
    result: ProductResult,
    sum_tile: Callable[[TilePlace], RegisterTile],
    depth: Value,
    longest_sum: int,
    lanes: int,
) -> None:
    """Like `emit_tiles`, for a result one vector wide. It reads each left row to its end."""
    sums = k.local(result.out.dtype, TALLEST * lanes)
    with (
        k.loop(0, result.rows, TALLEST) as top,
        k.loop(0, depth.at_least(1), longest_sum) as first,
    ):
        terms = Span(first, (first + longest_sum).at_most(depth))
        rows = (result.rows - top).at_most(TALLEST)
        tile = sum_tile(TilePlace(top, rows, 1, TALLEST, k.constant(0), terms))
        tile.store(sums + row * lanes for row in range(TALLEST))
        _finish_tile(k, result.of_terms(terms, depth), sums, top, rows, lanes)


@contextmanager
def _each_strip(
    k: Builder, result: ProductResult, depth: Value, longest_sum: Operand, panels: int
) -> Iterator[tuple[ProductResult, Value, Span]]:
    """Some terms of some panels, which stay in the nearest cache while tile after tile reads them.

    A strip's `columns` run to the end of the result.
    """
    width = panels * panel_width(result.out.dtype, k.target)
    with (
        k.loop(0, result.columns, width) as column,
        k.loop(0, depth.at_least(1), longest_sum) as first,
    ):
        terms = Span(first, (first + longest_sum).at_most(depth))
        strip = result.of_terms(terms, depth).of_columns(column, result.columns - column)
        yield strip, column // width * panels, terms


def _finish_in_registers(
    k: Builder, strip: ProductResult, tile: RegisterTile, place: TilePlace
) -> None:
    with k.when(strip.start.is_given):
        starts = place.row_starts(strip.start, strip.start_stride)
        for start, totals in zip(starts, tile.rows, strict=True):
            for number, total in enumerate(totals):
                total.value += (start + number * tile.lanes).load(tile.lanes)
    strip.bounds.apply(k, tile.sums)
    tile.store(place.row_starts(strip.out, strip.out_stride))


def _finish_tile(
    k: Builder, result: ProductResult, sums: Pointer, top: Value, height: Value | None, width: int
) -> None:
    """No `height` stands for one row."""
    count = result.columns
    out, start = (
        result.out.apart(top * result.out_stride),
        result.start.apart(top * result.start_stride),
    )

    def each_row() -> AbstractContextManager[Value]:
        return nullcontext(k.constant(0)) if height is None else k.loop(height)

    def finish(row: Value, first: Operand, lanes: int, mask: Value | None = None) -> None:
        total = k.variable((sums + (row * width + first)).load(lanes))
        with k.when(result.start.is_given):
            total.value += (start + (row * result.start_stride + first)).load(lanes, mask)
        (out + (row * result.out_stride + first)).store(result.bounds.clamp(total.value), mask)

    for is_whole in k.either(count >= width):
        if is_whole or k.target.has("avx512f"):
            mask = None if is_whole else k.first_lanes(count, width)
            with each_row() as row:
                finish(row, 0, width, mask)
            continue
        # Elsewhere a masked store takes longer than these few plain ones.
        fours = count & -4
        with each_row() as row:
            with k.loop(0, fours, 4) as first:
                finish(row, first, 4)
            with k.loop(fours, count) as first:
                finish(row, first, 1)
