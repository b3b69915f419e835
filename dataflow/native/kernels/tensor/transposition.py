"""Transposes matrices a square of vectors at a time."""

from __future__ import annotations

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.parameters import In, Int, Out
from dataflow.native.codegen.values import Value
from dataflow.native.jit.calls import Call, CompiledKernel
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.tensor.bits import Elements, as_bits, seen_as
from tensor_map.dtypes import DType

_LARGEST_SIDE = 8
_WORK_PER_ELEMENT = 4


def transposition_call(x: Elements, out: Elements, count: int, rows: int, columns: int) -> Call:
    """From [count, rows, columns] to [count, columns, rows], for elements of up to 8 bytes."""
    bits = as_bits(x.dtype)
    assert bits is not None
    return transpose(
        x=seen_as(x, bits),
        out=seen_as(out, bits),
        count=count,
        rows=rows,
        columns=columns,
        dtype=bits,
        work=count * rows * columns * _WORK_PER_ELEMENT,
    )


def transpose_matrices(dtype: DType) -> CompiledKernel:
    return transpose.compiled(dtype=as_bits(dtype))


@kernel
def transpose(
    k: Builder, x: In, out: Out, count: Int, rows: Int, columns: Int, *, dtype: DType
) -> None:
    """out[matrix, column, row] = x[matrix, row, column], for `count` matrices."""
    side = min(k.target.lanes(dtype), _LARGEST_SIDE)
    by_rows = rows > columns  # the longer axis is the outer loop, and is what threads share
    long, short = by_rows.where(rows, columns), by_rows.where(columns, rows)
    strips = (long // side).at_least(1)  # the last is up to twice as wide
    with k.loop(*k.share(count * strips)) as index:
        matrix, strip = index // strips * rows * columns, index % strips
        source, target = x + matrix, out + matrix
        stop = (strip == strips - 1).where(long, (strip + 1) * side)
        for has_squares in k.either(short >= side):
            step = side if has_squares else 1
            with k.loop(strip * side, stop, step) as outer, k.loop(0, short, step) as inner:
                outer, inner = outer.at_most(stop - step), inner.at_most(short - step)
                row, column = by_rows.where(outer, inner), by_rows.where(inner, outer)
                read, written = source + (row * columns + column), target + (column * rows + row)
                lines = [(read + columns * i).load(step) for i in range(step)]
                for i, line in enumerate(_transposed(lines)):
                    (written + rows * i).store(line)


def _transposed(lines: list[Value]) -> list[Value]:
    """Swaps the off-diagonal halves, then quarters, and so on."""
    side, bit = len(lines), len(lines) // 2
    while bit:
        low = [side + lane - bit if lane & bit else lane for lane in range(side)]
        high = [side + lane if lane & bit else lane + bit for lane in range(side)]
        lines = [
            lines[i - bit].shuffle(high, line) if i & bit else line.shuffle(low, lines[i + bit])
            for i, line in enumerate(lines)
        ]
        bit //= 2
    return lines
