"""LayerNormalization."""

from __future__ import annotations

import math

from dataflow.native.codegen.builder import Builder, Chunk
from dataflow.native.codegen.values import Value
from dataflow.native.codegen.vector_math import across, multiply_add
from dataflow.native.context import FLOATS, Lowered, LoweringContext, lowers
from dataflow.native.jit.compiler import legacy_kernel
from nodes.nn.layer_normalization import LayerNormalization
from tensor_map.dtypes import DType
from tensor_map.entries import Entry

_CHAINS = 4  # independent sums, to hide the latency of an addition


@legacy_kernel
def normalize_rows(k: Builder, dtype: DType, has_bias: bool) -> None:
    x, out, scale, bias = k.pointers(dtype, 4)
    (rows, length), epsilon = k.integers(2), k.number(dtype)
    lanes = k.target.lanes(dtype)
    share = 1 / length.astype(dtype)
    wide = length - length % (_CHAINS * lanes)
    with k.loop(*k.share(rows)) as row:
        source = x + row * length

        def average(centre: Value | None) -> Value:
            """Of the elements, or of their squared distances from `centre`."""

            def add(total: Value, chunk: Chunk) -> Value:
                if centre is None:
                    return total + chunk.load(source)
                distance = chunk.only(chunk.load(source) - centre)
                return multiply_add(distance, distance, total)

            totals = [k.variable(k.constant(0, dtype, lanes)) for _ in range(_CHAINS)]
            with k.loop(0, wide, _CHAINS * lanes) as start:
                for index, total in enumerate(totals):
                    total.value = add(total.value, Chunk(start + index * lanes, lanes, None))
            a, b, c, d = totals
            for chunk in k.chunks(length, lanes, wide):
                a.value = add(a.value, chunk)
            return across(a.value + b.value + (c.value + d.value)) * share

        mean = average(None)
        inverse = 1 / (average(mean) + epsilon).apply("sqrt")
        for chunk in k.chunks(length, lanes):
            normal, factor = (chunk.load(source) - mean) * inverse, chunk.load(scale)
            result = multiply_add(normal, factor, chunk.load(bias)) if has_bias else normal * factor
            chunk.store(out + row * length, result)


@lowers(LayerNormalization)
def lower_layer_normalization(
    node: LayerNormalization,
    context: LoweringContext,
    x: Entry,
    scale: Entry,
    bias: Entry | None = None,
) -> Lowered:
    normalized = x.shape[node.axis :]
    length = math.prod(normalized)
    fits = all(
        entry is None or (entry.size == length == math.prod(entry.shape[-len(normalized) :]))
        for entry in (scale, bias)
    )
    if x.dtype not in FLOATS or not fits or any(context.outputs[1:]):
        return None
    return normalize_rows(x.dtype, bias is not None)(
        x, context.out, scale, bias, x.size // length, length, node.epsilon, work=12 * x.size
    )
