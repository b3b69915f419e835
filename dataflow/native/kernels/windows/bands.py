"""Walks images in bands of output rows: pads a band's input, runs its tiles, then its epilogue."""

from __future__ import annotations

from typing import Any, NamedTuple

from dataflow.native.builder import Builder
from dataflow.native.compiler import kernel
from dataflow.native.values import Pointer, Value
from tensor_map.dtypes import INT64, DType

MOST_OPERANDS = 8
#: Elements after a padded band that filling it may write over.
SLACK = 16


class Sweep(NamedTuple):
    """Integers in a plan, and values in the kernel. Sizes count elements."""

    images: Any
    rows: Any  # of the output, as are the next two
    columns: Any
    channels: Any
    band_rows: Any
    image_size: Any  # of the input
    row_step: Any  # input rows from one output row to the next
    line: Any  # an input row's length
    depth: Any  # terms in a window
    blocks: Any


class Padding(NamedTuple):
    """How the input is copied to a padded band. An image is `planes` of `height` lines."""

    size: Any = 0  # of one thread's band; zero where the input is read in place
    planes: Any = 0
    plane_size: Any = 0  # in the band
    height: Any = 0
    span: Any = 0  # lines under one window
    above: Any = 0
    left: Any = 0
    skipped: Any = 0
    copied: Any = 0
    right: Any = 0


class Block(NamedTuple):
    """One call of a tile kernel in each band: where its operands start."""

    kernel: Any
    x: Any
    weights: Any
    channel: Any
    last: Any


@kernel
def sweep_bands(k: Builder, dtype: DType) -> None:
    x, weights, bias, out, scratch, starts, terms = k.pointers(dtype, 7)
    blocks, fill = k.pointer(INT64), k.number(dtype)
    sweep = Sweep(*k.integers(len(Sweep._fields)))
    padding = Padding(*k.integers(len(Padding._fields)))
    first, stop = k.share(sweep.images * sweep.rows)
    position = k.variable(first)
    with k.while_(lambda: position.value < stop):
        image, row = position.value // sweep.rows, position.value % sweep.rows
        rows = (stop - position.value).at_most(sweep.rows - row).at_most(sweep.band_rows)
        source, band = x + image * sweep.image_size, scratch + k.part * padding.size
        with k.when(padding.size != 0):
            lines = (rows - 1) * sweep.row_step + padding.span
            top = row * sweep.row_step - padding.above
            _pad(k, padding, source, sweep.line, top, lines, band, fill)
        in_place = source + row * sweep.row_step * sweep.line
        windows = Pointer.at((padding.size != 0).where(band.address, in_place.address), dtype)
        target = out + position.value * sweep.columns * sweep.channels
        pixels = rows * sweep.columns
        with k.loop(sweep.blocks) as number:
            words = blocks + number * len(Block._fields)
            block = Block(*(words[index] for index in range(len(Block._fields))))
            biases = (bias.address == 0).where(0, (bias + block.channel).address)
            places = (windows + block.x, weights + block.weights, biases, target + block.channel)
            sizes = (pixels, sweep.depth, sweep.channels, block.last)
            k.call(block.kernel, *places, starts, terms, *sizes)
        _finish(k, target, image, row * sweep.columns, pixels, sweep.channels)
        position.value += rows


def _pad(
    k: Builder,
    padding: Padding,
    image: Pointer,
    line: Value,
    top: Value,
    lines: Value,
    band: Pointer,
    fill: Value,
) -> None:
    lanes = k.target.lanes(fill.dtype)
    above = (-top).at_least(0).at_most(lines)
    inside = (padding.height - top).at_least(above).at_most(lines) - above
    width = padding.left + padding.copied + padding.right
    is_one_run = (width == line) & (padding.copied == line)
    runs, run = is_one_run.where(1, inside), is_one_run.where(inside * line, padding.copied)
    cursor = k.variable(0)

    def put_fill(count: Value) -> None:
        with k.loop(0, count, lanes) as start:  # what it writes too much is written over next
            (band + cursor.value + start).store(fill.splat(lanes))
        cursor.value += count

    with k.loop(padding.planes) as plane:
        cursor.value = plane * padding.plane_size
        put_fill(above * width)
        with k.loop(runs) as index:
            put_fill(padding.left)
            read = image + ((plane * padding.height + top + above + index) * line + padding.skipped)
            _copy(k, read, band + cursor.value, run)
            cursor.value += run
            put_fill(padding.right)
        put_fill((lines - above - inside) * width)


def _copy(k: Builder, source: Pointer, target: Pointer, count: Value) -> None:
    lanes = 2 * k.target.lanes(source.dtype)
    for is_long in k.either(count >= lanes):
        with k.loop(0, count - lanes if is_long else count, lanes if is_long else 1) as start:
            (target + start).store((source + start).load(lanes if is_long else 1))
        if is_long:
            (target + (count - lanes)).store((source + (count - lanes)).load(lanes))


def _finish(
    k: Builder, out: Pointer, image: Value, pixel: Value, pixels: Value, channels: Value
) -> None:
    """Calls an `elementwise` kernel on the band. Each operand has four words: its address, its
    bytes from image to image and from pixel to pixel, and the latter in elements."""
    epilogue, is_flat, count = k.integers(3)
    operands, words = k.rest(), k.local(INT64, 2 * MOST_OPERANDS + 6)
    with k.when(epilogue != 0):
        words[0] = words[1] = out.address
        sizes = words + (2 + count)
        sizes[0] = (is_flat != 0).where(1, pixels)
        sizes[1] = (is_flat != 0).where(pixels * channels, channels)
        sizes[2] = sizes[3] = channels
        with k.loop(count) as index:
            operand = operands + index * 4
            words[index + 2] = operand[0] + image * operand[1] + pixel * operand[2]
            sizes[index + 4] = operand[3]
        k.call_address(epilogue, words, 0, 1)
