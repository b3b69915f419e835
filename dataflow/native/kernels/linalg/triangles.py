"""Trilu."""

from __future__ import annotations

from dataflow.native.codegen.builder import Builder
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.jit.compiler import legacy_kernel
from dataflow.native.kernels.tensor.copies import strided_copy
from dataflow.native.kernels.tensor.indexing import as_bits
from nodes.linalg.matrices import Trilu
from tensor_map.dtypes import INT64, DType
from tensor_map.entries import Entry


@legacy_kernel
def clear_triangle(k: Builder, dtype: DType, keeps_upper: bool) -> None:
    out, given = k.pointer(dtype), k.pointer(INT64)
    count, height, width = k.integers(3)
    diagonal = k.variable(0)
    with k.when(given.address != 0):
        diagonal.value = given[0].at_least(-height).at_most(width)
    with k.loop(count) as matrix, k.loop(height) as row:
        edge = (row + diagonal.value + (0 if keeps_upper else 1)).at_least(0).at_most(width)
        first, stop = (0, edge) if keeps_upper else (edge, width)
        for chunk in k.chunks(stop, k.target.lanes(dtype), first):
            chunk.store(out + (matrix * height + row) * width, k.constant(0, dtype))


@lowers(Trilu)
def lower_triangle(
    node: Trilu, context: LoweringContext, x: Entry, diagonal: Entry | None = None
) -> Lowered:
    dtype, (height, width) = as_bits(x.dtype), x.shape[-2:]
    if dtype is None or (diagonal is not None and diagonal.dtype != INT64):
        return None
    count = x.size // (height * width)
    return [
        strided_copy(dtype, (x.size,), x, (1,), context.out),
        clear_triangle(dtype, node.upper)(context.out, diagonal, count, height, width),
    ]
