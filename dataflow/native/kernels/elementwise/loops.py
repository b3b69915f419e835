"""Broadcast elementwise loops, for one node or a fused run of them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, NoReturn

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.expressions import as_formula
from dataflow.native.codegen.formulas import (
    MOST_OPERANDS,
    RULES,
    Formula,
    emit_formula,
    emit_on_several,
    ends_in_codes,
    formula_of,
    may_divide_by_zero,
    settings_of,
    work_of,
)
from dataflow.native.codegen.parameters import AnyIn, AnyOut, In, Int, Overwritable
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.declining import decline, decline_dtype
from dataflow.native.jit.calls import Call
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.elementwise.text_casts import text_cast_call
from dataflow.native.kernels.strides import (
    Axis,
    broadcast_strides,
    merge_axes,
    repeated,
)
from nodes.elementwise.arithmetic import Elementwise
from nodes.elementwise.cast import Cast
from tensor_map.dtypes import STRING, DType
from tensor_map.memory.entries import Entry
from tensor_map.sizes.recording import allows_shortcut

_LATENCY_BOUND = range(16, 100)  # the work of formulas that gain from several vectors at once
_SIDE_BY_SIDE = 4


class Operand(NamedTuple):
    dtype: DType
    runs: bool  # along the columns; otherwise one element serves a whole row


def emit_row(
    k: Builder,
    formula: Formula,
    operands: Sequence[Operand],
    rows: Sequence[Pointer],
    out: Pointer,
    first: Value | int,
    stop: Value,
) -> None:
    """Compute columns `first` to `stop` of one row. `out` may be one of the operands' `rows`."""
    running = [operand.dtype.itemsize for operand in operands if operand.runs]
    lanes = k.target.vector_bytes // max(4, min(out.dtype.itemsize, *running, 8))
    pairs = list(zip(operands, rows, strict=True))
    fixed = [None if operand.runs else row[0] for operand, row in pairs]
    if work_of(formula) in _LATENCY_BOUND or ends_in_codes(formula):
        wide = _SIDE_BY_SIDE * lanes
        first, begin = stop - (stop - first & wide - 1), first
        with k.loop(begin, first, wide) as start:
            values = [
                (row + start).load(wide) if one is None else one
                for one, row in zip(fixed, rows, strict=True)
            ]
            (out + start).store(emit_on_several(k.target, formula, values).splat(wide))
    for chunk in k.chunks(stop, lanes, first):
        values = [
            chunk.load(row) if one is None else one.splat(lanes)
            for one, row in zip(fixed, rows, strict=True)
        ]
        chunk.store(out, emit_formula(formula, values))


@kernel
def apply_formula(
    k: Builder,
    out: AnyOut,
    inputs: list[Overwritable[AnyIn]],
    rows: Int,
    columns: Int,
    row_strides: list[Int],
    *,
    formula: Formula,
    runs: tuple[bool, ...],
) -> None:
    """out[row, column] = formula(*inputs). `out` is contiguous.

    An input that `runs` has an element for each column; any other has one for each row.
    """
    operands = [Operand(one.dtype, along) for one, along in zip(inputs, runs, strict=True)]
    some_rows, some_columns = k.share_matrix(rows, columns, rows >= k.parts, column_unit=64)
    with k.loop(*some_rows) as row:
        starts = [one + row * stride for one, stride in zip(inputs, row_strides, strict=True)]
        emit_row(k, formula, operands, starts, out + row * columns, *some_columns)


def runs_along_last_axis(entry: Entry, out: Entry) -> bool:
    """Decided from which axes can vary, so that a size that happens to be 1 changes nothing."""
    varies = out.varies
    for back in range(1, out.rank + 1):
        if not allows_shortcut(out.shape[-back], 1):
            return back <= entry.rank and not allows_shortcut(entry.shape[-back], 1)
        if varies[-back]:
            return back <= entry.rank and entry.varies[-back]
    return True


def elementwise_call(formula: Formula, inputs: Sequence[Entry], out: Entry) -> Call:
    """`out = formula(*inputs)`, with the inputs broadcast to the shape of `out`."""
    runs = tuple([runs_along_last_axis(entry, out) for entry in inputs])
    # Only an input of one element, such as a bound of Clip, can have more axes than `out`.
    shapes = [entry.shape if entry.rank <= out.rank else () for entry in (out, *inputs)]
    strides = [broadcast_strides(shape, out.shape) for shape in shapes]
    axes = merge_axes(out.shape, *strides)
    still = Axis(1, [0] * len(strides))
    if not axes or axes[-1].strides[1:] != list(runs):
        axes.append(still)
    *outer, rows, columns = [still, *axes] if len(axes) < 2 else axes
    call = apply_formula(
        out=out,
        inputs=inputs,
        rows=rows.size,
        columns=columns.size,
        row_strides=rows.strides[1:],
        formula=formula,
        runs=runs,
        work=rows.size * columns.size * work_of(formula),
    )
    return repeated(call, outer, "out", "inputs")


@kernel
def refuse_zeros(k: Builder, x: In, count: Int, *, dtype: DType) -> None:
    """Fails if any element is zero."""
    with k.loop(count) as index:
        k.fail_if(x[index] == 0)


def _checked_division(node: Elementwise, context: LoweringContext, *operands: Entry) -> Lowered:
    dividend, divisor = operands
    formula = as_formula(lambda a, b: a.apply(node.op_type, b, settings=settings_of(node)))
    return [
        refuse_zeros(x=divisor, count=divisor.size, dtype=divisor.dtype),
        elementwise_call(formula, [dividend, divisor], context.out),
    ]


@lowers(Elementwise, with_subclasses=True)
def lower_elementwise(
    node: Elementwise, context: LoweringContext, *inputs: Entry | None
) -> Lowered:
    given = {name: entry for name, entry in zip(node.inputs, inputs, strict=True) if entry}
    specs = {name: entry.spec for name, entry in given.items()} | {
        node.outputs[0]: context.out.spec
    }
    if may_divide_by_zero(node, [one.tensor for one in inputs if one]):
        return _checked_division(node, context, *filter(None, inputs))
    formula = formula_of([node], list(given), specs)
    if formula is None:
        _decline_formula(node, [*given.values(), context.out])
    return elementwise_call(formula, list(given.values()), context.out)


@lowers(Cast, takes_objects=True)
def lower_cast(node: Cast, context: LoweringContext, x: Entry) -> Lowered:
    if STRING in (x.dtype, context.out.dtype):
        return text_cast_call(x, context.out)
    return lower_elementwise(node, context, x)


def _decline_formula(node: Elementwise, operands: Sequence[Entry]) -> NoReturn:
    if node.op_type not in RULES or node.domain:
        decline(f"there is no kernel for {node.op_type}")
    if len(node.inputs) > MOST_OPERANDS:
        decline(f"it has more than {MOST_OPERANDS} inputs")
    taken = RULES[node.op_type].dtypes
    decline_dtype(next((one for one in operands if one.dtype not in taken), operands[-1]).dtype)
