"""SquaredDistances."""

from __future__ import annotations

from collections.abc import Sequence

from dataflow.native.codegen.builder import Builder, Chunk
from dataflow.native.codegen.loops import each_index
from dataflow.native.codegen.parameters import InTensor, OutTensor
from dataflow.native.codegen.values import Value
from dataflow.native.codegen.vector_math import across, multiply_add
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.shapes import shaped
from nodes.fused.distances import SquaredDistances
from tensor_map.dtypes import DType
from tensor_map.memory.entries import Entry
from tensor_map.sizes.dimensions import ceiling_divide

_BLOCK = 64  # rows that stay in cache while every point meets them
_MOST_ABREAST = 8  # points that share each load of a row


@kernel
def squared_distances(
    k: Builder, x: InTensor, points: InTensor, out: OutTensor, *, dtype: DType
) -> None:
    """out[row, point] = sum((x[row, :] - points[point, :]) ** 2)."""
    (rows, count), abreast = out.shape, min(x.lanes, _MOST_ABREAST)
    for block, group in each_index(k, ceiling_divide(rows, _BLOCK), ceiling_divide(count, abreast)):
        first = group * abreast
        chosen = [points.part((first + offset).at_most(count - 1)) for offset in range(abreast)]
        is_inside = k.first_lanes((count - first).at_most(abreast), abreast)
        with k.loop(block * _BLOCK, (block * _BLOCK + _BLOCK).at_most(rows)) as row:
            totals = [k.variable(k.constant(0, dtype, x.lanes)) for _ in chosen]
            for some in x.chunks():
                given = x[row, some]
                for point, total in zip(chosen, totals, strict=True):
                    difference = given - point[some]
                    total.value = multiply_add(difference, difference, total.value)
            sums = _sums([total.value for total in totals])
            for is_whole in k.either(first + abreast <= count):
                out[row, Chunk(first, abreast, None if is_whole else is_inside)] = sums


def _sums(vectors: Sequence[Value]) -> Value:
    """Lane n is the sum of the lanes of vector n. Their count is a power of two."""
    lanes = len(vectors)
    parts = [across(vector, lanes=lanes) for vector in vectors]
    while half := len(parts) // 2:
        # A lane that has the bit `half` goes to the later of a pair, and adds its partner there.
        own = [lane + lanes * bool(lane & half) for lane in range(lanes)]
        partners = [pick ^ half for pick in own]
        pairs = zip(parts[:half], parts[half:], strict=True)
        parts = [a.shuffle(own, b) + a.shuffle(partners, b) for a, b in pairs]
    return parts[0]


@lowers(SquaredDistances)
def lower_distances(
    node: SquaredDistances, context: LoweringContext, rows: Entry, points: Entry
) -> Lowered:
    features = points.shape[1]
    return squared_distances(
        x=rows,
        points=points,
        out=shaped(context.out, rows.shape[0], points.shape[0]),
        dtype=rows.dtype,
        work=context.out.size * (2 * features + 16),
    )
