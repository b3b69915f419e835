"""MatMul and Gemm."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.formulas import Formula, Term, work_of
from dataflow.native.codegen.values import Pointer
from dataflow.native.context import FLOATS, Epilogue, Lowered, LoweringContext, lowers
from dataflow.native.jit.calls import Argument, Call
from dataflow.native.jit.compiler import legacy_kernel
from dataflow.native.kernels.elementwise.loops import Operand, elementwise_call, emit_row
from dataflow.native.kernels.matmul.tiles import (
    TILE_ROWS,
    multiply,
    pack,
    pack_panels,
    pad_row,
    padded,
    panel_width,
)
from dataflow.native.kernels.strides import Axis, legacy_repeated, merge_axes, strides_of
from dataflow.native.kernels.tensor.copies import strided_copy
from nodes.fused.dense import Dense
from nodes.linalg.products import Gemm, MatMul
from tensor_map.dtypes import DType
from tensor_map.entries import Entry
from tensor_map.specs import TensorSpec

_RELU = (Term("Relu", (0,)),)
_LEFT_BLOCK = 192 << 10  # bytes of the left matrix that stay in the second-level cache


@legacy_kernel
def product(k: Builder, dtype: DType, formula: Formula, operands: tuple[Operand, ...]) -> None:
    a, b, out, bias = k.pointers(dtype, 4)
    inputs = [k.pointer(operand.dtype) for operand in operands]
    rows, depth, columns, block, *strides = k.integers(4 + len(operands))
    width = panel_width(dtype, k.target)
    by_rows = (rows > columns) | (columns < k.parts * width)
    shares = k.share(rows, TILE_ROWS), k.share(columns, width)
    first_row, last_row = by_rows.where(shares[0][0], 0), by_rows.where(shares[0][1], rows)
    first, stop = by_rows.where(0, shares[1][0]), by_rows.where(columns, shares[1][1])
    start = Pointer.at((bias.address == 0).where(0, (bias + first).address), dtype)
    rectifies = formula == _RELU
    inner = multiply(dtype, True) if rectifies else multiply(dtype)
    with k.loop(first_row, last_row, block) as top:
        bottom = (top + block).at_most(last_row)
        places = (a + top * depth, b + first * depth, out + (top * columns + first), start)
        k.legacy_call(
            inner,
            *places,
            bottom - top,
            depth,
            stop - first,
            depth,
            width,
            width * depth,
            columns,
            0,
        )
        if formula and not rectifies:
            with k.loop(top, bottom) as row:  # whole rows: narrow strips of them miss the cache
                line = out + row * columns
                lines = [one + row * stride for one, stride in zip(inputs, strides, strict=True)]
                emit_row(
                    k, formula, (Operand(dtype, True), *operands), [line, *lines], line, first, stop
                )


def product_calls(
    context: LoweringContext,
    a: Entry,
    b: Entry,
    transposed: bool,
    bias: Entry | None,
    epilogue: Epilogue,
) -> list[Call]:
    """`a @ b`, with `b`'s last two axes swapped if `transposed`. `bias` is a constant row."""
    out, dtype = context.out, a.dtype
    depth = a.shape[-1]
    columns = 1 if b.rank == 1 else b.shape[-2 if transposed else -1]
    calls: list[Call] = []
    panels = _panels(context, b, transposed, depth, columns, calls)
    rows, batch = a.size // depth, []
    if b.rank > 2:
        rows = a.shape[-2] if a.rank > 1 else 1
        shape = out.shape[: max(a.rank, b.rank) - 2]
        matrices = (a.shape[:-2], b.shape[:-2], shape)
        sizes = (rows * depth, depth * padded(columns, dtype), rows * columns)
        strides = [
            [stride * size for stride in strides_of(one, len(shape))]
            for one, size in zip(matrices, sizes, strict=True)
        ]
        batch = merge_axes(shape, *strides)
    inside = as_rows(epilogue.inputs, out) if b.rank == 2 else None
    formula, inputs = epilogue if inside is not None else Epilogue()
    operands, row_strides = inside or ((), [])
    block = max(_LEFT_BLOCK // (depth * dtype.itemsize) // TILE_ROWS, 4) * TILE_ROWS
    blocks = max(round(rows / block), 1)
    block = math.ceil(rows / blocks / TILE_ROWS) * TILE_ROWS
    start = None if bias is None else _padded_bias(context, bias)
    work = rows * columns * (depth * (4 if rows == 1 else 1) + work_of(formula))
    call = product(dtype, formula, operands)(
        a, panels, out, start, *inputs, rows, depth, columns, block, *row_strides, work=work
    )
    calls.append(legacy_repeated(call, batch, [dtype.itemsize] * 3))
    if epilogue.formula and inside is None:
        calls.append(elementwise_call(epilogue.formula, [out, *epilogue.inputs], out))
    return calls


def is_bias(entry: Entry, columns: int) -> bool:
    return entry.value is not None and entry.shape[-1:] == (entry.size,) == (columns,)


def _padded_bias(context: LoweringContext, bias: Entry) -> Argument:
    value = bias.value
    assert value is not None
    return context.weights.derived(value, "padded", lambda: pad_row(value))


def _panels(
    context: LoweringContext,
    b: Entry,
    transposed: bool,
    depth: int,
    columns: int,
    calls: list[Call],
) -> Argument:
    if (value := b.value) is not None:
        matrices = (
            value[:, None] if b.rank == 1 else value.swapaxes(-1, -2) if transposed else value
        )
        return context.weights.derived(value, ("panels", transposed), lambda: pack(matrices))
    count, each = b.size // (depth * columns), depth * padded(columns, b.dtype)
    panels = context.scratch((count, each), b.dtype)
    strides = (1, depth) if transposed else (columns, 1)
    call = pack_panels(b.dtype)(b, panels, depth, columns, *strides, work=4 * each)
    calls.append(
        legacy_repeated(call, [Axis(count, (depth * columns, each))], [b.dtype.itemsize] * 2)
    )
    return panels


def as_rows(inputs: Sequence[Entry], out: Entry) -> tuple[tuple[Operand, ...], list[int]] | None:
    """How each input meets the output's rows and columns, if one stride can say it."""
    operands, row_strides = [], []
    for entry in inputs:
        if entry.shape == out.shape:
            operands.append(Operand(entry.dtype, True))
            row_strides.append(out.shape[-1])
            continue
        strides = strides_of(entry.shape, out.rank)
        axes = merge_axes(out.shape[:-1], strides[:-1])
        if len(axes) > 1:
            return None
        runs = entry.shape[-1:] == out.shape[-1:]
        operands.append(Operand(entry.dtype, runs))
        row_strides.append(axes[0].strides[0] if axes else 0)
    return tuple(operands), row_strides


@lowers(MatMul)
def lower_matmul(node: MatMul, context: LoweringContext, a: Entry, b: Entry) -> Lowered:
    if a.dtype not in FLOATS:
        return None
    return product_calls(context, a, b, False, None, context.take_epilogue())


@lowers(Dense)
def lower_dense(node: Dense, context: LoweringContext, a: Entry, b: Entry, bias: Entry) -> Lowered:
    return product_calls(context, a, b, False, bias, context.take_epilogue())


@lowers(Gemm)
def lower_gemm(
    node: Gemm, context: LoweringContext, a: Entry, b: Entry, c: Entry | None = None
) -> Lowered:
    if a.dtype not in FLOATS:
        return None
    calls = []
    if node.transA and a.rank > 1:
        *outer, down, across = strides_of(a.shape)
        turned = context.scratch((*a.shape[:-2], a.shape[-1], a.shape[-2]), a.dtype)
        calls.append(strided_copy(a.dtype, turned.shape, a, (*outer, across, down), turned))
        a = turned
    c = c if node.beta else None
    if node.alpha == 1 and (c is None or (node.beta == 1 and is_bias(c, context.out.shape[-1]))):
        return calls + product_calls(context, a, b, node.transB, c, context.take_epilogue())
    return calls + product_calls(context, a, b, node.transB, None, _scaling(node, a.dtype, c))


def _scaling(node: Gemm, dtype: DType, c: Entry | None) -> Epilogue:
    alpha, beta = (Entry(TensorSpec.of(np.array(n, dtype))) for n in (node.alpha, node.beta))
    if c is None:
        return Epilogue((Term("Mul", (0, 1)),), [alpha])
    return Epilogue(
        (Term("Mul", (0, 1)), Term("Mul", (2, 3)), Term("Add", (4, 5))), [alpha, beta, c]
    )
