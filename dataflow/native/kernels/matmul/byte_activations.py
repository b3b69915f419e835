"""The product of weights in blocks with activations that are rounded to 8 bits.

A row of activations is cut into groups, each inside one block of the weights. A group is stored as
its codes, then its scale, then its correction: minus the sum of its codes, already multiplied by
the weights' zero point where that is always the same.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated

from dataflow.native.codegen import byte_products
from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.parameters import In, Int, Out
from dataflow.native.codegen.target import Target
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.codegen.vector_math import ROUNDER, across, multiply_add
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.matmul.blocks import Blocks, QuantizedBlock
from dataflow.native.kernels.matmul.panels import panel_width
from dataflow.native.kernels.matmul.tiling import ProductResult, TilePlace, emit_tiles
from dataflow.native.kernels.tiling.tile import RegisterTile
from tensor_map.dtypes import FLOAT32, INT8, INT16, INT32, DType
from tensor_map.sizes.dimensions import round_up

_LARGEST_GROUP = 32  # whose products with 4-bit codes can still be summed in int16
_LARGEST_CODE = 127
_LEAST_PEAK = 2.0**-100  # keeps the reciprocal of a group's scale finite
_EACH_BYTE = 0x01010101


def suits_bytes(target: Target, blocks: Blocks) -> bool:
    """Whether the target multiplies such codes by bytes exactly, and sooner than by floats."""
    has_dot = byte_products.has_byte_dot(target) or byte_products.has_signed_byte_dot(target)
    return has_dot or (byte_products.has_byte_pairs(target) and blocks.bits < 8)


def rounded_words(depth: int, blocks: Blocks) -> int:
    """The words that `round_rows` writes for one row."""
    return round_up(depth, blocks.size) // _group_size(blocks) * _group_words(blocks)


def _group_size(blocks: Blocks) -> int:
    return min(blocks.size, _LARGEST_GROUP)


def _group_words(blocks: Blocks) -> int:
    return _group_size(blocks) // INT32.itemsize + 2


def _code_offset(target: Target, blocks: Blocks) -> int:
    """What is taken from the weights' codes, where the target's instruction needs them signed."""
    return 128 if blocks.bits == 8 and byte_products.has_signed_byte_dot(target) else 0


@kernel
def round_rows(
    k: Builder,
    x: In,
    out: Out,
    rows: Int,
    depth: Int,
    out_stride: Int,
    *,
    dtype: DType,
    blocks: Blocks,
) -> None:
    """Each row of `x` as groups of codes, padded with zeros. NaN and infinity spoil the scale."""
    size, words, fields = _group_size(blocks), _group_words(blocks), 8 // blocks.bits
    zero_point = 1 if blocks.has_zeros else blocks.middle - _code_offset(k.target, blocks)
    # One mask takes a field from each of a word's four bytes. The codes follow that order.
    order = [
        word + byte * fields + field
        for word in range(0, size, blocks.codes_per_word)
        for field in range(fields)
        for byte in range(4)
    ]
    with k.loop(*k.share(rows)) as row, k.loop(round_up(depth, blocks.size) // size) as group:
        source, count = x + (row * depth + group * size), depth - group * size
        loaded = k.variable(k.constant(0, dtype, size))
        for is_whole in k.either(count >= size):
            loaded.value = source.load(size, None if is_whole else k.first_lanes(count, size))
        # As integers, magnitudes keep their order, and NaN is the greatest.
        peak = across(abs(loaded.value).view(INT32), Value.at_least).view(dtype)
        peak = peak.at_least(_LEAST_PEAK)
        rounded = multiply_add(loaded.value, _LARGEST_CODE / peak, ROUNDER)
        target = out + (row * out_stride + group * words)
        target.view(INT8).store(rounded.view(INT32).astype(INT8).shuffle(order))
        target[words - 2] = peak * (1 / _LARGEST_CODE)
        target[words - 1] = across(ROUNDER - rounded) * zero_point


@kernel
def multiply_bytes(
    k: Builder,
    left: In,
    left_stride: Int,
    depth: Int,
    panels: Annotated[In, INT32],
    result: ProductResult,
    *,
    dtype: DType,
    blocks: Blocks,
) -> None:
    """The `result` of `left @ panels`, on one thread. `left` comes from `round_rows`."""
    width = panel_width(dtype, k.target)
    size, words = _group_size(blocks), _group_words(blocks)
    groups_per_block, code_rows = blocks.size // size, size // blocks.codes_per_word
    groups = round_up(depth, blocks.size) // size

    def sum_tile(place: TilePlace) -> RegisterTile:
        first_word = panels + place.panel * blocks.words_for(depth, width)
        lines = place.row_starts(left, left_stride)
        tile = RegisterTile.of_zeros(k, len(lines), 2, dtype)
        with k.loop(groups) as group:
            block = QuantizedBlock(
                k, first_word + group // groups_per_block * blocks.words(width), blocks
            )
            first_row = group % groups_per_block * code_rows
            starts = [line + group * words for line in lines]
            sums = _integer_sums(k, blocks, block, first_row, starts)
            scales, offset = block.scales(), _code_offset(k.target, blocks)
            zeros = [zero - offset for zero in block.zeros()]
            for start, pair, row_totals in zip(starts, sums, tile.rows, strict=True):
                scale, correction = start[words - 2], start[words - 1]
                for half, total in enumerate(row_totals):
                    exact = pair[half].astype(dtype)
                    if blocks.has_zeros:
                        centred = multiply_add(zeros[half], correction, exact)
                    else:
                        centred = exact + correction
                    total.value = multiply_add(centred, scales[half] * scale, total.value)
        return tile

    # A row holds four vectors of sums: two of integers and two of floats.
    heights = (1, 4, 6) if k.target.has_many_registers else (1, 3)
    emit_tiles(k, result, heights, sum_tile, depth, longest_sum=depth)  # groups bound the drift


def _integer_sums(
    k: Builder, blocks: Blocks, block: QuantizedBlock, first_row: Value, groups: list[Pointer]
) -> list[list[Value]]:
    """For each group of activations, its products with the panel's codes from `first_row` on."""
    target, lanes, fields = k.target, k.target.lanes(FLOAT32), 8 // blocks.bits
    is_signed = byte_products.has_signed_byte_dot(target)
    in_halves = byte_products.has_byte_pairs(target) and not byte_products.has_byte_dot(target)

    def add(activations: Value, codes: Value, total: Value) -> Value:
        if in_halves:
            pairs = byte_products.dot_byte_pairs(target, codes, activations)
            return (total.view(INT16) + pairs).view(INT32)
        if is_signed:
            return byte_products.add_signed_byte_dot(total, codes, activations)
        return byte_products.add_byte_dot(target, total, codes, activations)

    def code_rows() -> Iterator[Value | int]:
        count = _group_size(blocks) // blocks.codes_per_word
        if in_halves and len(groups) > 1:  # unrolled, LLVM reorders the additions and spills them
            with k.loop(count) as row:
                yield row
        else:
            yield from range(count)

    tile = RegisterTile.of_zeros(k, len(groups), 2, INT32, add)
    for row in code_rows():
        words = block.words(first_row + row)
        for field in range(fields):
            mask, flip = (
                (2**blocks.bits - 1) * _EACH_BYTE,
                _code_offset(target, blocks) * _EACH_BYTE,
            )
            codes = [(word >> field * blocks.bits & mask) ^ flip for word in words]
            tile.add((group.view(INT32)[row * fields + field] for group in groups), codes)
    results = [[total.value for total in pair] for pair in tile.rows]
    if not in_halves:
        return results
    ones = k.constant(1, INT16, 2 * lanes)
    return [
        [byte_products.dot_halves(target, one.view(INT16), ones) for one in pair]
        for pair in results
    ]
