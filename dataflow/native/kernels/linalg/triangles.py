"""Trilu."""

from __future__ import annotations

from typing import Annotated

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.loops import each_index
from dataflow.native.codegen.parameters import MaybeIn, OutTensor
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.declining import require_dtype
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.shapes import grouped
from dataflow.native.kernels.tensor.bits import required_bits, seen_as
from dataflow.native.kernels.tensor.copies import whole_copy
from nodes.linalg.matrices import Trilu
from tensor_map.dtypes import INT64, DType
from tensor_map.memory.entries import Entry


@kernel
def clear_triangle(
    k: Builder,
    out: OutTensor,
    given: Annotated[MaybeIn, INT64],
    *,
    dtype: DType,
    keeps_upper: bool,
) -> None:
    """Zeroes one side of the `given` diagonal, or of the main one, in each matrix."""
    count, height, width = out.shape
    diagonal = k.variable(0)
    with k.when(given.is_given):
        diagonal.value = given[0].at_least(-height).at_most(width)
    for matrix, row in each_index(k, count, height):
        edge = (row + diagonal.value + (0 if keeps_upper else 1)).at_least(0).at_most(width)
        first, stop = (0, edge) if keeps_upper else (edge, width)
        for columns in k.chunks(stop, k.target.lanes(dtype), first):
            out[matrix, row, columns] = 0


@lowers(Trilu)
def lower_triangle(
    node: Trilu, context: LoweringContext, x: Entry, diagonal: Entry | None = None
) -> Lowered:
    dtype = required_bits(x.dtype)
    require_dtype(diagonal, [INT64])
    return [
        whole_copy(x, context.out),
        clear_triangle(
            out=grouped(x, -2, -1).of(seen_as(context.out, dtype)),
            given=diagonal,
            dtype=dtype,
            keeps_upper=node.upper,
        ),
    ]
