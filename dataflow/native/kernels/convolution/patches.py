"""The two ends of Winograd's method: from a band to its patches' places, and back to outputs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.parameters import In, Int, MaybeIn, Out, Record
from dataflow.native.codegen.values import Value
from dataflow.native.codegen.vector_math import across, any_lane
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.convolution.mending import (
    DirectWindows,
    Spot,
    in_doubt,
    largest_magnitude,
    mend_outputs,
)
from dataflow.native.kernels.convolution.toom_cook import Transform
from dataflow.native.kernels.tiling.finish import Finish
from tensor_map.dtypes import INT32, DType

Transforms: TypeAlias = tuple[Transform, Transform]  # along rows and along columns


class Patches(Record):
    """A block of `rows` by `columns` outputs. Its patches lie `step` apart in scratch space, each
    as [vectors of channels, places, lanes]."""

    rows: Int
    columns: Int
    row_dilation: Int
    column_dilation: Int
    line: Int
    channels: Int
    step: Int


@kernel
def spread_patches(
    k: Builder,
    x: In,
    places: Out,
    peaks: Out,
    patches: Patches,
    *,
    dtype: DType,
    lanes: int,
    transforms: Transforms,
) -> None:
    """Transforms the patches of a band. It returns their number, so only a kernel may call it."""
    down, along = transforms
    area, count = down.places * along.places, k.variable(0)
    row_step, column_step = _steps(patches)
    with _each_patch(k, patches, transforms) as (row, column):
        corner = x + (row * patches.line + column * patches.channels)
        peak = k.variable(k.constant(0, dtype, lanes))
        with k.loop(0, patches.channels, lanes) as channel:
            source = corner + channel.at_most(patches.channels - lanes)
            lines = [source.apart(row_step * i) for i in range(down.places)]
            square = [
                [(line + column_step * j).load(lanes) for j in range(along.places)]
                for line in lines
            ]
            for line in square:
                peak.value = peak.value.at_least(largest_magnitude(line))
            written = places.apart(count.value * patches.step) + channel * area
            for place, value in enumerate(_both_ways(down.of_inputs, along.of_inputs, square)):
                (written + place * lanes).store(value)
        peaks[count.value] = across(peak.value, Value.at_least)
        count.value += 1
    k.return_(count.value)


@kernel
def collect_patches(
    k: Builder,
    places: In,
    peaks: In,
    windows: DirectWindows,
    bias: MaybeIn,
    out: Out,
    corner: Int,
    patches: Patches,
    first: Int,
    stop: Int,
    finish: Finish,
    *,
    dtype: DType,
    lanes: int,
    transforms: Transforms,
) -> None:
    """Transforms the products of filters `first` to `stop` into a block that starts at `corner`."""
    down, along = transforms
    area, number, doubts = down.places * along.places, k.variable(0), k.local(INT32, lanes)
    errors = [of_row * of_column for of_row in down.errors for of_column in along.errors]
    with _each_patch(k, patches, transforms) as (row, column):
        dilations = {name: getattr(patches, name) for name in ("row_dilation", "column_dilation")}
        spot = Spot(row=row, column=column, columns=along.outputs, **dilations)
        bits_inside = _bits_inside(row, column, patches, transforms)
        # Past an edge, an output goes to the last place inside, and is then written over.
        rows = _inside(row, down.outputs, patches.row_dilation, patches.rows)
        columns = _inside(column, along.outputs, patches.column_dilation, patches.columns)
        rows = [corner + one * patches.line for one in rows]
        columns = [one * patches.channels for one in columns]
        with k.loop(first, stop, lanes) as start:
            read = places.apart(number.value * patches.step) + start * area
            square = [
                [(read + (i * along.places + j) * lanes).load(lanes) for j in range(along.places)]
                for i in range(down.places)
            ]
            channel, shift = start.at_most(stop - lanes), k.variable(k.constant(0, dtype, lanes))
            with k.when(bias.is_given):
                shift.value = (bias + channel).load(lanes)
            outputs = _both_ways(down.to_outputs, along.to_outputs, square)
            peak = peaks[number.value] * (windows.peaks + channel).load(lanes)
            bits = in_doubt(k, outputs, errors, peak, shift.value) & bits_inside
            sums = [k.variable(output + shift.value) for output in outputs]
            offsets = [line + channel + pixel for line in rows for pixel in columns]
            finish.apply(k, sums, offsets)
            for total, offset in reversed(list(zip(sums, offsets, strict=True))):
                (out + offset).store(total.value)
            with k.when(any_lane(bits != 0)):
                doubts.store(bits)
                k.call(
                    mend_outputs,
                    doubts=doubts,
                    first=channel,
                    count=lanes,
                    spot=spot,
                    windows=windows,
                    bias=bias,
                    out=out,
                    corner=corner,
                    out_line=patches.line,
                    filters=patches.channels,
                    finish=finish,
                    dtype=dtype,
                )
        number.value += 1


def _steps(patches: Patches) -> tuple[Value, Value]:
    return patches.row_dilation * patches.line, patches.column_dilation * patches.channels


@contextmanager
def _each_patch(
    k: Builder, patches: Patches, transforms: Transforms
) -> Iterator[tuple[Value, Value]]:
    """The first output of each. Under a dilation, as many patches as that are interleaved."""

    @contextmanager
    def starts(count: Value, outputs: int, dilation: Value) -> Iterator[Value]:
        with k.loop(0, count, dilation * outputs) as first:
            stop = (first + dilation).at_most(count)
            with k.loop(first, stop) as start:
                yield start

    with (
        starts(patches.rows, transforms[0].outputs, patches.row_dilation) as row,
        starts(patches.columns, transforms[1].outputs, patches.column_dilation) as column,
    ):
        yield row, column


def _inside(first: Value, count: int, step: Value, stop: Value) -> list[Value]:
    positions = [first]
    for _ in range(count - 1):
        following = positions[-1] + step
        positions.append((following < stop).where(following, positions[-1]))
    return positions


def _bits_inside(row: Value, column: Value, patches: Patches, transforms: Transforms) -> Value:
    """A bit for each output of a patch, row by row, which is set if it lies inside the block."""
    down, along = transforms
    in_a_row = sum(
        (column + j * patches.column_dilation < patches.columns).where(1 << j, 0)
        for j in range(along.outputs)
    )
    rows = [
        (row + i * patches.row_dilation < patches.rows).where(
            in_a_row * (1 << i * along.outputs), 0
        )
        for i in range(down.outputs)
    ]
    return sum(rows[1:], rows[0]).astype(INT32)


def _both_ways(
    down: Callable[[Sequence[Value]], list[Value]],
    along: Callable[[Sequence[Value]], list[Value]],
    square: list[list[Value]],
) -> list[Value]:
    rows = [along(row) for row in square]
    columns = [down(column) for column in zip(*rows, strict=True)]
    return [value for row in zip(*columns, strict=True) for value in row]
