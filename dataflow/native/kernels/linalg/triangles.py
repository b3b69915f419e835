"""Trilu."""

from __future__ import annotations

from typing import Annotated

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.parameters import Int, MaybeIn, Out
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.declining import require_dtype
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.tensor.bits import required_bits, seen_as
from dataflow.native.kernels.tensor.copies import strided_copy
from nodes.linalg.matrices import Trilu
from tensor_map.dtypes import INT64, DType
from tensor_map.entries import Entry


@kernel
def clear_triangle(
    k: Builder,
    out: Out,
    given: Annotated[MaybeIn, INT64],
    count: Int,
    height: Int,
    width: Int,
    *,
    dtype: DType,
    keeps_upper: bool,
) -> None:
    """Zeroes one side of the `given` diagonal, or of the main one, in each of `count` matrices."""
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
    dtype, (height, width) = required_bits(x.dtype), x.shape[-2:]
    require_dtype(diagonal, [INT64])
    count = x.size // (height * width)
    return [
        strided_copy(dtype, (x.size,), x, (1,), context.out),
        clear_triangle(
            out=seen_as(context.out, dtype),
            given=diagonal,
            count=count,
            height=height,
            width=width,
            dtype=dtype,
            keeps_upper=node.upper,
        ),
    ]
