"""An Einsum that is a batch of matrix products, once its axes are put in order."""

from __future__ import annotations

import math
from collections.abc import Mapping

from dataflow.native.codegen.dtypes import FLOATS
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.declining import decline, decline_empty, require_dtype
from dataflow.native.jit.calls import Call
from dataflow.native.kernels.strides import strides_of
from dataflow.native.kernels.tensor.copies import strided_copy
from nodes.linalg.einsum import Einsum
from nodes.registry import make
from tensor_map.memory.entries import Entry
from tensor_map.sizes.specs import TensorSpec, freeze


def _reorder(source: Entry, labels: str, wanted: str, sizes: Mapping[str, int], out: Entry) -> Call:
    strides = dict(zip(labels, strides_of([sizes[one] for one in labels]), strict=True))
    shape = [sizes[one] for one in wanted]
    return strided_copy(out.dtype, shape, source, [strides[one] for one in wanted], out)


@lowers(Einsum)
def lower_einsum(node: Einsum, context: LoweringContext, *operands: Entry) -> Lowered:
    require_dtype(context.out, FLOATS)
    if len(operands) != 2:
        decline("its kernel takes only two operands", "Spell it as one Einsum for each pair.")
    if not all(x.size for x in operands):
        decline_empty()
    (a, b), ((left, right), result) = operands, node.labels([x.rank for x in operands])
    pairs = list(zip(left + right, a.shape + b.shape, strict=True))
    sizes = dict(pairs)
    batch = "".join(one for one in result if one in left and one in right)
    rows = "".join(one for one in result if one not in right)
    columns = "".join(one for one in result if one not in left)
    summed = "".join(one for one in dict.fromkeys(left) if one in right and one not in result)
    is_product = (
        len(left) == len(batch + rows + summed)
        and len(right) == len(batch + columns + summed)
        and all(sizes[label] == size for label, size in pairs)
    )
    if not (is_product and summed and rows + columns):
        decline("its equation is no product of matrices", "Spell it with Mul and ReduceSum.")
    calls: list[Call] = []

    def matrices(*groups: str) -> tuple[int, ...]:
        shape = tuple(math.prod(sizes[one] for one in group) for group in (batch, *groups))
        return shape if batch else shape[1:]

    def arranged(x: Entry, labels: str, *groups: str) -> Entry:
        wanted, shape = batch + "".join(groups), matrices(*groups)
        if (value := x.value) is not None:
            order = tuple(map(labels.index, wanted))
            turned = context.weights.derived(
                value, (order, shape), lambda: freeze(value.transpose(order).reshape(shape).copy())
            )
            return Entry(TensorSpec.of(turned))
        if wanted == labels:
            return x.view(TensorSpec(x.dtype, shape))
        place = context.scratch(shape, x.dtype)
        calls.append(_reorder(x, labels, wanted, sizes, place))
        return place

    factors = [arranged(a, left, rows, summed), arranged(b, right, summed, columns)]
    made, spec = batch + rows + columns, TensorSpec(a.dtype, matrices(rows, columns))
    product = (
        context.out.view(spec) if made == result else context.scratch(spec.concrete_shape, a.dtype)
    )
    multiplied = context.lower(make("MatMul", ["a", "b"], ["product"]), factors, [product])
    after = [] if made == result else [_reorder(product, made, result, sizes, context.out)]
    return calls + multiplied + after
