"""MatMul and Gemm."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.formulas import Formula, Term, work_of
from dataflow.native.codegen.parameters import AnyIn, In, Int, MaybeIn, Out
from dataflow.native.codegen.values import Pointer
from dataflow.native.context import FLOATS, Epilogue, Lowered, LoweringContext, lowers
from dataflow.native.jit.calls import Argument, Call
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.elementwise.loops import Operand, elementwise_call, emit_row
from dataflow.native.kernels.matmul.multiply import TILE_ROWS, multiply
from dataflow.native.kernels.matmul.panels import pack, pack_panels, pad_row, padded, panel_width
from dataflow.native.kernels.strides import Axis, merge_axes, repeated, strides_of
from dataflow.native.kernels.tensor.copies import strided_copy
from nodes.fused.dense import Dense
from nodes.linalg.products import Gemm, MatMul
from tensor_map.dimensions import ceiling_divide, maximum, round_up
from tensor_map.dtypes import DType
from tensor_map.entries import Entry
from tensor_map.specs import TensorSpec

_RELU = (Term("Relu", (0,)),)
_LEFT_BLOCK = 192 << 10  # bytes of the left matrix that stay in the second-level cache


@kernel
def product(
    k: Builder,
    left: In,
    panels: In,
    out: Out,
    bias: MaybeIn,
    rows: Int,
    depth: Int,
    columns: Int,
    block: Int,
    inputs: list[AnyIn],
    input_strides: list[Int],
    *,
    dtype: DType,
    formula: Formula,
    operands: tuple[Operand, ...],
) -> None:
    """out = formula(bias + left @ panels, *inputs), computed `block` rows at a time."""
    width = panel_width(dtype, k.target)
    by_rows = (rows > columns) | (columns < k.parts * width)
    (first_row, last_row), (first, stop) = k.share_matrix(rows, columns, by_rows, TILE_ROWS, width)
    start = Pointer.at((bias.address == 0).where(0, (bias + first).address), dtype)
    rectifies = formula == _RELU
    with k.loop(first_row, last_row, block) as top:
        bottom = (top + block).at_most(last_row)
        k.call(
            multiply,
            left=left + top * depth,
            right=panels + first * depth,
            out=out + (top * columns + first),
            start=start,
            rows=bottom - top,
            depth=depth,
            columns=stop - first,
            left_stride=depth,
            right_stride=width,
            panel_stride=width * depth,
            out_stride=columns,
            start_stride=0,
            dtype=dtype,
            rectifies=rectifies,
        )
        if formula and not rectifies:
            with k.loop(top, bottom) as row:  # whole rows: narrow strips of them miss the cache
                line = out + row * columns
                pairs = zip(inputs, input_strides, strict=True)
                lines = [line, *(one + row * stride for one, stride in pairs)]
                emit_row(k, formula, (Operand(dtype, True), *operands), lines, line, first, stop)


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
    tallest = maximum(_LEFT_BLOCK // (depth * dtype.itemsize), 4 * TILE_ROWS)
    blocks = maximum((rows + tallest // 2) // tallest, 1)
    call = product(
        left=a,
        panels=panels,
        out=out,
        bias=None if bias is None else _padded_bias(context, bias),
        rows=rows,
        depth=depth,
        columns=columns,
        block=round_up(ceiling_divide(rows, blocks), TILE_ROWS),
        inputs=inputs,
        input_strides=row_strides,
        dtype=dtype,
        formula=formula,
        operands=operands,
        work=maximum(rows, 4) * columns * depth + rows * columns * work_of(formula),
    )
    calls.append(repeated(call, batch, "left", "panels", "out"))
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
    call = pack_panels(
        source=b,
        panels=panels,
        depth=depth,
        columns=columns,
        row_stride=1 if transposed else columns,
        column_stride=depth if transposed else 1,
        dtype=b.dtype,
        work=4 * each,
    )
    calls.append(repeated(call, [Axis(count, (depth * columns, each))], "source", "panels"))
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
