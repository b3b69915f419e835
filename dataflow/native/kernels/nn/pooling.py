"""Pools, an axis at a time, which costs the sum of a window's sizes and not their product.

It serves any layout and any count of channels. Images that the layout pass has given many channels
last are left to `convolution/depthwise.py`, which reads them once.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import Annotated, NamedTuple

import numpy as np

from dataflow.native.codegen.builder import Builder, Chunk
from dataflow.native.codegen.dtypes import FLOATS, INTEGERS
from dataflow.native.codegen.expressions import as_formula
from dataflow.native.codegen.loops import each, each_index, fold, total
from dataflow.native.codegen.parameters import Int, InTensor, OutTensor, Record
from dataflow.native.codegen.tensors import FEW, Padded, Tensor
from dataflow.native.codegen.values import Value
from dataflow.native.codegen.vector_math import maximum
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.declining import decline, decline_empty, require_dtype
from dataflow.native.jit.calls import Call, Shaped
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.elementwise.loops import elementwise_call
from dataflow.native.kernels.shapes import few_along, grouped, scratch_like, shaped
from nodes.nn.pooling import AveragePool, LpPool, MaxPool, Pool
from nodes.reduction.reductions import extremes_of
from nodes.support.windows import Slide
from tensor_map.dtypes import INT64, DType
from tensor_map.memory.entries import Entry

_WORK_PER_TAP = 3
_WORK_PER_SEARCHED_TAP = 32
_MOST_UNROLLED = 9  # taps


class Window(Record):
    """Tap `t` of output `o` is at `o * stride + t * dilation - before`."""

    taps: Int
    stride: Int
    dilation: Int
    before: Int

    @staticmethod
    def of(slide: Slide) -> Window:
        return Window(**{name: getattr(slide, name) for name in Window.__annotations__})


class Form(NamedTuple):
    """What a variant knows of its window. Where a number is None, it reads the `Window`'s."""

    taps: int | None
    stride: int | None
    is_inside: bool


@kernel
def pool(
    k: Builder,
    x: InTensor,
    out: OutTensor,
    window: Window,
    divisors: list[InTensor],
    *,
    dtype: DType,
    greatest: bool,
    form: Form,
) -> None:
    """Each window's sum along x[plane, earlier, :, inner], or its `greatest`.

    A mean's last pass has `divisors`: the counts of taps along its own axis, and along those
    `earlier`. It divides once, so that a mean of an exact sum is rounded once.
    """
    combine, neutral = (maximum, extremes_of(dtype)[0]) if greatest else (Value.__add__, 0)
    stride = form.stride or window.stride
    for plane, earlier, position, inner in each(k, out):
        first = position * stride - window.before

        def reduce(source: Tensor | Padded, taps: Value | int) -> None:
            result = fold(
                k,
                taps,
                lambda tap: source[plane, earlier, first + window.dilation * tap, inner],
                combine,
                neutral,
            )
            if divisors:
                result /= divisors[0][position] * divisors[1][earlier]
            out[plane, earlier, position, inner] = result

        cases: Iterable[bool] = [form.is_inside]
        if not form.is_inside and (form.stride or not isinstance(first, Chunk)):
            cases = k.either(_lies_inside(first, window, x.shape[2]))
        for is_inside in cases:
            if is_inside:
                reduce(x, form.taps or window.taps)
            else:
                reduce(x.padded(axis=2, fill=neutral), form.taps or window.taps)


def _lies_inside(first: Value | Chunk, window: Window, size: Value) -> Value:
    """Whether the windows that start there miss the padding."""
    low = high = first.start if isinstance(first, Chunk) else first
    if isinstance(first, Chunk):
        high = low + first.step * (first.lanes - 1)
    return (low >= 0) & (high + (window.taps - 1) * window.dilation < size)


@kernel
def locate_maxima(
    k: Builder,
    x: InTensor,
    maxima: InTensor,
    indices: Annotated[OutTensor, INT64],
    windows: list[Window],
    steps: list[Int],
    *,
    dtype: DType,
) -> None:
    """The number of each window's first maximum or NaN, where each axis of `x` counts `steps`."""
    for plane, *place in each_index(k, *indices.shape):
        found, peak, spot = k.variable(-1), maxima[plane, *place], [plane]
        with ExitStack() as loops:
            for window, position, size in zip(windows, place, x.shape[1:], strict=True):
                countdown = window.taps - 1 - loops.enter_context(k.loop(window.taps))
                spot.append(position * window.stride - window.before + countdown * window.dilation)
                loops.enter_context(k.when((spot[-1] >= 0) & (spot[-1] < size)))
            number = sum(index * step for index, step in zip(spot, steps, strict=True))
            value = x[*spot]
            found.value = ((value == peak) | (value != value)).where(number, found.value)
        indices[plane, *place] = found.value


@kernel
def count_taps(
    k: Builder,
    factors: InTensor,
    counts: OutTensor,
    window: Window,
    first: Int,
    stop: Int,
    *,
    dtype: DType,
) -> None:
    """How many of each window's taps lie from `first` to `stop`, times each of the `factors`.

    A window with none counts as one.
    """

    def counts_as(index: Value) -> Value:
        return ((index >= first) & (index < stop)).astype(dtype)

    with k.loop(counts.shape[1]) as position:
        start = position * window.stride - window.before
        count = total(k, window.taps, lambda tap: counts_as(start + tap * window.dilation))
        with k.loop(counts.shape[0]) as row:
            counts[row, position] = factors[row] * count.at_least(1)


def has_few_channels(x: Entry) -> bool:
    """For an image with its channels last: whether they leave most of a vector empty."""
    return not x.varies[-1] and x.shape[-1] < FEW


def pooling_calls(
    node: Pool, context: LoweringContext, x: Entry, first_axis: int = 2
) -> list[Call]:
    """The spatial axes of `x` start at `first_axis`. The last is slowest, so it goes last."""
    require_dtype(x, FLOATS | INTEGERS)
    if context.outputs[0] is None:
        decline("its kernel makes no indices without their maxima")
    if not x.size:
        decline_empty()
    out, axes = context.out, range(first_axis, first_axis + len(node.kernel_shape))
    slides = node.slides([x.shape[axis] for axis in axes], node.kernel_shape)
    calls: list[Call] = []
    divisors = []
    if isinstance(node, AveragePool):
        for some in (slides[-1:], slides[:-1]):
            counting, counts = _counts(node, context, some)
            calls += counting
            divisors.append(counts)
    for axis, slide in zip(axes, slides, strict=True):
        target = out if axis == axes[-1] else scratch_like(context, x, [axis], out)
        divides = bool(divisors) and target is out
        lines, along = _lines_to_pool(x, axis, slide, first_axis if divides else None)
        call = pool(
            x=lines,
            out=lines.resized(2, along.outputs).of(target),
            window=Window.of(along),
            divisors=divisors if divides else [],
            dtype=x.dtype,
            greatest=isinstance(node, MaxPool),
            form=_form_of(node, slide, is_last_axis=lines.fixed[3] == 1),
            work=_WORK_PER_TAP * slide.taps * target.size,
        )
        calls.append(call)
        x = target
    return calls


def _lines_to_pool(x: Entry, axis: int, slide: Slide, earlier: int | None) -> tuple[Shaped, Slide]:
    """The `x` of `pool`, and its windows. Only a pass that divides has a first `earlier` axis."""
    few = few_along(x, range(axis + 1, x.rank))
    if earlier is not None:
        return grouped(x, earlier, axis, axis + 1)._replace(fixed=(None, None, None, few)), slide
    if slide.stride > 1:
        return grouped(x, axis, axis, axis + 1)._replace(fixed=(None, 1, None, few)), slide
    # Windows that start everywhere make the later axes part of one long line, with one tail.
    inner = math.prod(x.shape[axis + 1 :])
    along = slide._replace(
        dilation=slide.dilation * inner, before=slide.before * inner, outputs=slide.outputs * inner
    )
    return grouped(x, axis, axis, x.rank)._replace(fixed=(None, 1, None, 1)), along


def _counts(
    node: AveragePool, context: LoweringContext, slides: Sequence[Slide]
) -> tuple[list[Call], Shaped]:
    """For each output along these axes, its count of taps, after the calls that write them."""
    dtype, calls = context.out.dtype, []
    factors = shaped(np.ones(1, dtype), 1)
    for slide in slides:
        (rows,), (first, stop) = factors.shape, node.counted_positions(slide)
        counts, window = context.scratch((rows, slide.outputs), dtype), Window.of(slide)
        calls.append(
            count_taps(
                factors=factors, counts=counts, window=window, first=first, stop=stop, dtype=dtype
            )
        )
        factors = grouped(counts)
    return calls, factors


def _form_of(node: Pool, slide: Slide, is_last_axis: bool) -> Form:
    """Along the last axis, only a known stride makes a vector of taps one load."""
    stride = slide.stride if is_last_axis and slide.stride <= FEW else None
    is_padded = any(node.pads) or node.auto_pad.startswith("SAME") or node.ceil_mode
    is_inside = not is_padded and (stride is not None or not is_last_axis)
    return Form(slide.taps if slide.taps <= _MOST_UNROLLED else None, stride, is_inside)


@lowers(MaxPool, AveragePool)
def lower_pool(node: Pool, context: LoweringContext, x: Entry) -> Lowered:
    calls = pooling_calls(node, context, x)
    if isinstance(node, MaxPool) and context.outputs[1] is not None:
        calls.append(_indices_call(node, x, context.out, context.outputs[1]))
    return calls


def _indices_call(node: MaxPool, x: Entry, maxima: Entry, indices: Entry) -> Call:
    sizes, axes = x.shape[2:], range(2, x.rank)
    faster = [x.shape[2:axis] if node.storage_order else x.shape[axis + 1 :] for axis in axes]
    return locate_maxima(
        x=grouped(x, *axes),
        maxima=grouped(maxima, *axes),
        indices=grouped(indices, *axes),
        windows=list(map(Window.of, node.slides(sizes, node.kernel_shape))),
        steps=list(map(math.prod, [sizes, *faster])),
        dtype=x.dtype,
        work=_WORK_PER_SEARCHED_TAP * math.prod(node.kernel_shape) * indices.size,
    )


@lowers(LpPool)
def lower_lp_pool(node: LpPool, context: LoweringContext, x: Entry) -> Lowered:
    require_dtype(x, FLOATS)
    out, powers = context.out, scratch_like(context, x, [], x)
    order, inverse = (context.constant(np.array(p, x.dtype)) for p in (node.p, 1 / node.p))
    raising = as_formula(lambda x, order: abs(x).power(order, 2 if node.p == 2 else None))
    rooting = as_formula(lambda total, inverse: total.power(inverse, 0.5 if node.p == 2 else None))
    return [
        elementwise_call(raising, [x, order], powers),
        *pooling_calls(node, context, powers),
        elementwise_call(rooting, [out, inverse], out),
    ]
