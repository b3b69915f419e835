"""The register tile of convolution: a few pixels by a few vectors of filters.

A tile knows no geometry. Steps say where each pixel's window starts, and a table where each term
lies inside a window, so strides, dilations, groups and layouts all run the same code.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

import numpy as np

from dataflow.native.codegen.builder import Builder, Span, Variable
from dataflow.native.codegen.parameters import Code, In, Int, MaybeIn, Option, Out, Record
from dataflow.native.codegen.target import Target
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.codegen.vector_math import across, multiply_add
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.convolution.epilogues import Finish
from dataflow.native.kernels.convolution.geometry import lanes_for, overlapping
from dataflow.native.kernels.convolution.variants import words_for
from tensor_map.dimensions import ceiling_divide
from tensor_map.dtypes import INT32, INT64, UINT8, Array, DType
from tensor_map.memory import aligned_zeros

_UNROLL = 2
_CACHE_LINE = 64
_FEWEST_LANES = 4  # of filters; with fewer, vectors run along the terms if they can


class Panel(NamedTuple):
    """A row of the table of panels: a few vectors of filters. In a kernel, its fields are values.

    A transposed convolution has panels for each phase: the outputs whose row and column leave
    those remainders when divided by its strides.
    """

    vectors: Any
    filter: Any  # the first one
    x: Any  # where its channels start in a window
    terms: Any
    depth: Any
    weights: Any
    out: Any  # where its first vector goes in a pixel
    step: Any  # from there to the second
    last: Any  # and to the last
    row_phase: Any = 0
    column_phase: Any = 0


class Grid(Record):
    """Pixels of the output, and the steps between them and between their windows, in elements."""

    rows: Int
    columns: Int
    row_phases: Int
    column_phases: Int
    x_row: Int
    x_column: Int
    out_row: Int
    out_column: Int


class Filters(Record):
    """Packed weights, with the one or two variants of `multiply_panels` that they need."""

    weights: In
    terms: Annotated[In, INT32]
    panels: Annotated[In, INT64]
    count: Int
    code: Code
    other_code: Annotated[Code, Option.MAY_BE_NONE]

    def multiply(
        self,
        k: Builder,
        x: Pointer,
        bias: Pointer,
        out: Pointer,
        grid: Grid,
        some: Span,
        finish: Finish,
    ) -> None:
        words = words_for(
            k,
            multiply_panels,
            x=x,
            weights=self.weights,
            bias=bias,
            out=out,
            terms=self.terms,
            panels=self.panels,
            count=self.count,
            first=some.first,
            stop=some.stop,
            grid=grid,
            finish=finish,
            dtype=x.dtype,
        )
        k.call_address(self.code, words, 0, 1)
        with k.when(self.other_code != 0):
            k.call_address(self.other_code, words, 0, 1)


@kernel
def multiply_panels(
    k: Builder,
    x: In,
    weights: In,
    bias: MaybeIn,
    out: Out,
    terms: Annotated[In, INT32],
    panels: Annotated[In, INT64],
    count: Int,
    first: Int,
    stop: Int,
    grid: Grid,
    finish: Finish,
    *,
    dtype: DType,
    lanes: int,
    vectors: int,
    along_terms: bool = False,
) -> None:
    """out[pixel, filter] = finish(bias[filter] + sum(x[window + terms[i]] * weights[i, filter]))

    for the panels of so many `vectors` that start at filters `first` to `stop`. With `along_terms`,
    a panel is one filter, and a term is a vector of channels.
    """
    heights, out_lanes = _heights(vectors, k.target), 1 if along_terms else lanes
    width = vectors * lanes
    firsts, places = k.local(dtype, width), k.local(INT64, heights[0])
    with k.loop(count) as number:
        fields = len(Panel._fields)
        panel = Panel(*(panels[number * fields + index] for index in range(fields)))
        with k.when((panel.vectors == vectors) & (panel.filter >= first) & (panel.filter < stop)):
            offsets = [*(panel.step * j for j in range(vectors - 1)), panel.last]
            firsts.store(k.constant(0, dtype, width))
            with k.when(bias.address != 0):
                for j, offset in enumerate(offsets):
                    (firsts + j * lanes).store((bias + panel.out + offset).load(out_lanes))
            cursor = _Cursor(k, grid, panel)
            # While one panel is in use, its tiles each fetch a share of the next.
            ahead = k.variable((weights + (panel.weights + panel.depth * width)).address)
            tiles = ceiling_divide(cursor.left.value.at_least(1), heights[0]).astype(INT32)
            share = ((_UNROLL * width * dtype.itemsize) // tiles).astype(INT64)

            def fetch_ahead() -> None:
                lines = max(_UNROLL * width * dtype.itemsize // (2 * _CACHE_LINE), 1)
                for line in range(lines):
                    (Pointer.at(ahead.value, UINT8) + line * _CACHE_LINE).prefetch(2)
                ahead.value += share

            def tile(height: int) -> None:
                windows = []
                for i in range(height):
                    window, places[i] = cursor.take()
                    windows.append(x.apart(window))
                starts = [(firsts + j * lanes).load(lanes) for j in range(vectors)]
                sums = [k.variable(start) for _ in windows for start in starts]
                factors, table = weights + panel.weights, terms + panel.terms
                fetch = fetch_ahead if height == heights[0] else None
                _accumulate(k, windows, factors, table, panel.depth, sums, along_terms, fetch)
                if along_terms:
                    sums = [k.variable(across(total.value)) for total in sums]
                targets = [places[i] + offset for i in range(height) for offset in offsets]
                finish.apply(k, sums, targets)
                for total, target in zip(sums, targets, strict=True):
                    (out + target).store(total.value)

            tall, middle, short = heights
            for height, more_than in ((tall, middle + short), (middle, short), (short, 0)):
                with k.while_(lambda more_than=more_than: cursor.left.value > more_than):  # type: ignore[misc]
                    tile(height)


class _Cursor:
    """Steps through a panel's pixels, row by row. Past the last one, it repeats that."""

    def __init__(self, k: Builder, grid: Grid, panel: Panel) -> None:
        rows, columns = k.variable(grid.rows), k.variable(grid.columns)
        with k.when(grid.row_phases * grid.column_phases > 1):
            rows.value = ceiling_divide(grid.rows - panel.row_phase, grid.row_phases)
            columns.value = ceiling_divide(grid.columns - panel.column_phase, grid.column_phases)
        self._columns = columns.value
        self.left, self._column = k.variable(rows.value * columns.value), k.variable(0)
        phase = panel.row_phase * grid.out_row + panel.column_phase * grid.out_column
        self._offsets = k.variable(panel.x), k.variable(panel.out + phase)
        out_steps = grid.out_row * grid.row_phases, grid.out_column * grid.column_phases
        self._steps = [
            (row - (self._columns - 1) * column, column)
            for row, column in ((grid.x_row, grid.x_column), out_steps)
        ]

    def take(self) -> tuple[Value, Value]:
        """The offsets of the next pixel's window and output."""
        window, target = (offset.value for offset in self._offsets)
        self.left.value -= 1
        ends_row = self._column.value + 1 == self._columns
        self._column.value = ends_row.where(0, self._column.value + 1)
        for offset, steps in zip(self._offsets, self._steps, strict=True):
            offset.value += (self.left.value > 0).where(ends_row.where(*steps), 0)
        return window, target


def _accumulate(
    k: Builder,
    windows: list[Pointer],
    weights: Pointer,
    terms: Pointer,
    depth: Value,
    sums: list[Variable],
    along_terms: bool,
    fetch_ahead: Callable[[], None] | None,
) -> None:
    """Only the tall tile, which is the one that fetches ahead, is worth unrolling."""
    lanes, vectors = sums[0].value.lanes, len(sums) // len(windows)

    def add_term(term: Value) -> None:
        offset, row = terms[term].astype(INT64), weights + term * (vectors * lanes)
        factors = [(row + j * lanes).load(lanes) for j in range(vectors)]
        for i, window in enumerate(windows):
            value = (window + offset).load(lanes if along_terms else 1).splat(lanes)
            for factor, total in zip(factors, sums[i * vectors :], strict=False):
                total.value = multiply_add(value, factor, total.value)

    unrolled = depth & -_UNROLL if fetch_ahead else 0
    if fetch_ahead:
        with k.loop(0, unrolled, _UNROLL) as term:
            fetch_ahead()
            for step in range(_UNROLL):
                add_term(term + step)
    with k.loop(unrolled, depth) as term:
        add_term(term)


def _heights(vectors: int, target: Target) -> tuple[int, int, int]:
    """The pixels of a tile that fills the registers, and of two for those that are left over."""
    tall = min((target.registers - vectors - 1) // vectors, 8)  # each also has a pointer
    return tall, tall // 2, max(tall // 4, 1)


class Tiling:
    """How the filters of one group are covered by vectors, and those by panels."""

    def __init__(self, filters: int, dtype: DType, run: int = 1) -> None:
        """The terms lie side by side in runs of length `run`."""
        self.dtype, self.filters = dtype, filters
        run_lanes = lanes_for(run & -run, dtype)
        self.along_terms = filters < _FEWEST_LANES <= run_lanes
        self.lanes = run_lanes if self.along_terms else lanes_for(filters, dtype)
        #: The first filter of each vector.
        self.starts = overlapping(filters, 1 if self.along_terms else self.lanes)
        count = len(self.starts)
        pairs = 0 if self.along_terms or count == 1 else count // 2 - count % 2
        rest = [1] * count if self.along_terms else [count - 2 * pairs] * (count % 2)
        #: The vectors of each panel, by number.
        self.panels: list[range] = []
        for vectors in [2] * pairs + rest:
            first = self.panels[-1].stop if self.panels else 0
            self.panels.append(range(first, first + vectors))

    def pack(self, matrices: Array) -> Array:
        """From [count, depth, filters] to a row for each matrix, which has its panels in turn."""
        count, depth, _ = matrices.shape
        if self.along_terms:
            packed = aligned_zeros((count, self.filters, depth), self.dtype)
            packed[...] = matrices.swapaxes(1, 2)
            return packed.reshape(count, -1)
        lanes = self.lanes
        packed = aligned_zeros((count, len(self.starts) * depth * lanes), self.dtype)
        for vectors in self.panels:
            panel = packed[:, vectors.start * depth * lanes : vectors.stop * depth * lanes]
            panel = panel.reshape(count, depth, len(vectors), lanes)
            for j, start in enumerate(self.starts[vectors.start : vectors.stop]):
                panel[:, :, j] = matrices[:, :, start : start + lanes]
        return packed

    def table(self, depth: int, vector_step: int | None = None) -> Array:
        """The panels of one packed matrix. Vectors go `vector_step` apart, or to their filters."""
        rows = []
        for vectors in self.panels:
            first, last = (self.starts[j] for j in (vectors[0], vectors[-1]))
            places = (first, self.lanes, last - first)
            if vector_step is not None:
                places = (vectors[0] * vector_step, vector_step, (len(vectors) - 1) * vector_step)
            weights = vectors[0] * depth * self.lanes
            rows.append(Panel(len(vectors), first, 0, 0, depth, weights, *places))
        return np.array(rows, INT64)

    def arguments(self, weights: Array, terms: Array, panels: Array) -> Filters:
        code, *others = (
            multiply_panels.compiled(
                dtype=self.dtype, lanes=self.lanes, vectors=vectors, along_terms=self.along_terms
            )
            for vectors in sorted({len(panel) for panel in self.panels})
        )
        return Filters(
            weights=weights,
            terms=terms.astype(INT32),
            panels=panels,
            count=len(panels),
            code=code,
            other_code=others[0] if others else None,
        )


def moved(panels: Array, count: int, **steps: int) -> Array:
    """A table `count` times over, with the named fields a step further each time."""
    step = np.array([steps.get(name, 0) for name in Panel._fields], INT64)
    table: Array = np.multiply.outer(np.arange(count), step)[:, None] + panels
    return table.reshape(-1, len(step))
