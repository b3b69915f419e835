"""MatMul and Gemm."""

from __future__ import annotations

import numpy as np

from dataflow.native.codegen.dtypes import FLOATS, INTEGERS
from dataflow.native.codegen.expressions import as_formula
from dataflow.native.context import Epilogue, Lowered, LoweringContext, lowers
from dataflow.native.declining import decline_empty, require_dtype
from dataflow.native.jit.calls import strides_of
from dataflow.native.kernels.matmul.strategies import integer_product_call, product_calls
from dataflow.native.kernels.tensor.copies import strided_copy
from nodes.fused.dense import Dense, TransposedProduct
from nodes.fused.narrow_product import NarrowProduct
from nodes.linalg.products import Gemm, MatMul
from tensor_map.dtypes import DType
from tensor_map.memory.entries import Entry
from tensor_map.sizes.specs import TensorSpec


def is_bias(entry: Entry, columns: int) -> bool:
    return entry.value is not None and entry.shape[-1:] == (entry.size,) == (columns,)


def _require_floats(a: Entry) -> None:
    require_dtype(a, FLOATS)
    if a.value is not None and not a.value.size:  # only a constant can be empty here
        decline_empty()


@lowers(MatMul)
def lower_matmul(node: MatMul, context: LoweringContext, a: Entry, b: Entry) -> Lowered:
    if a.dtype in INTEGERS and a.size:
        return integer_product_call(a, b, context.out)
    _require_floats(a)
    return product_calls(context, a, b, False, None, context.take_epilogue())


@lowers(Dense)
def lower_dense(node: Dense, context: LoweringContext, a: Entry, b: Entry, bias: Entry) -> Lowered:
    return product_calls(context, a, b, False, bias, context.take_epilogue())


@lowers(TransposedProduct)
def lower_transposed_product(
    node: TransposedProduct, context: LoweringContext, *inputs: Entry
) -> Lowered:
    b, a = inputs[0], inputs[-1]  # which may be one value
    _require_floats(a)
    return product_calls(context, a, b, True, None, context.take_epilogue())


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
        return Epilogue(as_formula(lambda sums, alpha: sums * alpha), [alpha])
    scaling = as_formula(lambda sums, alpha, beta, c: sums * alpha + beta * c)
    return Epilogue(scaling, [alpha, beta, c])
