"""Resize and Upsample, an axis at a time. Each run makes its own tables, so a plan holds none."""

from __future__ import annotations

import math
from typing import Annotated, NamedTuple

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.dtypes import FLOATS, NUMBERS
from dataflow.native.codegen.parameters import Float, In, Int, MaybeIn, MaybeOut, Out, Record
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.codegen.vector_math import multiply_add
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.declining import decline, require_dtype
from dataflow.native.jit.calls import Call
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.tensor.copies import strided_copy
from nodes.vision.resampling import Sampling
from nodes.vision.resize import Resize, Upsample
from tensor_map.dimensions import ceiling_divide
from tensor_map.dtypes import FLOAT32, FLOAT64, INT64, DType
from tensor_map.entries import Entry

_WORK_PER_TAP = 4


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
    inner: Int,
    taps: Int,
    offsets: Annotated[Out, INT64],
    weights: MaybeOut,
    *,
    dtype: DType,
    real: DType,
    is_scaled: bool,
    rounding: str | None,
    filter: Filter | None,
) -> None:
    """The tables [size, taps] of `resample`, as `Sampling.points` and `Resize` compute them."""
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

        total = k.variable(k.constant(0, FLOAT64))
        with k.loop(taps) as tap:
            total.value += weight_of(tap)
        with k.loop(taps) as tap:
            offsets[position * taps + tap] = (first + tap).at_least(0).at_most(last) * inner
            share = weight_of(tap) / (total.value == 0).where(1, total.value)
            weights[position * taps + tap] = share.astype(dtype)

    with k.loop(points.size) as position:
        point = (position.astype(real) + shift) * points.multiplier.astype(real) / divisor + offset
        if filter is None:
            index = _nearest(point.astype(FLOAT64), rounding)
            offsets[position] = index.at_least(0).at_most(last) * inner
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


@kernel
def resample(
    k: Builder,
    x: In,
    out: Out,
    offsets: Annotated[In, INT64],
    weights: MaybeIn,
    outer: Int,
    length: Int,
    size: Int,
    inner: Int,
    taps: Int,
    *,
    dtype: DType,
    is_weighted: bool,
) -> None:
    """From [outer, length, inner] to [outer, size, inner]. The tables are [size, taps]."""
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
    with k.loop(first // size, ceiling_divide(stop, size)) as index:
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
    out = context.out
    require_dtype(x, (NUMBERS if node.mode == "nearest" else FLOATS))
    specs = [None if entry is None else entry.tensor for entry in arguments]
    samplings = node.samplings(x.tensor, *specs)
    if any(one.crop is not None for one in samplings):
        decline("its kernel does not crop, as tf_crop_and_resize asks")
    if not samplings:
        resample.compile_ahead(dtype=x.dtype, is_weighted=node.mode != "nearest")
        return strided_copy(x.dtype, (x.size,), x, (1,), out)
    # Shrinking comes first, and the short runs of the last axes before the others have grown.
    samplings.sort(key=lambda one: (one.size >= one.length, -one.axis))
    calls: list[Call] = []
    for one in samplings:
        shape = (*x.shape[: one.axis], one.size, *x.shape[one.axis + 1 :])
        target = out if one is samplings[-1] else context.scratch(shape, x.dtype)
        calls += _along_one_axis(node, context, one, x, target)
        x = target
    return calls


def _along_one_axis(
    node: Resize, context: LoweringContext, sampling: Sampling, x: Entry, out: Entry
) -> list[Call]:
    is_weighted, taps = node.mode != "nearest", node.taps(sampling)
    inner = math.prod(x.shape[sampling.axis + 1 :])
    offsets = context.scratch((sampling.size, taps), INT64)
    weights = context.scratch((sampling.size, taps), x.dtype) if is_weighted else None
    filter = Filter(node.mode, node.cubic_coeff_a, node.antialias, node.exclude_outside)
    tables = tabulate(
        points=Points(**{name: getattr(sampling, name) for name in Points.__annotations__}),
        inner=inner,
        taps=taps,
        offsets=offsets,
        weights=weights,
        dtype=x.dtype if is_weighted else FLOAT32,
        real=sampling.real,
        is_scaled=sampling.is_scaled,
        rounding=None if is_weighted else node.rounding(sampling),
        filter=filter if is_weighted else None,
    )
    samples = resample(
        x=x,
        out=out,
        offsets=offsets,
        weights=weights,
        outer=math.prod(x.shape[: sampling.axis]),
        length=sampling.length,
        size=sampling.size,
        inner=inner,
        taps=taps,
        dtype=x.dtype,
        is_weighted=is_weighted,
        work=_WORK_PER_TAP * taps * out.size,
    )
    return [tables, samples]
