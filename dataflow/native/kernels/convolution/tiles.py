"""The register tile of convolution: a few pixels by a few vectors of output channels.

A tile knows no geometry. One table says where each pixel's window starts and another where each
term lies inside a window, so strides, dilations, groups and layouts all run the same code.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.target import host
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.codegen.vector_math import multiply_add
from dataflow.native.jit.compiler import legacy_kernel
from tensor_map.dtypes import INT32, INT64, UINT8, Array, DType
from tensor_map.entries import Entry
from tensor_map.memory import aligned_zeros

_UNROLL = 4


class Tile(NamedTuple):
    pixels: int
    vectors: int


class Block(NamedTuple):
    """One call of a tile kernel: where its operands start. In a kernel, the fields are values."""

    kernel: Any
    x: Any
    weights: Any
    out: Any
    last: Any


@legacy_kernel
def tiles(k: Builder, dtype: DType, lanes: int, tile: Tile) -> None:
    """One block of channels, for `count` pixels. Its last vector starts at channel `last`."""
    (x, weights, bias, out), (starts, terms) = k.pointers(dtype, 4), k.pointers(INT32, 2)
    count, depth, channels, last = k.integers(4)
    columns: list[Value | int] = [*range(0, (tile.vectors - 1) * lanes, lanes), last]
    panels = [weights + depth * (j * lanes) for j in range(tile.vectors)]
    firsts = k.local(dtype, tile.vectors * lanes)
    for has_bias in k.either(bias.address != 0):
        for j, column in enumerate(columns):
            first = (bias + column).load(lanes) if has_bias else k.constant(0, dtype, lanes)
            (firsts + j * lanes).store(first)
    # While one block of weights is in use, its tiles each fetch a share of the next.
    ahead = k.variable((weights + depth * (tile.vectors * lanes)).address)
    step_bytes = _UNROLL * tile.vectors * lanes * dtype.itemsize
    share = step_bytes * tile.pixels // count.at_least(tile.pixels)

    with k.loop(0, count, tile.pixels) as top:
        pixels = [(top + i).at_most(count - 1) for i in range(tile.pixels)]  # the last may repeat
        windows = [x + starts[pixel] for pixel in pixels]
        sums = [
            [k.variable((firsts + j * lanes).load(lanes)) for j in range(tile.vectors)]
            for _ in pixels
        ]

        def accumulate(term: Value) -> None:
            offset, row_start = terms[term].astype(INT64), term * lanes
            factors = [(panel + row_start).load(lanes) for panel in panels]
            for window, row in zip(windows, sums, strict=True):
                value = window[offset].splat(lanes)
                for factor, total in zip(factors, row, strict=True):
                    total.value = multiply_add(value, factor, total.value)

        unrolled = depth & -_UNROLL
        with k.loop(0, unrolled, _UNROLL) as term:
            if tile.vectors > 1:
                Pointer.at(ahead.value, UINT8).prefetch(2)
                ahead.value += share
            for step in range(_UNROLL):
                accumulate(term + step)
        with k.loop(unrolled, depth) as term:
            accumulate(term)
        for pixel, row in zip(pixels, sums, strict=True):
            target = out + pixel * channels
            for column, total in zip(columns, row, strict=True):
                (target + column).store(total.value)


def emit_blocks(
    k: Builder, blocks: Pointer, count: Value, places: tuple[Pointer, ...], *rest: Value | Pointer
) -> None:
    """Run a table of blocks. `places` and `rest` are the arguments of `tiles` up to `last`."""
    x, weights, bias, out = places
    with k.loop(count) as number:
        words = blocks + number * len(Block._fields)
        block = Block(*(words[index] for index in range(len(Block._fields))))
        biases = (bias.address == 0).where(0, (bias + block.out).address)
        moved = (x + block.x, weights + block.weights, biases, out + block.out)
        k.legacy_call(block.kernel, *moved, *rest, block.last)


class Tiling:
    """How the filters of one group are covered by vectors, and those by tiles."""

    def __init__(self, filters: int, dtype: DType, pixels: float = math.inf) -> None:
        self.dtype = dtype
        self.lanes = lanes_for(filters, dtype)
        self.starts = _overlapping(filters, self.lanes)
        self.tiles = _cover(len(self.starts), pixels)

    @staticmethod
    def for_output(out: Entry, groups: int) -> Tiling:
        """Only signals and fixed sizes get the tiles for few pixels: each is one more kernel."""
        filters, varies = out.shape[-1] // groups, any(out.varies[1:-1])
        if varies and out.rank > 3:
            return Tiling(filters, out.dtype)
        for pixels in (2, 4, math.inf) if varies else ():
            Tiling(filters, out.dtype, pixels).kernels()
        return Tiling(filters, out.dtype, math.prod(out.shape[1:-1]))

    @property
    def pixels(self) -> int:
        return self.tiles[0][1].pixels

    def kernels(self) -> list[int]:
        return [tiles(self.dtype, self.lanes, tile).address for _, tile in self.tiles]

    def pack(self, filters: Array) -> Array:
        """From [groups, filters, depth] to [groups, vectors, depth, lanes]."""
        groups, _, depth = filters.shape
        packed = aligned_zeros((groups, len(self.starts), depth, self.lanes), self.dtype)
        packed[...] = filters[:, np.add.outer(self.starts, np.arange(self.lanes))].swapaxes(2, 3)
        return packed

    def blocks(self, groups: int, depth: int, x_step: int, out_step: int) -> Array:
        """The table for `emit_blocks`. The steps lead from one group to the next."""
        starts, panel = self.starts, depth * self.lanes
        first_group = [
            Block(address, 0, j * panel, starts[j], starts[j + tile.vectors - 1] - starts[j])
            for address, (j, tile) in zip(self.kernels(), self.tiles, strict=True)
        ]
        step = Block(0, x_step, len(starts) * panel, out_step, 0)
        table: Array = np.multiply.outer(np.arange(groups), [step]) + np.array(first_group, INT64)
        return table.reshape(-1, len(step))


def lanes_for(channels: int, dtype: DType) -> int:
    """The widest vector that the channels fill."""
    return min(host().lanes(dtype), 1 << channels.bit_length() - 1)


def _overlapping(count: int, width: int) -> list[int]:
    """Where runs of one width start. The last overlaps the one before, so none needs a mask."""
    return [min(start, count - width) for start in range(0, count, width)]


def _cover(vectors: int, pixels: float) -> list[tuple[int, Tile]]:
    """Each tile with the number of its first vector."""
    roomy = host().registers > 16
    two, three = Tile(8 if roomy else 6, 2), Tile(8 if roomy else 4, 3)
    if vectors == 1:
        return [(0, Tile(8, 1))]
    for flat, fewest in ((Tile(2, 4), 4), (Tile(4, 3), 6)):
        if pixels <= flat.pixels and vectors >= fewest:
            return [(first, flat) for first in _overlapping(vectors, flat.vectors)]
    pairs = vectors - 3 * (vectors % 2)
    return [(first, two) for first in range(0, pairs, 2)] + [(pairs, three)] * (vectors % 2)
