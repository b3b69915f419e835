"""Attention's two products for a few rows, which read keys and values where they lie.

Packing would cost more than these products do. Each takes a block of keys at a time, so that all
rows after the first find it in the nearest cache. Memory is read once, and in order: reading
several keys side by side halves the speed of the processor's own prefetching.
"""

from __future__ import annotations

from collections.abc import Iterator

from dataflow.native.codegen.builder import Builder, Chunk
from dataflow.native.codegen.parameters import In, Int, Out
from dataflow.native.codegen.values import Value
from dataflow.native.codegen.vector_math import multiply_add
from dataflow.native.jit.kernel import kernel
from tensor_map.dtypes import DType

_MOST_SUMS = 8  # vectors in flight: enough to hide a multiply-add's latency
_TILE_BYTES = 256
_VALUES_AT_ONCE = 16


@kernel
def score_rows(
    k: Builder,
    queries: In,
    keys: In,
    scores: Out,
    rows: Int,
    count: Int,
    depth: Int,
    key_stride: Int,
    score_stride: Int,
    *,
    dtype: DType,
) -> None:
    """scores[row, key] = queries[row] . keys[key], for `count` keys and contiguous queries.

    It may write up to a vector past the end of a row of scores.
    """
    lanes = k.target.lanes(dtype)
    block = min(lanes, _MOST_SUMS)
    sums = k.local(dtype, block * lanes)  # for each key of a block, a vector still to be summed
    places = [sums + index * lanes for index in range(block)]
    with k.loop(0, count, block) as first, k.loop(rows) as row:
        for place in places:
            place.store(k.constant(0, dtype, lanes))
        for chunks in _tiles(k, depth, dtype):
            query = [chunk.load(queries + row * depth) for chunk in chunks]
            with k.loop((count - first).at_most(block)) as key:
                line, place = keys + (first + key) * key_stride, sums + key * lanes
                total = place.load(lanes)
                for part, chunk in zip(query, chunks, strict=True):
                    total = multiply_add(part, chunk.load(line), total)
                place.store(total)
        totals = _totals([place.load(lanes) for place in places])
        (scores + (row * score_stride + first)).store(totals)


def _tiles(k: Builder, features: Value, dtype: DType) -> Iterator[list[Chunk]]:
    """Covers a row: with several vectors at a time, and then with single ones."""
    lanes = k.target.lanes(dtype)
    vectors = min(_TILE_BYTES // k.target.vector_bytes, _MOST_SUMS)
    tiled = features & -(vectors * lanes)
    with k.loop(0, tiled, vectors * lanes) as start:
        yield [Chunk(start + i * lanes, lanes, None) for i in range(vectors)]
    for chunk in k.chunks(features, lanes, tiled):
        yield [chunk]


def _totals(vectors: list[Value]) -> Value:
    """A vector whose lanes are the sums across each of `vectors`, which are a power of two."""

    def add_neighbours(first: Value, second: Value | None = None) -> Value:
        picks = range(first.lanes * (1 if second is None else 2))
        return first.shuffle([*picks[::2]], second) + first.shuffle([*picks[1::2]], second)

    count = len(vectors)
    while len(vectors) > 1:
        vectors = list(map(add_neighbours, vectors[::2], vectors[1::2]))
    total = vectors[0]
    while total.lanes > count:
        total = add_neighbours(total)
    return total


@kernel
def mix_rows(
    k: Builder,
    weights: In,
    values: In,
    out: Out,
    rows: Int,
    count: Int,
    width: Int,
    weight_stride: Int,
    value_stride: Int,
    out_stride: Int,
    *,
    dtype: DType,
) -> None:
    """out[row] = weights[row] @ values, for `count` values. Rows of `out` are whole vectors."""
    lanes = k.target.lanes(dtype)
    with k.loop(0, rows * out_stride, lanes) as start:
        (out + start).store(k.constant(0, dtype, lanes))
    with k.loop(0, count, _VALUES_AT_ONCE) as first, k.loop(rows) as row:
        for chunks in _tiles(k, width, dtype):
            places = [out + (row * out_stride + chunk.start) for chunk in chunks]
            sums = [k.variable(place.load(lanes)) for place in places]
            with k.loop(first, (first + _VALUES_AT_ONCE).at_most(count)) as index:
                weight, line = weights[row * weight_stride + index], values + index * value_stride
                for total, chunk in zip(sums, chunks, strict=True):
                    total.value = multiply_add(weight, chunk.load(line), total.value)
            for total, place in zip(sums, places, strict=True):
                place.store(total.value)
