"""Layer, instance, group, RMS, Lp and mean-variance normalisation."""

from __future__ import annotations

import math

import numpy as np

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.dtypes import FLOATS
from dataflow.native.codegen.formulas import Term
from dataflow.native.codegen.parameters import Float, In, Int, MaybeIn, Out, Overwritable
from dataflow.native.codegen.vector_math import multiply_add
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.declining import decline, require_dtype
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.elementwise.loops import elementwise_call
from dataflow.native.kernels.nn.moments import standardizer
from dataflow.native.kernels.reduction.lines import (
    Extents,
    each_line,
    extents_of,
    is_always_one,
    row_of,
)
from dataflow.native.kernels.reduction.reductions import (
    reduction_calls,
    sum_of_sizes,
    sum_of_squares,
)
from nodes.nn.layer_normalization import LayerNormalization
from nodes.nn.normalization import (
    ChannelNormalization,
    GroupNormalization,
    InstanceNormalization,
    LpNormalization,
    MeanVarianceNormalization,
    RMSNormalization,
)
from tensor_map.dtypes import FLOAT64, DType
from tensor_map.entries import Entry

_WORK_PER_ELEMENT = 10


@kernel
def normalize_rows(
    k: Builder,
    x: Overwritable[In],
    out: Out,
    scale: In,
    bias: MaybeIn,
    rows: Int,
    length: Int,
    epsilon: Float,
    *,
    dtype: DType,
    has_bias: bool,
) -> None:
    """out[row, :] = (x[row, :] - mean) / sqrt(variance + epsilon) * scale + bias."""
    with k.loop(*k.share(rows)) as row:
        centre, factor, shift = standardizer(row_of(k, x, row, length), x, epsilon)
        source, target = x + row * length, out + row * length
        for chunk in k.chunks(length, k.target.lanes(dtype)):
            normal = multiply_add(chunk.load(source) - centre, factor, shift)
            if has_bias:
                chunk.store(target, multiply_add(normal, chunk.load(scale), chunk.load(bias)))
            else:
                chunk.store(target, normal * chunk.load(scale))


def _has_one_for_each_column(parameter: Entry | None, normalized: tuple[int, ...]) -> bool:
    if parameter is None:
        return True
    return parameter.size == math.prod(normalized) == math.prod(parameter.shape[-len(normalized) :])


@lowers(LayerNormalization)
def lower_layer_normalization(
    node: LayerNormalization,
    context: LoweringContext,
    x: Entry,
    scale: Entry,
    bias: Entry | None = None,
) -> Lowered:
    fits = all(_has_one_for_each_column(one, x.shape[node.axis :]) for one in (scale, bias))
    require_dtype(x, FLOATS)
    if not fits:
        decline("its scale or bias is broadcast along the normalised axes")
    if any(context.outputs[1:]):
        decline("its mean or its deviation is read")
    return normalize_rows(
        x=x,
        out=context.out,
        scale=scale,
        bias=bias,
        rows=math.prod(x.shape[: node.axis]),
        length=scale.size,
        epsilon=node.epsilon,
        dtype=x.dtype,
        has_bias=bias is not None,
        work=_WORK_PER_ELEMENT * x.size,
    )


@kernel
def normalize_groups(
    k: Builder,
    x: Overwritable[In],
    out: Out,
    scale: In,
    bias: In,
    images: Int,
    groups: Int,
    planes: Int,
    area: Int,
    epsilon: Float,
    *,
    dtype: DType,
) -> None:
    """Standardises each x[image, group, :, :], then applies scale[group, plane] and its bias."""
    with k.loop(*k.share(images * groups)) as row:
        centre, factor, shift = standardizer(row_of(k, x, row, planes * area), x, epsilon)
        with k.loop(planes) as plane:
            which, start = row % groups * planes + plane, (row * planes + plane) * area
            slope, intercept = factor * scale[which], shift * scale[which] + bias[which]
            for chunk in k.chunks(area, k.target.lanes(dtype)):
                distance = chunk.load(x + start) - centre
                chunk.store(out + start, multiply_add(distance, slope, intercept))


@lowers(InstanceNormalization, GroupNormalization)
def lower_channel_normalization(
    node: ChannelNormalization, context: LoweringContext, x: Entry, scale: Entry, bias: Entry
) -> Lowered:
    require_dtype(x, FLOATS)
    if node.precision(x.dtype) != x.dtype:
        decline("its stash_type is not its input's type")
    groups = node.groups(scale.size)
    return normalize_groups(
        x=x,
        out=context.out,
        scale=scale,
        bias=bias,
        images=x.shape[0],
        groups=groups,
        planes=scale.size // groups,
        area=math.prod(x.shape[1:]) // scale.size,
        epsilon=node.epsilon,
        dtype=x.dtype,
        work=_WORK_PER_ELEMENT * x.size,
    )


@kernel
def divide_by_root_mean_square(
    k: Builder,
    x: Overwritable[In],
    out: Out,
    scale: In,
    rows: Int,
    length: Int,
    epsilon: Float,
    *,
    dtype: DType,
) -> None:
    """out[row, :] = x[row, :] / sqrt(mean(x[row, :] ** 2) + epsilon) * scale."""
    share = 1 / length.astype(FLOAT64)
    with k.loop(*k.share(rows)) as row:
        mean_square = sum_of_squares(row_of(k, x, row, length), x) * share
        factor = 1 / (mean_square.astype(dtype) + epsilon).apply("sqrt")
        source, target = x + row * length, out + row * length
        for chunk in k.chunks(length, k.target.lanes(dtype)):
            chunk.store(target, chunk.load(source) * factor * chunk.load(scale))


@lowers(RMSNormalization)
def lower_rms_normalization(
    node: RMSNormalization, context: LoweringContext, x: Entry, scale: Entry
) -> Lowered:
    require_dtype(x, FLOATS)
    if not x.dtype == scale.dtype == node.precision(x.dtype):
        decline("its input, its scale and its stash_type differ in type")
    if not _has_one_for_each_column(scale, x.shape[node.axis :]):
        decline("its scale is broadcast along the normalised axes")
    return divide_by_root_mean_square(
        x=x,
        out=context.out,
        scale=scale,
        rows=math.prod(x.shape[: node.axis]),
        length=scale.size,
        epsilon=node.epsilon,
        dtype=x.dtype,
        work=_WORK_PER_ELEMENT * x.size,
    )


@kernel
def divide_by_norm(
    k: Builder,
    x: Overwritable[In],
    out: Out,
    extents: Extents,
    *,
    dtype: DType,
    order: int,
    by_rows: bool,
) -> None:
    """Divides each x[outer, :, inner] by its norm. Where that is zero, so is the result."""
    for line in each_line(k, x, extents, by_rows):
        norm = sum_of_sizes(line, x) if order == 1 else sum_of_squares(line, x).apply("sqrt")
        divisor = (norm == 0).where(math.inf, norm).astype(dtype)
        for chunk in line.chunks():
            chunk.store(out, chunk.load(x) / divisor)


@lowers(LpNormalization)
def lower_lp_normalization(node: LpNormalization, context: LoweringContext, x: Entry) -> Lowered:
    require_dtype(x, FLOATS)
    axis = node.axis % x.rank
    return divide_by_norm(
        x=x,
        out=context.out,
        extents=extents_of(x.shape, range(axis, axis + 1)),
        dtype=x.dtype,
        order=node.p,
        by_rows=is_always_one(x, range(axis + 1, x.rank)),
        work=_WORK_PER_ELEMENT * x.size,
    )


@lowers(MeanVarianceNormalization)
def lower_mean_variance_normalization(
    node: MeanVarianceNormalization, context: LoweringContext, x: Entry
) -> Lowered:
    require_dtype(x, FLOATS)
    out, axes = context.out, node.normalized_axes(x.rank)
    kept = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    statistic, calls = context.scratch(kept, x.dtype), []
    for source in (x, out):  # the second round takes away what rounding left of the mean
        calls += reduction_calls("ReduceMean", context, source, axes, statistic)
        calls.append(elementwise_call((Term("Sub", (0, 1)),), [source, statistic], out))
    if node.normalize_variance:
        epsilon = context.constant(np.array(node.epsilon, x.dtype))
        formula = (Term("Add", (1, 2)), Term("Div", (0, 3)))
        calls += reduction_calls("RootMeanSquare", context, out, axes, statistic)
        calls.append(elementwise_call(formula, [out, statistic, epsilon], out))
    return calls
