"""ConvTranspose and Col2Im."""

from __future__ import annotations

import math
from collections.abc import Sequence

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.values import Value
from dataflow.native.context import FLOATS, Lowered, LoweringContext, lowers
from dataflow.native.jit.calls import Call
from dataflow.native.jit.compiler import legacy_kernel
from nodes.registry import make
from nodes.support.windows import Slide
from nodes.vision.conv_transpose import Col2Im, ConvTranspose
from tensor_map.dtypes import DType
from tensor_map.entries import Entry
from tensor_map.specs import TensorSpec, freeze


@legacy_kernel
def fold_planes(k: Builder, dtype: DType, rank: int, has_bias: bool) -> None:
    """Sums `[planes, *taps, *windows]` into `[planes, *sizes]`. Each axis gives a `Slide`."""
    columns, out, bias = k.pointers(dtype, 3)
    planes, channels, area, windows = k.integers(4)
    slides = [k.integers(len(Slide._fields)) for _ in range(rank)]

    def each_tap(plane: Value, tap: Value, offsets: list[Value]) -> None:
        if len(offsets) == rank:
            each_window(0, offsets, tap * windows, k.constant(0), plane)
            return
        _, taps, _, dilation, before, _, _ = slides[len(offsets)]
        with k.loop(taps) as index:
            each_tap(plane, tap * taps + index, [*offsets, index * dilation - before])

    def each_window(
        axis: int, offsets: list[Value], slab: Value, window: Value, place: Value
    ) -> None:
        if axis == rank:
            out[place] += columns[slab + window]
            return
        (size, _, stride, _, _, _, count), offset = slides[axis], offsets[axis]
        first = ((-offset).at_least(0) + stride - 1) // stride
        stop = (((size - offset).at_least(0) + stride - 1) // stride).at_most(count)
        window, place = window * count, place * size + offset
        with k.loop(first, stop) as index:
            each_window(axis + 1, offsets, slab, window + index, place + index * stride)

    with k.loop(*k.share(planes)) as plane:
        start = bias[plane % channels] if has_bias else k.constant(0, dtype)
        for chunk in k.chunks(area, k.target.lanes(dtype)):
            chunk.store(out + plane * area, start)
        each_tap(plane, plane, [])


def _fold(columns: Entry, slides: Sequence[Slide], bias: Entry | None, out: Entry) -> Call:
    images, channels, *sizes = out.shape
    counts = (images * channels, channels, math.prod(sizes), math.prod(s.outputs for s in slides))
    geometry = (number for slide in slides for number in slide)
    return fold_planes(out.dtype, len(slides), bias is not None)(
        columns, out, bias, *counts, *geometry, work=16 * columns.size
    )


@lowers(ConvTranspose)
def lower_conv_transpose(
    node: ConvTranspose,
    context: LoweringContext,
    x: Entry,
    weights: Entry,
    bias: Entry | None = None,
) -> Lowered:
    value, groups = weights.value, node.group
    if x.dtype not in FLOATS or value is None or not x.size:
        return None
    grouped = value.reshape(groups, len(value) // groups, -1)
    filters = context.weights.derived(
        value, ("transposed", groups), lambda: freeze(grouped.swapaxes(1, 2).copy())
    )
    images, area = x.shape[0], math.prod(x.shape[2:])
    pixels = x.view(TensorSpec(x.dtype, (images, groups, filters.shape[2], area)), 0, None)
    columns = context.scratch((images, *filters.shape[:2], area), x.dtype)
    product = make("MatMul", ["filters", "pixels"], ["columns"])
    calls = context.lower(product, [Entry(TensorSpec.of(filters)), pixels], [columns])
    slides = node.slides_on_output(x.shape[2:], weights.shape[2:], context.out.shape[2:])
    return calls and [*calls, _fold(columns, slides, bias, context.out)]


@lowers(Col2Im)
def lower_col2im(
    node: Col2Im, context: LoweringContext, x: Entry, image: Entry, block: Entry
) -> Lowered:
    taps = block.tensor.integers()
    if x.dtype not in FLOATS or taps is None:
        return None
    return _fold(x, node.slides(context.out.shape[2:], taps), None, context.out)
