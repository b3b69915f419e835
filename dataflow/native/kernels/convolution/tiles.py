"""Covers a block of a convolution with tiles: a few pixels by a few vectors of filters.

They know no geometry. Steps say where each pixel's window starts, and a table where each term lies
inside a window, so strides, dilations, groups and layouts all run the same code.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated, Any, NamedTuple

import numpy as np

from dataflow.native.codegen.builder import Builder, Span
from dataflow.native.codegen.parameters import Code, In, Int, MaybeIn, Option, Out, Record
from dataflow.native.codegen.target import CACHE_LINE, Target, host
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.codegen.vector_math import across
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.convolution.fetching import Pace, Prefetches
from dataflow.native.kernels.convolution.geometry import lanes_for, overlapping_runs
from dataflow.native.kernels.tiling.finish import Finish
from dataflow.native.kernels.tiling.tile import (
    FEWEST_SUMS,
    TALLEST,
    RegisterTile,
    free_registers,
    load_vectors,
    tallest_tile,
)
from dataflow.native.kernels.variants import words_for
from tensor_map.dtypes import INT32, INT64, UINT8, Array, DType
from tensor_map.sizes.dimensions import ceiling_divide

_MOST_UNORDERED_SUMS = 18  # with more, LLVM spills some unless the loads keep their order
_WIDE = 4  # vectors of a wide panel
_RUNS = (4, 3)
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
        prefetches: Prefetches,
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
            prefetches=prefetches.words,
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
    prefetches: Annotated[Out, INT64],
    *,
    dtype: DType,
    lanes: int,
    vectors: int,
    along_terms: bool = False,
    run: int = 1,
) -> None:
    """out[pixel, filter] = finish(bias[filter] + sum(x[window + terms[i]] * weights[i, filter]))

    for the panels of so many `vectors` that start at filters `first` to `stop`. With `along_terms`,
    a panel is one filter, and a term is a vector of channels. Terms lie side by side, `run` at a
    time, and every depth is a multiple of that.
    """
    heights = _heights(vectors, not along_terms and lanes == k.target.lanes(dtype), k.target)
    tall, width = heights[0], vectors * lanes
    firsts, cursor = k.local(dtype, width), _Cursor(k, grid)
    most_fetched = CACHE_LINE * (2 if vectors == _WIDE else 1)  # bytes, in a turn of a tile
    following, weights_share = k.variable(0), k.variable(0)

    def inputs(places: list[Pointer]) -> Iterator[Value]:
        for place in places:
            if len(places) * vectors > _MOST_UNORDERED_SUMS:
                k.keep_order()
            yield place.load(lanes if along_terms else 1)

    def emit_tile(panel: Panel, pace: Pace, columns: list[Value], height: int) -> None:
        ahead, share = k.variable(following.value), k.variable(weights_share.value)
        if height == tall:
            following.value += pace.steps * share.value
            Prefetches(k, prefetches).take(pace, ahead, share)
            free_registers(k)
        windows = [x + cursor.windows[i] for i in range(height)]
        tile = RegisterTile(k, height, load_vectors(firsts, vectors, lanes))
        row, table = k.variable((weights + panel.weights).address), terms + panel.terms
        at_once = run if height == tall else 1
        with k.loop(-panel.depth, 0, at_once) as term:
            offset = (table + panel.depth)[term].astype(INT64)
            for step in range(at_once):
                if step:
                    k.keep_order()
                factors = load_vectors(Pointer.at(row.value, dtype) + step * width, vectors, lanes)
                tile.add(inputs([window + offset + step for window in windows]), factors)
            row.value += at_once * width * dtype.itemsize
            if height == tall:
                for line in range(0, most_fetched, CACHE_LINE):
                    Pointer.at(ahead.value + line, UINT8).prefetch(2)
                ahead.value += share.value
        sums = tile.sums
        if along_terms:
            sums = [k.variable(across(total.value)) for total in sums]
        targets = [cursor.targets[i] + column for i in range(height) for column in columns]
        finish.apply(k, sums, targets)
        for total, target in zip(sums, targets, strict=True):
            (out + target).store(total.value)

    with k.loop(count) as number:
        fields = len(Panel._fields)
        panel = Panel(*(panels[number * fields + index] for index in range(fields)))
        with k.when((panel.vectors == vectors) & (panel.filter >= first) & (panel.filter < stop)):
            columns = [*(panel.step * j for j in range(vectors - 1)), panel.last]
            firsts.store(k.constant(0, dtype, width))
            with k.when(bias.is_given):
                for j, column in enumerate(columns):
                    biases = (bias + panel.out + column).load(1 if along_terms else lanes)
                    (firsts + j * lanes).store(biases)
            cursor.start(panel)
            pace = Pace.of(panel.depth // run)
            # While a panel is in use, its tiles each fetch a share of the next.
            tiles = ceiling_divide(cursor.left.value.at_least(1), tall).astype(INT32)
            following.value = (weights + (panel.weights + panel.depth * width)).address
            each = (run * width * dtype.itemsize) // tiles
            weights_share.value = each.astype(INT64).at_most(most_fetched)
            with k.while_(lambda: cursor.left.value > 0):
                taken = k.constant(heights[-1])
                for at in reversed(range(len(heights) - 1)):
                    # Lower tiles take what they can, unless this one would waste a pixel at most.
                    for_lower = max(min(sum(heights[at + 1 :]), heights[at] - 2), heights[at + 1])
                    taken = (cursor.left.value > for_lower).where(heights[at], taken)
                cursor.take(taken)
                for height in heights:
                    with k.when(taken == height):
                        emit_tile(panel, pace, columns, height)


class _Cursor:
    """Steps through a panel's pixels, row by row. Past the last one, it repeats that."""

    def __init__(self, k: Builder, grid: Grid) -> None:
        self._k, self._grid = k, grid
        #: The offsets of the pixels that were taken last.
        self.windows, self.targets = k.local(INT64, TALLEST), k.local(INT64, TALLEST)
        self.left, self._column = k.variable(0), k.variable(0)
        self._offsets = k.variable(0), k.variable(0)

    def start(self, panel: Panel) -> None:
        k, grid = self._k, self._grid
        rows, columns = k.variable(grid.rows), k.variable(grid.columns)
        with k.when(grid.row_phases * grid.column_phases > 1):
            rows.value = ceiling_divide(grid.rows - panel.row_phase, grid.row_phases)
            columns.value = ceiling_divide(grid.columns - panel.column_phase, grid.column_phases)
        self.left.value, self._column.value = rows.value * columns.value, 0
        phase = panel.row_phase * grid.out_row + panel.column_phase * grid.out_column
        self._offsets[0].value, self._offsets[1].value = panel.x, panel.out + phase
        is_one_run = columns.value == 1
        self._columns = is_one_run.where(rows.value, columns.value)
        out_steps = grid.out_row * grid.row_phases, grid.out_column * grid.column_phases
        self._steps = [
            (row - (self._columns - 1) * column, is_one_run.where(row, column))
            for row, column in ((grid.x_row, grid.x_column), out_steps)
        ]

    def take(self, count: Value) -> None:
        k, column = self._k, self._column
        ways = list(zip((self.windows, self.targets), self._offsets, self._steps, strict=True))
        for is_in_one_row in k.either(column.value + count < self._columns):
            if is_in_one_row:
                numbers = k.constant(list(range(TALLEST)), INT64, TALLEST)
                for table, offset, (_, step) in ways:
                    table.store(numbers * step + offset.value)
                    offset.value += step * count
                column.value += count
                continue
            with k.loop(count) as i:
                ends_row = column.value + 1 == self._columns
                column.value = ends_row.where(0, column.value + 1)
                for table, offset, steps in ways:
                    table[i] = offset.value
                    offset.value += (i + 1 < self.left.value).where(ends_row.where(*steps), 0)
        self.left.value -= count


def _heights(vectors: int, has_full_vectors: bool, target: Target) -> tuple[int, ...]:
    """The pixels of a tile that fills the registers, and of lower ones for those left over.

    Narrow vectors mean few filters, for which lower tiles would not repay compiling them.
    """
    tall = tallest_tile(target, vectors)
    if vectors == 3:  # with eight rows LLVM loads all their factors first, and spills sums
        tall = min(tall, 7)
    if not has_full_vectors:
        return (tall,)
    busy, half = ceiling_divide(FEWEST_SUMS, vectors), ceiling_divide(tall, 2)
    middle = busy if half < busy < tall else half
    return tall, middle, max(middle // 2, 1)


def _run(terms: Array, panels: Array) -> int:
    """The terms that a turn of the inner loop takes.

    With 16 registers a tile is so small that a quarter of a turn's instructions would be the loop's
    own. A core that is shared with another thread has no room for those.
    """
    depths = panels[:, Panel._fields.index("depth")]
    for run in () if host().has_many_registers else _RUNS:
        if not (depths % run).any() and (np.diff(terms.reshape(-1, run)) == 1).all():
            return run
    return 1


def _filter_lanes(filters: int, dtype: DType) -> int:
    """Zen 4 takes two turns over a vector of 64 bytes, so there three halves beat two wholes."""
    lanes, target = lanes_for(filters, dtype), host()
    takes_two_turns = target.cpu == "znver4" and lanes * dtype.itemsize == 64
    return lanes // 2 if takes_two_turns and lanes < filters <= 3 * lanes // 2 else lanes


def _panel_widths(count: int, vector_bytes: int) -> list[int]:
    """The vectors of each panel, where one vector's weights take so many bytes.

    A wide tile loads the least for each multiply-add, and Intel's cores wait on loads otherwise.
    There are two widths at most. The last vector may overlap the one before, so they share a panel.
    """
    room = host().second_cache * 75 // 128  # so that it also holds most of the next panel
    may_be_wide = host().has_many_registers and _WIDE * vector_bytes <= room
    width = _WIDE if may_be_wide and count % _WIDE != 1 else 2
    whole, rest = divmod(count, width)
    if rest == 1 and whole:
        whole, rest = whole - 1, width + 1
    return [width] * whole + ([rest] if rest else [])


class Tiling:
    """How the filters of one group are covered by vectors, and those by panels."""

    def __init__(self, filters: int, dtype: DType, depth: int, run: int = 1) -> None:
        """A filter has at most `depth` terms, which lie side by side in runs of length `run`."""
        self.dtype, self.filters = dtype, filters
        run_lanes = lanes_for(run & -run, dtype)
        self.along_terms = filters < _FEWEST_LANES <= run_lanes
        self.lanes = run_lanes if self.along_terms else _filter_lanes(filters, dtype)
        #: The first filter of each vector.
        self.starts = overlapping_runs(filters, 1 if self.along_terms else self.lanes)
        count = len(self.starts)
        vector_bytes = depth * self.lanes * dtype.itemsize
        widths = [1] * count if self.along_terms else _panel_widths(count, vector_bytes)
        #: Threads may divide the filters at multiples of this, which cut no panel in two.
        self.unit = (_WIDE if _WIDE in widths else 2) * self.lanes
        #: The vectors of each panel, by number.
        self.panels: list[range] = []
        for vectors in widths:
            first = self.panels[-1].stop if self.panels else 0
            self.panels.append(range(first, first + vectors))

    def size(self, depth: int) -> int:
        """The elements of a packed matrix."""
        return depth * len(self.starts) * (1 if self.along_terms else self.lanes)

    def pack(self, matrices: Array, packed: Array) -> Array:
        """From [count, depth, filters] to [count, size], with each matrix's panels in turn."""
        (count, depth, _), lanes = matrices.shape, self.lanes
        if self.along_terms:
            packed[...] = matrices.swapaxes(1, 2).reshape(packed.shape)
            return packed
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
        variant = {"dtype": self.dtype, "lanes": self.lanes, "along_terms": self.along_terms}
        run = _run(terms, panels)
        code, *others = (
            multiply_panels.compiled(**variant, vectors=vectors, run=run)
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
