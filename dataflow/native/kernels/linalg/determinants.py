"""Det, by Gaussian elimination."""

from __future__ import annotations

from typing import Annotated

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.dtypes import FLOATS
from dataflow.native.codegen.loops import each_index
from dataflow.native.codegen.parameters import InTensor, OutTensor
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.declining import decline, require_dtype
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.shapes import grouped
from nodes.linalg.matrices import Det
from tensor_map.dtypes import FLOAT64, DType
from tensor_map.memory.entries import Entry

_LARGEST_SIDE = 64


@kernel
def eliminate(
    k: Builder, x: InTensor, room: Annotated[OutTensor, FLOAT64], out: OutTensor, *, dtype: DType
) -> None:
    """The product of the pivots, each the largest of its column. A thread has a matrix of room."""
    count, side, _ = x.shape
    own = k.part
    for (matrix,) in each_index(k, count):
        with k.loop(side) as row, k.loop(side) as column:
            room[own, row, column] = x[matrix, row, column].astype(FLOAT64)
        product = k.variable(k.constant(1, FLOAT64))
        with k.loop(side) as step:
            best = k.variable(step)
            with k.loop(step + 1, side) as row:
                is_larger = abs(room[own, row, step]) > abs(room[own, best.value, step])
                best.value = is_larger.where(row, best.value)
            with k.loop(step, side) as column:
                upper, lower = room[own, step, column], room[own, best.value, column]
                room[own, step, column], room[own, best.value, column] = lower, upper
            pivot = room[own, step, step]
            product.value *= (best.value == step).where(pivot, -pivot)
            with k.loop(step + 1, side) as row:
                factor = room[own, row, step] / (pivot == 0).where(1, pivot)
                with k.loop(step + 1, side) as column:
                    room[own, row, column] -= factor * room[own, step, column]
        out[matrix] = (product.value + 0).astype(dtype)  # which leaves no sign on a zero


@lowers(Det)
def lower_determinant(node: Det, context: LoweringContext, x: Entry) -> Lowered:
    require_dtype(x, FLOATS)
    side = x.shape[-1]
    if not x.size or side > _LARGEST_SIDE:
        decline(f"its kernel takes matrices of 1 to {_LARGEST_SIDE} rows")
    return eliminate(
        x=grouped(x, -2, -1),
        room=context.scratch((context.threads, side, side), FLOAT64),
        out=grouped(context.out),
        dtype=x.dtype,
        work=4 * x.size * side,
    )
