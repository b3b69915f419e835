"""MatMul and Gemm."""

from __future__ import annotations

import math

import numpy as np

from dataflow.native.codegen.dtypes import FLOATS
from dataflow.native.codegen.formulas import Term
from dataflow.native.context import Epilogue, Lowered, LoweringContext, lowers
from dataflow.native.declining import decline_empty, require_dtype
from dataflow.native.jit.calls import Call
from dataflow.native.kernels.matmul.blocking import Weights, product_call
from dataflow.native.kernels.matmul.panels import pack_narrowest, pack_panels, padded
from dataflow.native.kernels.strides import (
    Axis,
    broadcast_strides,
    merge_axes,
    repeated,
    strides_of,
)
from dataflow.native.kernels.tensor.copies import strided_copy
from dataflow.native.kernels.tiling.epilogues import calls_apart, plan_epilogue
from nodes.fused.dense import Dense
from nodes.fused.narrow_product import NarrowProduct
from nodes.linalg.products import Gemm, MatMul
from tensor_map.dtypes import DType
from tensor_map.entries import Entry
from tensor_map.specs import TensorSpec


def product_calls(
    context: LoweringContext,
    a: Entry,
    b: Entry,
    transposed: bool,
    bias: Entry | None,
    epilogue: Epilogue,
) -> list[Call]:
    """`a @ b`, with `b`'s last two axes swapped if `transposed`. `bias` is one row."""
    depth = a.shape[-1]
    columns = 1 if b.rank == 1 else b.shape[-2 if transposed else -1]
    packing, weights = _packed(context, b, transposed, depth, columns)
    if b.rank == 2:
        return packing + calls_for_rows(context, a, weights, bias, epilogue)
    out = context.out
    rows, batch = math.prod(a.shape[:-1]), []
    if b.rank > 2:
        rows = a.shape[-2] if a.rank > 1 else 1
        shape = out.shape[: max(a.rank, b.rank) - 2]
        matrices = (a.shape[:-2], b.shape[:-2], shape)
        sizes = (rows * depth, depth * padded(columns, a.dtype), rows * columns)
        strides = [
            [stride * size for stride in broadcast_strides(one, shape)]
            for one, size in zip(matrices, sizes, strict=True)
        ]
        batch = merge_axes(shape, *strides)
    call = product_call(context, a, rows, weights, bias, out)
    return [*packing, repeated(call, batch, "left", "panels", "out"), *calls_apart(epilogue, out)]


def calls_for_rows(
    context: LoweringContext,
    left: Entry,
    weights: Weights,
    bias: Entry | None,
    epilogue: Epilogue,
    is_rounded: bool = False,
) -> list[Call]:
    """The product of every row of `left` with one matrix, and its epilogue."""
    rows, out = math.prod(left.shape[:-1]), context.out
    planned = plan_epilogue(epilogue, out, has_images=False)
    call = product_call(context, left, rows, weights, bias, out, planned, is_rounded)
    return [call, *planned.calls]


def is_bias(entry: Entry, columns: int) -> bool:
    return entry.value is not None and entry.shape[-1:] == (entry.size,) == (columns,)


def _packed(
    context: LoweringContext, b: Entry, transposed: bool, depth: int, columns: int
) -> tuple[list[Call], Weights]:
    """A constant is packed now, and anything else by the calls."""
    if (value := b.value) is not None:
        matrices = value[:, None] if b.rank == 1 else value
        matrices = matrices.swapaxes(-1, -2) if transposed else matrices
        form = ("panels", transposed)
        packed = context.weights.derived(
            value, form, lambda: pack_narrowest(context.weights, matrices)
        )
        return [], Weights(packed, depth, columns)
    count, each = math.prod(b.shape[:-2]), depth * padded(columns, b.dtype)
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
    axes = [Axis(count, (depth * columns, each))] if b.rank > 2 else []
    return [repeated(call, axes, "source", "panels")], Weights(panels, depth, columns)


def _require_floats(a: Entry) -> None:
    require_dtype(a, FLOATS)
    if a.value is not None and not a.value.size:  # only a constant can be empty here
        decline_empty()


@lowers(MatMul)
def lower_matmul(node: MatMul, context: LoweringContext, a: Entry, b: Entry) -> Lowered:
    _require_floats(a)
    return product_calls(context, a, b, False, None, context.take_epilogue())


@lowers(Dense)
def lower_dense(node: Dense, context: LoweringContext, a: Entry, b: Entry, bias: Entry) -> Lowered:
    return product_calls(context, a, b, False, bias, context.take_epilogue())


@lowers(NarrowProduct)
def lower_narrow_product(
    node: NarrowProduct, context: LoweringContext, a: Entry, b: Entry, bias: Entry | None = None
) -> Lowered:
    return product_calls(context, a, b, node.transposed, bias, context.take_epilogue())


@lowers(Gemm)
def lower_gemm(
    node: Gemm, context: LoweringContext, a: Entry, b: Entry, c: Entry | None = None
) -> Lowered:
    _require_floats(a)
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
