"""Instance, group, RMS and Lp normalisation."""

from __future__ import annotations

import math
from collections.abc import Callable

from dataflow.native.codegen.builder import Builder, Chunk
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.codegen.vector_math import across, multiply_add
from dataflow.native.context import FLOATS, Lowered, LoweringContext, lowers
from dataflow.native.jit.compiler import legacy_kernel
from nodes.nn.normalization import (
    ChannelNormalization,
    GroupNormalization,
    InstanceNormalization,
    LpNormalization,
    RMSNormalization,
)
from tensor_map.dtypes import FLOAT64, DType
from tensor_map.entries import Entry

_CHAINS = 4  # independent sums, to hide the latency of an addition
_BLOCK = 4096  # elements summed before the total moves to float64: an image plane can be huge


def sum_over(k: Builder, row: Pointer, length: Value, term: Callable[[Value], Value]) -> Value:
    """The sum of `term` of each element."""
    lanes = k.target.lanes(row.dtype)
    total = k.variable(k.constant(0, FLOAT64))
    with k.loop(0, length, _BLOCK) as first:
        stop = (first + _BLOCK).at_most(length)
        wide = stop - stop % (_CHAINS * lanes)
        a, b, c, d = sums = [k.variable(k.constant(0, row.dtype, lanes)) for _ in range(_CHAINS)]
        with k.loop(first, wide, _CHAINS * lanes) as start:
            for index, partial in enumerate(sums):
                partial.value += term(Chunk(start + index * lanes, lanes, None).load(row))
        for chunk in k.chunks(stop, lanes, wide):
            a.value += chunk.only(term(chunk.load(row)))
        total.value += across(a.value + b.value + (c.value + d.value)).astype(FLOAT64)
    return total.value.astype(row.dtype)


def _square(value: Value) -> Value:
    return value * value


@legacy_kernel
def normalize_groups(k: Builder, dtype: DType) -> None:
    """A row is one group of one image: `planes` runs of `area` elements, each with its scale."""
    x, out, scale, bias = k.pointers(dtype, 4)
    (rows, groups, planes, area), epsilon = k.integers(4), k.number(dtype)
    length = planes * area
    count = length.astype(dtype)
    with k.loop(*k.share(rows)) as row:
        source = x + row * length
        mean = sum_over(k, source, length, lambda value: value) / count
        variance = sum_over(k, source, length, lambda value: _square(value - mean)) / count
        inverse = 1 / (variance + epsilon).apply("sqrt")
        with k.loop(planes) as plane:
            which, start = row % groups * planes + plane, row * length + plane * area
            factor, shift = scale[which] * inverse, bias[which]
            for chunk in k.chunks(area, k.target.lanes(dtype)):
                chunk.store(out + start, multiply_add(chunk.load(x + start) - mean, factor, shift))


@lowers(InstanceNormalization, GroupNormalization)
def lower_channel_normalization(
    node: ChannelNormalization, context: LoweringContext, x: Entry, scale: Entry, bias: Entry
) -> Lowered:
    if x.dtype not in FLOATS or node.precision(x.dtype) != x.dtype:
        return None
    images, groups = x.shape[0], int(node.groups(x.shape[1]))
    sizes = (images * groups, groups, scale.size // groups, x.size // (images * scale.size))
    return normalize_groups(x.dtype)(
        x, context.out, scale, bias, *sizes, node.epsilon, work=12 * x.size
    )


@legacy_kernel
def divide_by_root_mean_square(k: Builder, dtype: DType) -> None:
    x, out, scale = k.pointers(dtype, 3)
    (rows, length), epsilon = k.integers(2), k.number(dtype)
    with k.loop(*k.share(rows)) as row:
        source = x + row * length
        mean_square = sum_over(k, source, length, _square) / length.astype(dtype)
        inverse = 1 / (mean_square + epsilon).apply("sqrt")
        for chunk in k.chunks(length, k.target.lanes(dtype)):
            chunk.store(out + row * length, chunk.load(source) * inverse * chunk.load(scale))


@lowers(RMSNormalization)
def lower_rms_normalization(
    node: RMSNormalization, context: LoweringContext, x: Entry, scale: Entry
) -> Lowered:
    normalized = x.shape[node.axis :]
    length = math.prod(normalized)
    fits = scale.size == length == math.prod(scale.shape[-len(normalized) :])
    if x.dtype not in FLOATS or not fits or not x.dtype == scale.dtype == node.precision(x.dtype):
        return None
    return divide_by_root_mean_square(x.dtype)(
        x, context.out, scale, x.size // length, length, node.epsilon, work=8 * x.size
    )


@legacy_kernel
def divide_by_norm(k: Builder, dtype: DType, order: int) -> None:
    x, out = k.pointers(dtype, 2)
    rows, length = k.integers(2)
    with k.loop(*k.share(rows)) as row:
        source = x + row * length
        total = sum_over(k, source, length, abs if order == 1 else _square)
        norm = (total == 0).where(math.inf, total if order == 1 else total.apply("sqrt"))
        for chunk in k.chunks(length, k.target.lanes(dtype)):
            chunk.store(out + row * length, chunk.load(source) / norm)


@lowers(LpNormalization)
def lower_lp_normalization(node: LpNormalization, context: LoweringContext, x: Entry) -> Lowered:
    if x.dtype not in FLOATS or node.axis % x.rank != x.rank - 1:
        return None
    length = x.shape[-1]
    return divide_by_norm(x.dtype, node.p)(
        x, context.out, x.size // length, length, work=8 * x.size
    )
