"""CumSum and CumProd."""

from __future__ import annotations

from dataflow.native.codegen.builder import Builder, Chunk
from dataflow.native.codegen.dtypes import FLOATS, INTEGERS
from dataflow.native.codegen.parameters import (
    In,
    Int,
    Out,
)
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.declining import decline, require_dtype
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.reduction.lines import Extents, extents_of
from nodes.reduction.cumulative import Cumulative
from tensor_map.dtypes import DType
from tensor_map.entries import Entry


@kernel
def accumulate(
    k: Builder,
    x: In,
    out: Out,
    extents: Extents,
    reverse: Int,
    *,
    dtype: DType,
    multiplies: bool,
    exclusive: bool,
) -> None:
    """The running sums, or products, of each x[outer, :, inner]."""
    outer, length, inner = extents.outer, extents.length, extents.inner
    first = (reverse != 0).where((length - 1) * inner, 0)
    stride = (reverse != 0).where(-inner, inner)
    with k.loop(*k.share(outer)) as block:
        for is_scalar in k.either(inner == 1):
            one = [Chunk(k.constant(0), 1, None)]
            for chunk in one if is_scalar else k.chunks(inner, k.target.lanes(dtype)):
                total = k.variable(k.constant(int(multiplies), dtype, chunk.lanes))
                with k.loop(length) as index:
                    place = block * length * inner + first + index * stride
                    before, terms = total.value, chunk.load(x + place)
                    total.value = before * terms if multiplies else before + terms
                    chunk.store(out + place, before if exclusive else total.value)


@lowers(Cumulative)
def lower_cumulative(node: Cumulative, context: LoweringContext, x: Entry, axis: Entry) -> Lowered:
    require_dtype(x, FLOATS | INTEGERS)
    if axis.value is None:
        decline("its axis is not a constant")
    along = axis.value.item() % x.rank
    return accumulate(
        x=x,
        out=context.out,
        extents=extents_of(x.shape, range(along, along + 1)),
        reverse=node.reverse,
        dtype=x.dtype,
        multiplies=node.op_type == "CumProd",
        exclusive=node.exclusive,
        work=8 * x.size,
    )
