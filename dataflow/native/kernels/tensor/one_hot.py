"""OneHot."""

from __future__ import annotations

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.dtypes import FLOATS
from dataflow.native.codegen.loops import each_index
from dataflow.native.codegen.parameters import (
    AnyTensor,
    In,
    OutTensor,
)
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.declining import require_dtype
from dataflow.native.jit.calls import Inside
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.shapes import grouped
from dataflow.native.kernels.tensor.bits import required_bits, seen_as
from dataflow.native.kernels.tensor.copies import strided_copy
from dataflow.native.kernels.tensor.indices import wrapped_index
from nodes.tensor.one_hot import OneHot
from tensor_map.dtypes import INT32, INT64, DType
from tensor_map.memory.entries import Entry


@kernel
def mark_classes(k: Builder, indices: AnyTensor, on: In, out: OutTensor, *, dtype: DType) -> None:
    """out[outer, indices[outer, inner], inner] = on, for each index that is in range."""
    depth = out.shape[1]
    for outer, inner in each_index(k, *indices.shape):
        given = indices[outer, inner]
        index = wrapped_index(given, depth)
        with k.when((index >= 0) & (index < depth) & (given == given)):
            out[outer, index, inner] = on[0]


@lowers(OneHot)
def lower_one_hot(
    node: OneHot, context: LoweringContext, indices: Entry, depth: Entry, values: Entry
) -> Lowered:
    out, dtype = context.out, required_bits(values.dtype)
    require_dtype(indices, {INT32, INT64} | FLOATS)
    axis = node.axis % out.rank
    lines = grouped(out, axis, axis + 1).of(seen_as(out, dtype))
    on = Inside(values, 1, dtype)
    return [
        strided_copy(dtype, (out.size,), values, (0,), out),
        mark_classes(indices=grouped(indices, axis), on=on, out=lines, dtype=dtype),
    ]
