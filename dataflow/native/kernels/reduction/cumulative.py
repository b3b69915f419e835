"""CumSum and CumProd."""

from __future__ import annotations

import math

from dataflow.native.codegen.builder import Builder, Chunk
from dataflow.native.context import FLOATS, INTEGERS, Lowered, LoweringContext, lowers
from dataflow.native.jit.compiler import legacy_kernel
from nodes.reduction.cumulative import Cumulative
from tensor_map.dtypes import DType
from tensor_map.entries import Entry


@legacy_kernel
def accumulate(k: Builder, dtype: DType, multiplies: bool, exclusive: bool) -> None:
    (x, out), (outer, length, inner, first, stride) = k.pointers(dtype, 2), k.integers(5)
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
    if axis.value is None or x.dtype not in FLOATS | INTEGERS:
        return None
    along = axis.value.item() % x.rank
    outer, length, inner = (
        math.prod(x.shape[:along]),
        x.shape[along],
        math.prod(x.shape[along + 1 :]),
    )
    first, stride = ((length - 1) * inner, -inner) if node.reverse else (0, inner)
    run = accumulate(x.dtype, node.op_type == "CumProd", node.exclusive)
    return run(x, context.out, outer, length, inner, first, stride, work=8 * x.size)
