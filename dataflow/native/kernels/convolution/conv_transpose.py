"""Col2Im, and the ConvTranspose that has too many phases or axes to be run as convolutions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.dtypes import FLOATS
from dataflow.native.codegen.parameters import In, Int, MaybeIn, Out
from dataflow.native.codegen.values import Value
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.declining import decline, require_dtype
from dataflow.native.jit.calls import Call
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.convolution.geometry import Sliding
from nodes.registry import make
from nodes.support.windows import Slide
from nodes.vision.conv_transpose import Col2Im, ConvTranspose
from tensor_map.dtypes import DType
from tensor_map.memory.entries import Entry
from tensor_map.sizes.dimensions import ceiling_divide
from tensor_map.sizes.specs import TensorSpec, freeze

_WORK_PER_ELEMENT = 16


class _Reach(NamedTuple):
    """One tap along one axis: its place in the first window, and the windows where it is inside."""

    sliding: Sliding
    offset: Value
    first: Value
    stop: Value

    @staticmethod
    def of(sliding: Sliding, tap: Value) -> _Reach:
        offset = tap * sliding.dilation - sliding.before
        first, stop = (
            ceiling_divide((edge - offset).at_least(0), sliding.stride)
            for edge in (0, sliding.size)
        )
        return _Reach(sliding, offset, first, stop.at_most(sliding.outputs))


@kernel
def fold_planes(
    k: Builder,
    columns: In,
    bias: MaybeIn,
    out: Out,
    planes: Int,
    channels: Int,
    slidings: list[Sliding],
    *,
    dtype: DType,
    is_dense: bool,
) -> None:
    """Sums `[planes, *taps, *windows]` into `[planes, *sizes]`, which start at their biases.

    It `is_dense` if the last axis has a stride of 1.
    """
    area = math.prod((sliding.size for sliding in slidings), start=k.constant(1))
    windows = math.prod((sliding.outputs for sliding in slidings), start=k.constant(1))

    def each_tap(plane: Value, tap: Value, reaches: list[_Reach]) -> None:
        if len(reaches) == len(slidings):
            each_window(reaches, tap * windows, k.constant(0), plane)
            return
        sliding = slidings[len(reaches)]
        with k.loop(sliding.taps) as index:
            each_tap(plane, tap * sliding.taps + index, [*reaches, _Reach.of(sliding, index)])

    def each_window(reaches: list[_Reach], slab: Value, window: Value, place: Value) -> None:
        (sliding, offset, first, stop), *inner = reaches
        window, place = window * sliding.outputs, place * sliding.size + offset
        if inner:
            with k.loop(first, stop) as index:
                each_window(inner, slab, window + index, place + index * sliding.stride)
            return
        sums, terms = out.apart(place), columns.apart(slab + window)
        if is_dense:
            lanes = k.target.lanes(dtype)
            whole = first + ((stop - first).at_least(0) & -lanes)
            with k.loop(first, whole, lanes) as index:
                (sums + index).store((sums + index).load(lanes) + (terms + index).load(lanes))
            first = whole
        with k.loop(first, stop) as index:
            sums[index * sliding.stride] += terms[index]

    with k.loop(*k.share(planes)) as plane:
        start = k.variable(k.constant(0, dtype))
        with k.when(bias.is_given):
            start.value = bias[plane % channels]
        for chunk in k.chunks(area, k.target.lanes(dtype)):
            chunk.store(out + plane * area, start.value)
        each_tap(plane, plane, [])


def _fold(columns: Entry, slides: Sequence[Slide], bias: Entry | None, out: Entry) -> Call:
    images, channels = out.shape[:2]
    return fold_planes(
        columns=columns,
        bias=bias,
        out=out,
        planes=images * channels,
        channels=channels,
        slidings=list(map(Sliding.of, slides)),
        dtype=out.dtype,
        is_dense=slides[-1].stride == 1,
        work=_WORK_PER_ELEMENT * columns.size,
    )


def folding_calls(
    node: ConvTranspose,
    context: LoweringContext,
    x: Entry,
    weights: Entry,
    bias: Entry | None = None,
) -> Lowered:
    """A product gives every tap of every window, and those are then summed."""
    value, groups = weights.value, node.group
    assert value is not None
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
    return [*calls, _fold(columns, slides, bias, context.out)]


@lowers(Col2Im)
def lower_col2im(
    node: Col2Im, context: LoweringContext, x: Entry, image: Entry, block: Entry
) -> Lowered:
    taps = block.tensor.integers()
    require_dtype(x, FLOATS)
    if taps is None:
        decline("its block_shape is not known before the run")
    return _fold(x, node.slides(context.out.shape[2:], taps), None, context.out)
