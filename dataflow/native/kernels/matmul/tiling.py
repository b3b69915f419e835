"""Covers a product's output with tiles, each of whole panels, whose sums stay in registers."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

from dataflow.native.codegen.builder import Builder, Span, Variable
from dataflow.native.codegen.parameters import Float, Int, MaybeIn, Out, Record
from dataflow.native.codegen.values import Operand, Pointer, Value
from dataflow.native.kernels.matmul.panels import panel_width

Kind = TypeVar("Kind", bound=Record)

#: For each row of a tile, two vectors for each panel.
Sums: TypeAlias = list[list[Variable]]


class Result(Record):
    """`out = max(start + product, floor)`, where NaN stays NaN. Strides are those of rows.

    `start` may be `out`, or a bias with a stride of zero.
    """

    out: Out
    out_stride: Int
    start: MaybeIn
    start_stride: Int
    floor: Float
    rows: Int
    columns: Int

    def of_columns(self, first: Operand, count: Value) -> Result:
        start = self.start.unless_null(first)
        return changed(self, out=self.out + first, start=start, columns=count)

    def of_terms(self, terms: Span, depth: Value) -> Result:
        """What some of the `depth` terms do: add their sum to what those before left in `out`."""
        is_first = terms.first == 0
        return changed(
            self,
            start=Pointer.at(is_first.where(self.start.address, self.out.address), self.out.dtype),
            start_stride=is_first.where(self.start_stride, self.out_stride),
            floor=(terms.stop == depth).where(self.floor, -math.inf),
        )


class Tile(NamedTuple):
    """The numbers of its rows and its first panel, and the terms to be summed."""

    rows: list[Value]
    panel: Value
    terms: Span


def changed(record: Kind, **changes: object) -> Kind:
    return type(record)(**vars(record) | changes)


def zero_sums(k: Builder, like: Value, height: int, panels: int = 1) -> Sums:
    zero = k.constant(0, like.dtype, like.lanes)
    return [[k.variable(zero) for _ in range(2 * panels)] for _ in range(height)]


def emit_tiles(
    k: Builder,
    result: Result,
    heights: Sequence[int],
    sum_tile: Callable[[Tile], list[list[Value]]],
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
                        pairs = sum_tile(Tile(rows, column // width * panels, terms))
                        for number, vector in enumerate(itertools.chain(*pairs)):
                            (sums + number * lanes).store(vector)
                _finish_tile(k, result.of_terms(terms, depth), sums, top, column, height, width)


def _finish_tile(
    k: Builder, result: Result, sums: Pointer, top: Value, column: Value, height: Value, width: int
) -> None:
    count = result.columns - column
    out = result.out + (top * result.out_stride + column)
    start = result.start + (top * result.start_stride + column)
    for is_whole in k.either(count >= width):
        mask = None if is_whole else k.first_lanes(count, width)
        with k.loop(height) as row:
            total = k.variable((sums + row * width).load(width))
            with k.when(result.start.address != 0):
                total.value += (start + row * result.start_stride).load(width, mask)
            (out + row * result.out_stride).store(total.value.at_least(result.floor), mask)
