"""Resize and Upsample, an axis at a time, from the node's own tables."""

from __future__ import annotations

import math

import numpy as np

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.codegen.vector_math import multiply_add
from dataflow.native.context import FLOATS, NUMBERS, Lowered, LoweringContext, lowers
from dataflow.native.jit.calls import Call
from dataflow.native.jit.compiler import legacy_kernel
from dataflow.native.kernels.tensor.copies import strided_copy
from nodes.vision.resize import Resize, Upsample
from tensor_map.dtypes import INT64, DType
from tensor_map.entries import Entry


@legacy_kernel
def resample(k: Builder, dtype: DType, is_weighted: bool) -> None:
    """From [outer, length, inner] to [outer, size, inner]. The tables are [size, taps]."""
    (x, out, weights), offsets = k.pointers(dtype, 3), k.pointer(INT64)
    outer, length, size, inner, taps = k.integers(5)
    lanes = k.target.lanes(dtype)

    def sample(source: Pointer, position: Value, lanes: int) -> Value:
        if not is_weighted:
            return (source + offsets[position]).load(lanes)
        total = k.variable(k.constant(0, dtype, lanes))
        with k.loop(position * taps, (position + 1) * taps) as tap:
            values = (source + offsets[tap]).load(lanes)
            total.value = multiply_add(values, weights[tap], total.value)
        return total.value

    first, stop = k.share(outer * size)
    with k.loop(first // size, (stop + size - 1) // size) as index:
        source, target = x + index * length * inner, out + index * size * inner
        span = (first - index * size).at_least(0), (stop - index * size).at_most(size)
        with k.when(inner == 1), k.loop(*span) as position:
            target[position] = sample(source, position, 1)
        with k.when(inner > 1):
            for has_vectors in k.either(inner >= lanes):
                step = lanes if has_vectors else 1
                with k.loop(*span) as position, k.loop(0, inner, step) as start:
                    start = start.at_most(inner - step)  # the last vector overlaps
                    values = sample(source + start, position, step)
                    (target + (position * inner + start)).store(values)


@lowers(Resize, Upsample)
def lower_resize(
    node: Resize, context: LoweringContext, x: Entry, *arguments: Entry | None
) -> Lowered:
    out, is_weighted = context.out, node.mode != "nearest"
    if x.dtype not in (FLOATS if is_weighted else NUMBERS):
        return None
    specs = [None if entry is None else entry.tensor for entry in arguments]
    tables = node.resamplings(x.tensor, *specs)
    if any(table.outside is not None for table in tables):
        return None
    along = resample(x.dtype, is_weighted)
    if not tables:
        return strided_copy(x.dtype, (x.size,), x, (1,), out)
    # Shrinking comes first, and the short runs of the last axes before the others have grown.
    tables.sort(key=lambda table: (out.shape[table.axis] >= x.shape[table.axis], -table.axis))
    calls: list[Call] = []
    for table in tables:
        before, (length, *after) = x.shape[: table.axis], x.shape[table.axis :]
        taps, size = table.indices.shape
        target = out if table is tables[-1] else context.scratch((*before, size, *after), x.dtype)
        offsets = np.ascontiguousarray(table.indices.T * math.prod(after))
        weights = None if table.weights is None else table.weights.T.astype(x.dtype, order="C")
        sizes = (math.prod(before), length, size, math.prod(after), taps)
        calls.append(along(x, target, weights, offsets, *sizes, work=4 * taps * target.size))
        x = target
    return calls
