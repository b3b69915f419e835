"""Layer, instance, group, RMS, Lp and mean-variance normalisation."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.dtypes import FLOATS
from dataflow.native.codegen.expressions import as_formula
from dataflow.native.codegen.lines import each_line
from dataflow.native.codegen.parameters import (
    Float,
    InTensor,
    OutTensor,
    Overwritable,
)
from dataflow.native.codegen.vector_math import multiply_add
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.declining import decline, require_dtype
from dataflow.native.jit.calls import Shaped
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.elementwise.loops import elementwise_call
from dataflow.native.kernels.nn.moments import standardizer
from dataflow.native.kernels.reduction.reductions import (
    reduction_calls,
    sum_of_sizes,
    sum_of_squares,
)
from dataflow.native.kernels.shapes import around, grouped, lines_of, shaped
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
from tensor_map.memory.entries import Entry

_WORK_PER_ELEMENT = 10


@kernel
def normalize_rows(
    k: Builder,
    x: Overwritable[InTensor],
    out: OutTensor,
    scale: InTensor,
    biases: list[InTensor],
    epsilon: Float,
    *,
    dtype: DType,
) -> None:
    """(x - mean) / sqrt(variance + epsilon) * scale + bias, along each row. Or with no bias."""
    for line in each_line(k, x):
        centre, factor, shift = standardizer(line, x, epsilon)
        for at in line:
            normal = multiply_add(x[at] - centre, factor, shift)
            if biases:
                out[at] = multiply_add(normal, scale[at.position], biases[0][at.position])
            else:
                out[at] = normal * scale[at.position]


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
    rows = around(x, node.axis, x.rank)
    return normalize_rows(
        x=rows,
        out=rows.of(context.out),
        scale=grouped(scale),
        biases=[] if bias is None else [grouped(bias)],
        epsilon=node.epsilon,
        dtype=x.dtype,
        work=_WORK_PER_ELEMENT * x.size,
    )


@kernel
def normalize_groups(
    k: Builder,
    x: Overwritable[InTensor],
    out: OutTensor,
    scale: InTensor,
    bias: InTensor,
    epsilon: Float,
    *,
    dtype: DType,
) -> None:
    """Standardises each row, a group of one image. Then scale[group, plane] and its bias apply."""
    groups, planes = scale.shape
    area = x.shape[1] // planes
    for line in each_line(k, x):
        centre, factor, shift = standardizer(line, x, epsilon)
        with k.loop(planes) as plane:
            which = line.outer % groups, plane
            slope, intercept = factor * scale[which], shift * scale[which] + bias[which]
            for at in map(line.at, k.chunks((plane + 1) * area, x.lanes, plane * area)):
                out[at] = multiply_add(x[at] - centre, slope, intercept)


@lowers(InstanceNormalization, GroupNormalization)
def lower_channel_normalization(
    node: ChannelNormalization, context: LoweringContext, x: Entry, scale: Entry, bias: Entry
) -> Lowered:
    require_dtype(x, FLOATS)
    if node.precision(x.dtype) != x.dtype:
        decline("its stash_type is not its input's type")
    groups: Any = node.groups(scale.size)
    rows = Shaped(x, (x.shape[0] * groups, math.prod(x.shape[1:]) // groups, 1), (None, None, 1))
    by_group = shaped(scale, groups, scale.size // groups)
    return normalize_groups(
        x=rows,
        out=rows.of(context.out),
        scale=by_group,
        bias=by_group.of(bias),
        epsilon=node.epsilon,
        dtype=x.dtype,
        work=_WORK_PER_ELEMENT * x.size,
    )


@kernel
def divide_by_root_mean_square(
    k: Builder,
    x: Overwritable[InTensor],
    out: OutTensor,
    scale: InTensor,
    epsilon: Float,
    *,
    dtype: DType,
) -> None:
    """x / sqrt(mean(x ** 2) + epsilon) * scale, along each row."""
    share = 1 / x.shape[1].astype(FLOAT64)
    for line in each_line(k, x):
        mean_square = sum_of_squares(line, x) * share
        factor = 1 / (mean_square.astype(dtype) + epsilon).apply("sqrt")
        for at in line:
            out[at] = x[at] * factor * scale[at.position]


@lowers(RMSNormalization)
def lower_rms_normalization(
    node: RMSNormalization, context: LoweringContext, x: Entry, scale: Entry
) -> Lowered:
    require_dtype(x, FLOATS)
    if not x.dtype == scale.dtype == node.precision(x.dtype):
        decline("its input, its scale and its stash_type differ in type")
    if not _has_one_for_each_column(scale, x.shape[node.axis :]):
        decline("its scale is broadcast along the normalised axes")
    rows = around(x, node.axis, x.rank)
    return divide_by_root_mean_square(
        x=rows,
        out=rows.of(context.out),
        scale=grouped(scale),
        epsilon=node.epsilon,
        dtype=x.dtype,
        work=_WORK_PER_ELEMENT * x.size,
    )


@kernel
def divide_by_norm(
    k: Builder, x: Overwritable[InTensor], out: OutTensor, *, dtype: DType, order: int
) -> None:
    """Divides each x[outer, :, inner] by its norm. Where that is zero, so is the result."""
    for line in each_line(k, x):
        norm = sum_of_sizes(line, x) if order == 1 else sum_of_squares(line, x).apply("sqrt")
        divisor = (norm == 0).where(math.inf, norm).astype(dtype)
        for at in line:
            out[at] = x[at] / divisor


@lowers(LpNormalization)
def lower_lp_normalization(node: LpNormalization, context: LoweringContext, x: Entry) -> Lowered:
    require_dtype(x, FLOATS)
    lines = lines_of(x, node.axis % x.rank)
    return divide_by_norm(
        x=lines,
        out=lines.of(context.out),
        dtype=x.dtype,
        order=node.p,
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
        centring = as_formula(lambda x, mean: x - mean)
        calls.append(elementwise_call(centring, [source, statistic], out))
    if node.normalize_variance:
        epsilon = context.constant(np.array(node.epsilon, x.dtype))
        formula = as_formula(lambda x, deviation, epsilon: x / (deviation + epsilon))
        calls += reduction_calls("RootMeanSquare", context, out, axes, statistic)
        calls.append(elementwise_call(formula, [out, statistic, epsilon], out))
    return calls
