"""MatMulInteger, alone or with what follows it, and QLinearMatMul."""

from __future__ import annotations

import math

import numpy as np

from dataflow.native.codegen.dtypes import INTEGERS
from dataflow.native.codegen.expressions import as_formula
from dataflow.native.codegen.target import host
from dataflow.native.context import Epilogue, Lowered, LoweringContext, lowers
from dataflow.native.declining import decline, decline_dtype, decline_empty, require_dtype
from dataflow.native.jit.calls import Call
from dataflow.native.kernels.fused.members import formula_after
from dataflow.native.kernels.quantized.blocks import Right, block_calls, packed_constant
from dataflow.native.kernels.quantized.images import Images, zero_point_or_zero
from dataflow.native.kernels.quantized.methods import choose_method
from dataflow.native.kernels.quantized.panels import BytePanels
from dataflow.native.kernels.strides import broadcast_strides
from dataflow.native.kernels.tensor.copies import strided_copy
from dataflow.native.overwriting import overwriting
from nodes.fused.quantized import ScaledProduct
from nodes.quantized.products import MatMulInteger, QLinearMatMul
from nodes.support.windows import Slide
from tensor_map.dtypes import FLOAT32, INT32, UINT8
from tensor_map.memory.entries import Entry

_REQUANTIZE = as_formula(
    lambda sums, a_scale, b_scale, scale, zero_point: (
        sums.astype(FLOAT32) * (a_scale * b_scale / scale)
    ).apply("Encode", zero_point)
)


@lowers(MatMulInteger)
def lower_integer_product(
    node: MatMulInteger,
    context: LoweringContext,
    a: Entry,
    b: Entry,
    a_zero: Entry | None = None,
    b_zero: Entry | None = None,
) -> Lowered:
    a_zero, b_zero = zero_point_or_zero(context, a_zero, a), zero_point_or_zero(context, b_zero, b)
    return _product_calls(context, a, a_zero, b, b_zero, context.take_epilogue())


@lowers(ScaledProduct)
def lower_scaled_product(node: ScaledProduct, context: LoweringContext, *inputs: Entry) -> Lowered:
    specs, product = node.member_specs([entry.spec for entry in inputs]), node.members[0]
    entries = dict(zip(node.names, inputs, strict=True))
    formula, others = formula_after(node, 0, len(node.members), specs)
    if formula is None or specs[product.outputs[0]].shape != context.out.shape:
        decline("what follows its product has no kernel, or has another shape")
    context.epilogue = Epilogue(formula, [entries[name] for name in others])
    calls = context.lower(product, [entries.get(name) for name in product.inputs], context.outputs)
    return [overwriting(call, [inputs[at] for at in node.overwritable]) for call in calls]


@lowers(QLinearMatMul)
def lower_linear_product(node: QLinearMatMul, context: LoweringContext, *inputs: Entry) -> Lowered:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = inputs
    if min(a.rank, b.rank) < 2:
        decline("its kernel takes no vector", "Give both factors two axes.")
    for codes in (a, b, zero):
        if codes.dtype not in INTEGERS:
            decline_dtype(codes.dtype, UINT8)
    for factor in (a_scale, b_scale, scale):
        require_dtype(factor, [FLOAT32])
    if a_scale.rank == 1:
        a_scale = _reshaped(a_scale, a_scale.size, 1)
    epilogue = Epilogue(_REQUANTIZE, [a_scale, b_scale, _reshaped(scale), _reshaped(zero)])
    return _product_calls(context, a, a_zero, b, b_zero, epilogue)


def _product_calls(
    context: LoweringContext, a: Entry, a_zero: Entry, b: Entry, b_zero: Entry, epilogue: Epilogue
) -> Lowered:
    if not a.size or not b.size:
        decline_empty()
    if b_zero.size != math.prod(b_zero.shape[-1:]):
        decline("its right zero points differ from matrix to matrix")
    out, depth, calls = context.out, a.shape[-1], list[Call]()
    if b.rank == 1:  # a matrix of one column
        b, out = _reshaped(b, depth, 1), _reshaped(out, *out.shape, 1)
        inputs = [_reshaped(one, *one.shape, 1) for one in epilogue.inputs]
        epilogue = Epilogue(epilogue.formula, inputs)
    if b.rank > 2:
        batch = out.shape[: max(a.rank, b.rank) - 2]
        a = _broadcast(context, a, (*batch, *a.shape[-2:]), calls)
        b = _broadcast(context, b, (*batch, *b.shape[-2:]), calls)
    rows = math.prod(a.shape[:-1])
    if a_zero.size != 1 and a_zero.size != rows:
        decline("its left zero points are neither one nor one for each row")
    images = Images(a, a_zero, 1, Slide.pointwise(1), Slide.pointwise(rows), depth)
    right = _packed(context, b, b_zero, calls)
    return [*calls, *block_calls(context, images, right, out, epilogue)]


def _packed(context: LoweringContext, b: Entry, zero: Entry, calls: list[Call]) -> Right:
    *batch, depth, columns = b.shape
    method, codes = choose_method(host(), b.value, context.weights), b.value
    is_constant = codes is not None and zero.value is not None
    panels = BytePanels.of(method, math.prod(batch), 1, depth, columns, is_constant)
    if codes is not None and zero.value is not None:
        return packed_constant(context, panels, codes, zero.value, np.asarray)
    words = context.scratch((panels.matrices, panels.matrix_words), INT32)
    calls.append(panels.packing_call(b, zero, int(zero.size > 1), 0, words))
    return Right(panels, words, has_zero_points=True, is_constant=False)


def _broadcast(
    context: LoweringContext, x: Entry, shape: tuple[int, ...], calls: list[Call]
) -> Entry:
    if x.size == math.prod(shape):
        return x
    whole = context.scratch(shape, x.dtype)
    calls.append(strided_copy(x.dtype, shape, x, broadcast_strides(x.shape, shape), whole))
    return whole


def _reshaped(x: Entry, *shape: int) -> Entry:
    return x.view(x.tensor.with_shape(shape))
