"""The scores of linear models."""

from __future__ import annotations

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.parameters import In, InTensor, OutTensor
from dataflow.native.codegen.values import Value
from dataflow.native.codegen.vector_math import across, multiply_add
from dataflow.native.context import Epilogue, LoweringContext
from dataflow.native.jit.calls import Call
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.matmul.skinny import is_sooner_along_depth
from dataflow.native.kernels.matmul.strategies import product_calls
from dataflow.native.kernels.ml.rows import work_by_rows
from dataflow.native.kernels.shapes import grouped, shaped
from nodes.ml.linear import Hyperplanes
from tensor_map.dtypes import FLOAT32, DType
from tensor_map.memory.entries import Entry
from tensor_map.sizes.specs import TensorSpec

_MOST_DOT_PRODUCTS = 12  # for more scores, the matrix product's panels are full enough
_AT_ONCE = 4


@kernel
def dot_products(
    k: Builder,
    x: InTensor,
    weights: InTensor,
    intercepts: In,
    raw: OutTensor,
    *,
    scores: int,
    dtype: DType = FLOAT32,
) -> None:
    """raw[row, score] = x[row, :] @ weights[score, :] + intercepts[score]."""
    (rows, features), lanes = x.shape, x.lanes

    def score(row: Value, chosen: range) -> None:
        sums = {one: k.variable(k.constant(0, FLOAT32, lanes)) for one in chosen}
        for chunk in k.chunks(features, lanes):
            values = x[row, chunk]
            for one, total in sums.items():
                total.value = multiply_add(values, weights[one, chunk], total.value)
        for one, total in sums.items():
            raw[row, one] = across(total.value) + intercepts[one]

    with k.loop(*k.share(rows)) as row:
        for first in range(0, scores, _AT_ONCE):
            score(row, range(scores)[first : first + _AT_ONCE])


def linear_calls(planes: Hyperplanes, context: LoweringContext, x: Entry, raw: Entry) -> list[Call]:
    weights, intercepts = planes.weights, planes.intercepts
    scores, features = weights.shape
    is_deep = is_sooner_along_depth(features, scores, FLOAT32, has_narrow_tiles=False)
    if scores <= (_MOST_DOT_PRODUCTS if is_deep else _AT_ONCE):
        call = dot_products(
            x=grouped(x, -1),
            weights=weights,
            intercepts=intercepts,
            raw=shaped(raw, raw.shape[0], scores),
            scores=scores,
            work=work_by_rows(raw.shape[0], 4 * weights.size),
        )
        return [call]
    inner = LoweringContext([raw], context.settings, context.weights)
    inner.temporaries = context.temporaries
    matrix, bias = (Entry(TensorSpec.of(array)) for array in (weights, intercepts))
    return product_calls(inner, x, matrix, True, bias, Epilogue())
