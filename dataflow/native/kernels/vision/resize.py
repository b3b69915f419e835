"""Resize and Upsample, an axis at a time. Each run makes its own tables, so a plan holds none."""

from __future__ import annotations

from collections.abc import Iterator
from operator import attrgetter
from typing import Annotated, Any, NamedTuple

import numpy as np

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.dtypes import FLOATS, INTEGERS, NUMBERS
from dataflow.native.codegen.expressions import as_formula
from dataflow.native.codegen.loops import each, each_index, total
from dataflow.native.codegen.parameters import (
    AnyTensor,
    Float,
    Int,
    InTensor,
    OutTensor,
    Record,
)
from dataflow.native.codegen.tensors import Tensor
from dataflow.native.codegen.values import Value
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.declining import decline, require_dtype
from dataflow.native.jit.calls import Call, Shaped
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.elementwise.loops import elementwise_call
from dataflow.native.kernels.shapes import around, scratch_like
from dataflow.native.kernels.tensor.copies import strided_copy
from nodes.vision.resampling import Sampling
from nodes.vision.resize import Resize, Upsample
from tensor_map.dtypes import FLOAT32, FLOAT64, INT64, DType
from tensor_map.memory.entries import Entry

_WORK_PER_TAP = 4
_AXIS = attrgetter("axis")
_SMALL_INTEGERS = frozenset(dtype for dtype in INTEGERS if dtype.itemsize <= 2)


class Points(Record):
    """The numbers of a `Sampling`."""

    length: Int
    size: Int
    twice_shift: Int
    twice_offset: Int
    multiplier: Int
    divisor: Int
    scale: Annotated[Float, FLOAT64]
    outputs: Int
    inputs: Int

    def ratio(self) -> Value:
        return self.outputs.astype(FLOAT64) * self.scale / self.inputs.astype(FLOAT64)


class Filter(NamedTuple):
    mode: str
    cubic_coeff_a: float
    antialias: bool
    exclude_outside: bool


@kernel
def tabulate(
    k: Builder,
    points: Points,
    sources: Annotated[OutTensor, INT64],
    weights: OutTensor,
    *,
    dtype: DType,
    real: DType,
    is_scaled: bool,
    rounding: str | None,
    filter: Filter | None,
) -> None:
    """The tables [taps, size] of `resample`, as `Sampling.points` and `Resize` compute them."""
    taps = sources.shape[0]
    scale = points.scale.astype(real) if is_scaled else 1
    shift, offset = (twice.astype(real) / 2 for twice in (points.twice_shift, points.twice_offset))
    divisor, last = points.divisor.astype(real) * scale, points.length - 1

    def weigh(position: Value, point: Value, filter: Filter) -> None:
        narrowing = k.constant(1, FLOAT64)
        if filter.antialias:
            narrowing = points.ratio().at_most(1)
        first = point.apply("floor").astype(INT64) + 1 - taps // 2

        def weight_of(tap: Value) -> Value:
            index = first + tap
            weight = _weight(abs((index.astype(FLOAT64) - point) * narrowing), filter)
            is_outside = (index < 0) | (index > last)
            return is_outside.where(0, weight) if filter.exclude_outside else weight

        whole = total(k, taps, weight_of)
        with k.loop(taps) as tap:
            sources[tap, position] = (first + tap).at_least(0).at_most(last)
            share = weight_of(tap) / (whole == 0).where(1, whole)
            weights[tap, position] = share.astype(dtype)

    with k.loop(points.size) as position:
        point = (position.astype(real) + shift) * points.multiplier.astype(real) / divisor + offset
        if filter is None:
            index = _nearest(point.astype(FLOAT64), rounding)
            sources[0, position] = index.at_least(0).at_most(last)
        else:
            weigh(position, point.astype(FLOAT64), filter)


def _nearest(point: Value, rounding: str | None) -> Value:
    shift = {"round_prefer_floor": -0.5, "round_prefer_ceil": 0.5}.get(rounding or "", 0)
    upwards = rounding in ("ceil", "round_prefer_floor")
    return (point + shift).apply("ceil" if upwards else "floor").astype(INT64)


def _weight(distance: Value, filter: Filter) -> Value:
    if filter.mode == "linear":
        return (1 - distance).at_least(0)
    a = filter.cubic_coeff_a
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * a
    return (distance <= 1).where(near, (distance < 2).where(far, 0))


def _each_place(k: Builder, out: Tensor) -> Iterator[tuple[Any, ...]]:
    """Like `each`, but a few inner elements, such as a pixel's colours, are read in one load."""
    if out.fixed[2] in (None, 1):
        return each(k, out)
    return ((*place, slice(None)) for place in each_index(k, *out.shape[:2]))


@kernel
def resample(
    k: Builder,
    x: AnyTensor,
    sources: Annotated[InTensor, INT64],
    weights: InTensor,
    out: OutTensor,
    *,
    dtype: DType,
) -> None:
    """Each position along the middle axis is a weighted sum of some of those in `x`."""
    taps = sources.fixed[0] or sources.shape[0]
    for outer, position, inner in _each_place(k, out):
        out[outer, position, inner] = total(
            k,
            taps,
            lambda tap: (
                x[outer, sources[tap, position], inner].astype(dtype) * weights[tap, position]
            ),
        )


@kernel
def pick_nearest(
    k: Builder, x: InTensor, sources: Annotated[InTensor, INT64], out: OutTensor, *, dtype: DType
) -> None:
    for outer, position, inner in _each_place(k, out):
        out[outer, position, inner] = x[outer, sources[0, position], inner]


@lowers(Resize, Upsample)
def lower_resize(
    node: Resize, context: LoweringContext, x: Entry, *arguments: Entry | None
) -> Lowered:
    out = context.out
    truncates = node.mode == "linear" and not node.antialias and x.dtype in _SMALL_INTEGERS
    if not truncates:
        require_dtype(x, NUMBERS if node.mode == "nearest" else FLOATS)
    specs = [None if entry is None else entry.tensor for entry in arguments]
    samplings = node.samplings(x.tensor, *specs)
    if any(one.crop is not None for one in samplings):
        decline("its kernel does not crop, as tf_crop_and_resize asks")
    if not samplings:
        return strided_copy(x.dtype, (x.size,), x, (1,), out)
    # Shrinking comes first. The last axes are read lane by lane, so they go where least is left.
    shrinking = [one for one in samplings if one.size < one.length]
    growing = [one for one in samplings if one.size >= one.length]
    samplings = sorted(shrinking, key=_AXIS) + sorted(growing, key=_AXIS, reverse=True)
    calls: list[Call] = []
    dtype = FLOAT64 if truncates else x.dtype
    for one in samplings:
        is_last = one is samplings[-1] and not truncates
        target = out if is_last else scratch_like(context, x, [one.axis], out, dtype)
        calls += _along_one_axis(node, context, one, x, target)
        x = target
    return [*calls, _truncation(context, x)] if truncates else calls


def _truncation(context: LoweringContext, x: Entry) -> Call:
    """After rounding to six decimals, as in the NumPy step, so that 4.9999999999 gives 5."""
    out, million = context.out, context.constant(np.array(1e6))
    formula = as_formula(
        lambda x, million: ((x * million).apply("Round") / million).astype(out.dtype)
    )
    return elementwise_call(formula, [x, million], out)


def _along_one_axis(
    node: Resize, context: LoweringContext, sampling: Sampling, x: Entry, out: Entry
) -> list[Call]:
    is_weighted, taps = node.mode != "nearest", node.taps(sampling)
    fixed_taps = taps if is_weighted and not node.antialias else None
    sources = Shaped(
        context.scratch((taps, sampling.size), INT64), (taps, sampling.size), (fixed_taps, None)
    )
    weights = sources.of(context.scratch(sources.shape, out.dtype if is_weighted else FLOAT32))
    filter = Filter(node.mode, node.cubic_coeff_a, node.antialias, node.exclude_outside)
    tables = tabulate(
        points=Points(**{name: getattr(sampling, name) for name in Points.__annotations__}),
        sources=sources,
        weights=weights,
        dtype=weights.elements.dtype,
        real=sampling.real,
        is_scaled=sampling.is_scaled,
        rounding=None if is_weighted else node.rounding(sampling),
        filter=filter if is_weighted else None,
    )
    lines, work = around(x, sampling.axis), _WORK_PER_TAP * taps * out.size
    shared = {"x": lines, "sources": sources, "out": lines.resized(1, sampling.size).of(out)}
    if is_weighted:
        return [tables, resample(**shared, weights=weights, dtype=out.dtype, work=work)]
    return [tables, pick_nearest(**shared, dtype=x.dtype, work=work)]
