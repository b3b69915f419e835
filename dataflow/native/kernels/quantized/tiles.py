"""The exact, register-tiled product of two matrices of bytes, and the layouts that it reads.

Both layouts are of int32 words, each holding a group of four bytes along the depth. The left
bytes are made unsigned and the right ones signed, and their zero points move to match.

Where the processor cannot multiply such bytes without saturating, they are widened, and the
product is `paired`. Winograd's identity then wins back the multiplications that widening costs:

    a0*b0 + a1*b1 = (a0 + b1) * (a1 + b0) - a0*a1 - b0*b1

The last two terms belong to one row and to one column, so each is summed once, when packing.
"""

from __future__ import annotations

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.byte_products import add_byte_dot, dot_halves, split_bytes
from dataflow.native.codegen.target import Target
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.codegen.vector_math import across
from dataflow.native.jit.compiler import legacy_kernel
from tensor_map.dtypes import INT8, INT16, INT32, UINT8, DType

#: A packed row or column starts with these words. A column's sum is of its centred bytes.
SUM, ZERO_POINT, EXCESS, HEADER = 0, 1, 2, 4
_UNROLL = 2


def panel_width(target: Target) -> int:
    return 2 * target.lanes(INT32)


def tile_rows(target: Target) -> int:
    return target.registers // 4


def row_words(depth: int, paired: bool, target: Target) -> int:
    return HEADER + -(-depth // target.vector_bytes) * target.lanes(INT32) * (1 + paired)


def column_words(depth: int) -> int:
    return HEADER + -(-depth // 4)


@legacy_kernel
def pack_rows(k: Builder, dtype: DType, paired: bool) -> None:
    """When `paired`, each group takes two words: its even bytes, then its odd ones."""
    a, zero_points, packed = k.pointer(UINT8), k.pointer(dtype), k.pointer(INT32)
    rows, depth, zero_stride, stride = k.integers(4)
    nbytes, lanes, flip = k.target.vector_bytes, k.target.lanes(INT32), 128 * (dtype == INT8)
    ones = k.constant(1, INT16, 2 * lanes)
    with k.loop(*k.share(rows)) as row:
        line = packed + row * stride
        total, excess = (k.variable(k.constant(0, INT32, lanes)) for _ in range(2))
        with k.loop(0, depth, nbytes) as first:
            words = _load_bytes(k, a + (row * depth + first), depth - first, nbytes, flip)
            even, odd = split_bytes(words, signed=False)
            total.value += dot_halves(k.target, even + odd, ones)
            if paired:
                excess.value += dot_halves(k.target, even, odd)
                in_turn = [lane // 2 + lane % 2 * lanes for lane in range(2 * lanes)]
                both = even.view(INT32).shuffle(in_turn, odd.view(INT32))
                (line + (HEADER + (first >> 1))).store(both)
            else:
                (line + (HEADER + (first >> 2))).store(words.view(INT32))
        line[SUM], line[EXCESS] = across(total.value), across(excess.value)
        line[ZERO_POINT] = zero_points[row * zero_stride].astype(INT32) + flip


@legacy_kernel
def pack_columns(k: Builder, dtype: DType, paired: bool) -> None:
    """Into panels of [column_words, panel_width]. Columns past the last hold anything."""
    b, packed, zero_points = k.pointer(UINT8), k.pointer(INT32), k.pointer(dtype)
    depth, columns, zero_stride = k.integers(3)
    lanes, width, flip = k.target.lanes(INT32), panel_width(k.target), 128 * (dtype == UINT8)
    groups, ones = (depth + 3) >> 2, k.constant(1, INT16, 2 * lanes)
    with k.loop(*k.share(columns, width), lanes) as column:
        top = packed + (column // width * width * (HEADER + groups) + column % width)
        total, excess = (k.variable(k.constant(0, INT32, lanes)) for _ in range(2))
        with k.loop(groups) as group:
            words = k.variable(k.constant(0, INT32, lanes))
            with k.loop((depth - 4 * group).at_most(4)) as place:
                source = b + ((4 * group + place) * columns + column)
                run = _load_bytes(k, source, columns - column, lanes, flip).astype(INT32)
                words.value |= run << 8 * place.astype(INT32)
            (top + (HEADER + group) * width).store(words.value)
            even, odd = split_bytes(words.value, signed=True)
            total.value += dot_halves(k.target, even + odd, ones)
            if paired:
                excess.value += dot_halves(k.target, even, odd)
        zero = top + ZERO_POINT * width
        with k.loop((columns - column).at_most(lanes)) as lane:
            zero[lane] = zero_points[(column + lane) * zero_stride].astype(INT32) - flip
        (top + SUM * width).store(total.value - zero.load(lanes) * depth.astype(INT32))
        (top + EXCESS * width).store(excess.value)


@legacy_kernel
def integer_multiply(k: Builder, paired: bool) -> None:
    """out = (a - its zero points) @ (b - its zero points), wrapping at 32 bits."""
    a, b, out = k.pointers(INT32, 3)
    rows, groups, columns, a_row, out_row = k.integers(5)
    target, most_rows = k.target, tile_rows(k.target)
    lanes, width = target.lanes(INT32), panel_width(target)
    spill, ahead = k.local(INT32, most_rows * width), k.variable(0)
    # While one panel is in use, its tiles each fetch a share of the next.
    share = (4 * width * _UNROLL) // ((rows + most_rows - 1) // most_rows)

    def tile(left: Pointer, panel: Pointer, height: int, to: Pointer, to_row: Value) -> None:
        lefts = [left + i * a_row for i in range(height)]
        sums = [[k.variable(k.constant(0, INT32, lanes)) for _ in range(2)] for _ in lefts]

        def accumulate(group: Value) -> None:
            at = panel + (HEADER + group) * width
            rights = [(at + j * lanes).load(lanes) for j in range(2)]
            halves = [split_bytes(right, signed=True) for right in rights] if paired else []
            for row, totals in zip(lefts, sums, strict=True):
                if paired:
                    words = (row[HEADER + 2 * group + parity] for parity in range(2))
                    even, odd = (word.splat(lanes).view(INT16) for word in words)
                    for total, (b_even, b_odd) in zip(totals, halves, strict=True):
                        total.value += dot_halves(target, even + b_odd, odd + b_even)
                else:
                    word = row[HEADER + group].splat(lanes)
                    for total, right in zip(totals, rights, strict=True):
                        total.value = add_byte_dot(target, total.value, word, right)

        unrolled = groups & -_UNROLL
        with k.loop(0, unrolled, _UNROLL) as group:
            for step in range(_UNROLL):
                Pointer.at(ahead.value, UINT8).prefetch(2)
                ahead.value += share >> 1
                accumulate(group + step)
        with k.loop(unrolled, groups) as group:
            accumulate(group)
        for j in range(2):
            total, zero, excess = (
                (panel + (word * width + j * lanes)).load(lanes)
                for word in (SUM, ZERO_POINT, EXCESS)
            )
            for i, row in enumerate(lefts):
                result = sums[i][j].value - total * row[ZERO_POINT] - zero * row[SUM]
                result = result - excess - row[EXCESS] if paired else result
                (to + (i * to_row + j * lanes)).store(result)

    with k.loop(0, columns, width) as column:
        count, panel = columns - column, b + column * (HEADER + groups)
        ahead.value = (panel + width * (HEADER + groups)).address
        first = k.constant(0)
        for height in (one for one in (8, 4, 2, 1) if one <= most_rows):
            with k.loop(first, rows & -height, height) as row:
                corner = out + (row * out_row + column)
                to = Pointer.at((count < width).where(spill.address, corner.address), INT32)
                tile(a + row * a_row, panel, height, to, (count < width).where(width, out_row))
                with k.when(count < width), k.loop(height) as i:
                    k.copy(corner + i * out_row, spill + i * width, count)
            first = rows & -height


def _load_bytes(k: Builder, source: Pointer, count: Value, lanes: int, flip: int) -> Value:
    """Up to `count` bytes with the bits of `flip` inverted, and zeros after them."""
    tail, address = k.local(UINT8, lanes), k.variable(source.address)
    with k.when(count < lanes):
        tail.store(k.constant(flip, UINT8, lanes))
        k.copy(tail, source, count)
        address.value = tail.address
    return Pointer.at(address.value, UINT8).load(lanes) ^ flip
