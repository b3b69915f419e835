"""The register tile of convolution and pooling: a few pixels by a few vectors of channels.

A tile knows no geometry. One table says where each pixel's window starts and another where each
term lies inside a window, so strides, dilations, groups and layouts all run the same code.
"""

from __future__ import annotations

import math
from enum import Enum
from typing import NamedTuple

import numpy as np

from dataflow.native.builder import Builder
from dataflow.native.compiler import kernel
from dataflow.native.target import host
from dataflow.native.values import Value
from dataflow.native.vector_math import maximum, multiply_add
from tensor_map.dtypes import INT32, Array, DType
from tensor_map.memory import aligned_zeros

_UNROLL = 4


class Mode(Enum):
    """In all but `DENSE`, an output channel reads only the input channel of its own number."""

    DENSE = "dense"
    DEPTHWISE = "depthwise"
    MAXIMUM = "maximum"
    SUM = "sum"

    @property
    def neutral(self) -> float:
        return -math.inf if self is Mode.MAXIMUM else 0.0


class Tile(NamedTuple):
    pixels: int
    vectors: int


@kernel
def tiles(k: Builder, mode: Mode, dtype: DType, lanes: int, tile: Tile) -> None:
    """One block of channels, for `count` pixels. Its last vector starts at channel `last`."""
    (x, weights, bias, out), (starts, terms) = k.pointers(dtype, 4), k.pointers(INT32, 2)
    count, depth, channels, last = k.integers(4)
    columns: list[Value | int] = [*range(0, (tile.vectors - 1) * lanes, lanes), last]
    panels = [weights + depth * (j * lanes) for j in range(tile.vectors)]
    firsts = [k.variable(k.constant(mode.neutral, dtype, lanes)) for _ in columns]
    with k.when(bias.address != 0):
        for first, column in zip(firsts, columns, strict=True):
            first.value = (bias + column).load(lanes)

    with k.loop(0, count, tile.pixels) as top:
        pixels = [(top + i).at_most(count - 1) for i in range(tile.pixels)]  # the last may repeat
        windows = [x + starts[pixel] for pixel in pixels]
        totals = [[k.variable(first.value) for first in firsts] for _ in pixels]

        def accumulate(term: Value) -> None:
            offset = terms[term]
            if mode in (Mode.DENSE, Mode.DEPTHWISE):
                factors = [(panel + term * lanes).load(lanes) for panel in panels]
            for window, row in zip(windows, totals, strict=True):
                shared = window[offset].splat(lanes) if mode is Mode.DENSE else None
                for j, total in enumerate(row):
                    value = (window + offset + columns[j]).load(lanes) if shared is None else shared
                    if mode is Mode.MAXIMUM:
                        total.value = maximum(value, total.value)
                    elif mode is Mode.SUM:
                        total.value += value
                    else:
                        total.value = multiply_add(value, factors[j], total.value)

        unrolled = depth & -_UNROLL if mode is Mode.DENSE else 0
        if mode is Mode.DENSE:
            with k.loop(0, unrolled, _UNROLL) as term:
                for step in range(_UNROLL):
                    accumulate(term + step)
        with k.loop(unrolled, depth) as term:
            accumulate(term)
        for pixel, row in zip(pixels, totals, strict=True):
            for column, total in zip(columns, row, strict=True):
                (out + pixel * channels + column).store(total.value)


def lanes_for(channels: int, dtype: DType) -> int:
    """The widest vector that the channels fill."""
    return min(host().lanes(dtype), 1 << channels.bit_length() - 1)


def vector_starts(channels: int, lanes: int) -> list[int]:
    """The last vector overlaps the one before it, so none has lanes to mask."""
    return [min(start, channels - lanes) for start in range(0, channels, lanes)]


def cover(vectors: int, pixels: float) -> list[tuple[int, Tile]]:
    """The tiles that cover so many vectors of channels, each with the number of its first."""
    roomy = host().registers > 16
    two, three = Tile(8 if roomy else 6, 2), Tile(8 if roomy else 4, 3)
    if vectors == 1:
        return [(0, Tile(8, 1))]
    if pixels <= 2 and vectors >= 4:
        return _repeating(Tile(2, 4), vectors)
    if pixels <= 4 and vectors >= 6:
        return _repeating(Tile(4, 3), vectors)
    pairs = vectors - 3 * (vectors % 2)
    return [(first, two) for first in range(0, pairs, 2)] + [(pairs, three)] * (vectors % 2)


def pack(filters: Array, lanes: int) -> Array:
    """From [groups, channels, depth] to [groups, vectors, depth, lanes]."""
    groups, channels, depth = filters.shape
    picks = np.add.outer(vector_starts(channels, lanes), np.arange(lanes))
    packed = aligned_zeros((groups, len(picks), depth, lanes), filters.dtype)
    packed[...] = filters[:, picks].swapaxes(2, 3)
    return packed


def _repeating(tile: Tile, vectors: int) -> list[tuple[int, Tile]]:
    return [(first, tile) for first in vector_starts(vectors, tile.vectors)]
