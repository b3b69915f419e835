"""Attention's two products for a few rows, which read keys and values where they lie.

Packing would cost more than these products do. Each takes a block of keys at a time, so that all
rows after the first find it in the nearest cache, and memory is read once.
"""

from __future__ import annotations

from dataflow.native.codegen.builder import Builder, Chunk
from dataflow.native.codegen.parameters import In, Int, Out
from dataflow.native.codegen.values import Value
from dataflow.native.codegen.vector_math import multiply_add
from dataflow.native.jit.kernel import kernel
from tensor_map.dtypes import DType

_MOST_SUMS = 8  # vectors in flight: enough to hide a multiply-add's latency
_TILE_BYTES = 256
_CACHE_LINE = 64
_VALUES_AT_ONCE = 16
_ROWS_AHEAD = 16  # how far before its use a key or a value is fetched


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
    with k.loop(0, count, block) as first:
        lines = [keys.apart((first + i).at_most(count - 1) * key_stride) for i in range(block)]
        with k.loop(rows) as row:
            sums = [k.variable(k.constant(0, dtype, lanes)) for _ in lines]
            ahead = k.variable((first + _ROWS_AHEAD) * key_stride)
            for chunk in k.chunks(depth, lanes):
                query = chunk.load(queries + row * depth)
                for total, line in zip(sums, lines, strict=True):
                    total.value = multiply_add(query, chunk.load(line), total.value)
                for offset in range(0, block * lanes, _CACHE_LINE // dtype.itemsize):
                    (keys + ahead.value + offset).prefetch()
                ahead.value += block * lanes
            (scores + (row * score_stride + first)).store(_totals([one.value for one in sums]))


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
    vectors = min(_TILE_BYTES // k.target.vector_bytes, _MOST_SUMS)
    tile = vectors * lanes
    with k.loop(0, rows * out_stride, lanes) as start:
        (out + start).store(k.constant(0, dtype, lanes))

    def add_block(row: Value, first: Value, chunks: list[Chunk]) -> None:
        places = [out + (row * out_stride + chunk.start) for chunk in chunks]
        sums = [k.variable(place.load(lanes)) for place in places]
        with k.loop(first, (first + _VALUES_AT_ONCE).at_most(count)) as index:
            weight, line = weights[row * weight_stride + index], values + index * value_stride
            for total, chunk in zip(sums, chunks, strict=True):
                total.value = multiply_add(weight, chunk.load(line), total.value)
            for chunk in chunks[:: _CACHE_LINE // k.target.vector_bytes]:
                (line + (_ROWS_AHEAD * value_stride + chunk.start)).prefetch()
        for total, place in zip(sums, places, strict=True):
            place.store(total.value)

    tiled = width & -tile
    with k.loop(0, count, _VALUES_AT_ONCE) as first, k.loop(rows) as row:
        with k.loop(0, tiled, tile) as start:
            add_block(row, first, [Chunk(start + i * lanes, lanes, None) for i in range(vectors)])
        for chunk in k.chunks(width, lanes, tiled):
            add_block(row, first, [chunk])
