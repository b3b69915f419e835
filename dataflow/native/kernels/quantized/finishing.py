"""From a block of 32-bit sums, while it is in cache, to the output: corrections, then a formula.

The kernels that make sums take this one as `Code`, so that a new formula compiles only this.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Annotated, NamedTuple

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.formulas import Formula, emit_formula, work_of
from dataflow.native.codegen.parameters import In, Int, MaybeIn, Record
from dataflow.native.codegen.quantization import encode_vectors
from dataflow.native.codegen.target import CACHE_LINE, host
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.context import Epilogue, LoweringContext
from dataflow.native.jit.calls import Argument, Call, CompiledKernel
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.elementwise.loops import elementwise_call
from dataflow.native.kernels.quantized.panels import TOTAL, ZERO_POINT
from tensor_map.dtypes import INT32, INT64, DType
from tensor_map.entries import Entry

#: The most rows in a block, and so the length of each line of its `row_terms`.
MOST_ROWS = 60  # their sums take at most half of the nearest cache
ROW_SUM, ROW_EXCESS, ROW_ZERO_POINT, ROW_TERMS = 0, 1, 2, 3


class Corrections(NamedTuple):
    """What the sums still lack. The tiles have applied all that depends on the column alone."""

    right_zero_points: bool = False
    excess: bool = False
    zero_point_by_row: bool = False


class Operand(NamedTuple):
    dtype: DType
    by_row: bool
    by_column: bool


class Block(Record):
    """`rows` by `columns` sums, `width` apart, and where they belong in the output.

    Only `Corrections` read the `header` of the sums' panel and the `row_terms`.
    """

    sums: Annotated[In, INT32]
    width: Int
    first_row: Int
    rows: Int
    first_column: Int
    columns: Int
    header: Annotated[MaybeIn, INT32]
    row_terms: Annotated[MaybeIn, INT32]


class Finish(NamedTuple):
    """A variant of `finish_block`, its `places`, and the calls that must follow the last block."""

    code: CompiledKernel
    places: Sequence[Argument]
    work: int  # for each element
    calls: list[Call]


def plan_finish(
    context: LoweringContext,
    out: Entry,
    epilogue: Epilogue,
    corrections: Corrections,
    columns_unit: int,
) -> Finish:
    """Columns lie along the last axis of `out`. Each block has a multiple of `columns_unit`."""
    formula, inputs = epilogue
    operands, after = [_operand(entry, out) for entry in inputs], []
    if None in operands:
        sums = context.scratch(out.shape, INT32)
        sums.symbolic_spec = out.symbolic_spec
        after.append(elementwise_call(formula, [sums, *inputs], out))
        out, formula, inputs, operands = sums, (), (), []
    places: list[Argument] = [out, out.shape[-1]]
    for entry in inputs:
        is_one_row = math.prod(entry.shape[:-1]) == 1
        places += [entry, 0 if is_one_row else entry.shape[-1]]
    lanes = host().lanes(INT32)
    vectors = math.gcd(columns_unit // lanes, 4) if columns_unit % lanes == 0 else 1
    code = finish_block.compiled(
        formula=formula,
        operands=tuple(operands),
        dtype=out.dtype,
        corrections=corrections,
        vectors=min(vectors, host().registers // 8),
        is_ragged=columns_unit % lanes != 0,
    )
    return Finish(code, places, 4 * work_of(formula), after)


def _operand(entry: Entry, out: Entry) -> Operand | None:
    """None if no one stride leads from row to row. A size that happens to be 1 changes nothing."""
    leading = entry.shape[:-1]
    is_one_row = math.prod(leading) == 1
    if not is_one_row and math.prod(leading) != math.prod(out.shape[:-1]):
        return None
    by_column = entry.rank > 0 and entry.shape[-1] == out.shape[-1]
    return Operand(entry.dtype, not is_one_row or any(entry.varies[:-1]), by_column)


def _emit(k: Builder, formula: Formula, operands: list[Value]) -> Value:
    if formula and formula[-1].op_type == "Encode":
        steps, zero_point = formula[-1].sources
        follows = steps == len(operands) + len(formula) - 2
        if follows and zero_point is not None and zero_point < len(operands):
            last_steps = emit_formula(formula[:-1], operands)
            return encode_vectors(k.target, last_steps, operands[zero_point])
    return emit_formula(formula, operands)


def emit_finish(k: Builder, code: Value, block: Block, places: Pointer) -> None:
    """Calls a `Finish`'s code."""
    words = [getattr(block, name) for name in Block.__annotations__]
    k.call_address(code, k.as_words([*words, places]), 0, 1)


@kernel
def finish_block(
    k: Builder,
    block: Block,
    places: Annotated[In, INT64],
    *,
    formula: Formula,
    operands: tuple[Operand, ...],
    dtype: DType,
    corrections: Corrections,
    vectors: int,
    is_ragged: bool,
) -> None:
    """Writes the formula of the corrected sums and the operands.

    `places` has the address and the row stride of the output, and then of each operand. Unless it
    `is_ragged`, a block's columns are a multiple of `vectors` vectors.
    """
    lanes = vectors * k.target.lanes(INT32)

    def row_finder(position: int, operand: Operand) -> Callable[[Value], Pointer]:
        start, stride = Pointer.at(places[2 * position], operand.dtype), places[2 * position + 1]
        start += block.first_column if operand.by_column else 0
        return lambda row: start + (block.first_row + row) * stride if operand.by_row else start

    out_row, *finders = (
        row_finder(*pair) for pair in enumerate((Operand(dtype, True, True), *operands))
    )

    whole = [
        find for find, one in zip(finders, operands, strict=True) if one.by_row and one.by_column
    ]
    streams = [out_row, *whole]

    def finish_columns(column: Value, mask: Value | None) -> None:
        def load(index: int, row: Value) -> Value:
            start = finders[index](row)
            return (start + column).load(lanes, mask) if operands[index].by_column else start[0]

        def header(line: int) -> Value:
            return (block.header + (block.width * line + column)).load(lanes)

        fixed = {i: load(i, column) for i, one in enumerate(operands) if not one.by_row}
        with k.loop(block.rows) as row:
            sums, terms = (block.sums + (row * block.width + column)).load(lanes), block.row_terms
            if corrections.right_zero_points:
                sums -= header(ZERO_POINT) * terms[row + ROW_SUM * MOST_ROWS]
            if corrections.excess:
                sums -= terms[row + ROW_EXCESS * MOST_ROWS]
            if corrections.zero_point_by_row:
                sums -= header(TOTAL) * terms[row + ROW_ZERO_POINT * MOST_ROWS]
            for finder in streams:  # for the next block
                upcoming = finder(row + block.rows) + column
                for line in range(0, lanes, CACHE_LINE // upcoming.dtype.itemsize):
                    (upcoming + line).prefetch(2)
            values = [fixed[i] if i in fixed else load(i, row) for i in range(len(operands))]
            result = _emit(k, formula, [sums, *values])
            (out_row(row) + column).store(result.splat(lanes), mask)

    if is_ragged:
        for chunk in k.chunks(block.columns, lanes):
            finish_columns(chunk.start, chunk.mask)
    else:
        with k.loop(0, block.columns, lanes) as column:
            finish_columns(column, None)
