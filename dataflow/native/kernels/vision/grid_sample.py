"""GridSample."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.parameters import In, Int, Out
from dataflow.native.codegen.values import Value
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.declining import decline, require_dtype
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.vision.sampler import (
    PointSampler,
    SampledImages,
    Tap,
    as_index,
    crossed,
    prepare_images,
    require_samplable,
)
from nodes.vision.interpolation import CUBIC_SLOPE
from nodes.vision.sampling import FAR, GridSample
from tensor_map.dtypes import FLOAT64, DType
from tensor_map.memory.entries import Entry
from tensor_map.sizes.dimensions import ceiling_divide

_TAPS_PER_AXIS = {"nearest": 1, "linear": 2, "cubic": 4}
_MOST_TAPS = 16  # each is spelled out in the code
_WORK_PER_TAP = 8


class Style(NamedTuple):
    mode: str
    padding: str
    aligns_corners: bool


@kernel
def grid_sample(
    k: Builder,
    images: SampledImages,
    grid: In,
    out: Out,
    batch: Int,
    points: Int,
    sizes: list[Int],
    *,
    dtype: DType,
    style: Style,
    channels_last: bool,
) -> None:
    """out[image, channel, point] is read at grid[image, point], whose last axis comes first."""
    sampler, rank = PointSampler(k, images, channels_last), len(sizes)
    lanes = sampler.lanes
    vectors = ceiling_divide(points, lanes)
    with k.loop(*k.share(batch * vectors)) as job:
        image, first = job // vectors, job % vectors * lanes
        count = (points - first).at_most(lanes)
        mask = k.first_lanes(count * rank, lanes * rank)
        mixed = (grid + (image * points + first) * rank).load(lanes * rank, mask)
        axes = [
            _taps(mixed.shuffle(list(range(rank - 1 - axis, lanes * rank, rank))), size, style)
            for axis, size in enumerate(sizes)
        ]
        sampler.sample(
            image,
            crossed(axes, sizes),
            count,
            lambda terms, _: functools.reduce(Value.__add__, terms),
        )
        sampler.store(out + (image * images.channels * points + first), points, count)


def _taps(coordinates: Value, size: Value, style: Style) -> list[Tap]:
    """Along one axis, for coordinates that run from -1 to 1 over it."""
    length = size.astype(coordinates.dtype)
    if style.aligns_corners:
        points = (coordinates + 1) / 2 * (length - 1)
    else:
        points = ((coordinates + 1) * length - 1) / 2
    points = (points > -FAR).where(points, -FAR).at_most(FAR)  # NaN too goes far outside
    if style.mode == "nearest":
        whole = points.apply("rint")
        return [_padded(whole, whole * 0 + 1, length, style)]
    below = points.apply("floor")
    share = points - below
    weights = {0: 1 - share, 1: share}
    if style.mode == "cubic":
        weights = {-1: _far(1 + share), 0: _near(share), 1: _near(1 - share), 2: _far(2 - share)}
    return [_padded(below + step, weight, length, style) for step, weight in weights.items()]


def _near(distance: Value) -> Value:
    """Keys' cubic filter within one pixel; `_far` is from there to two."""
    return (distance - 1) * ((CUBIC_SLOPE + 2) * distance * distance - distance - 1)


def _far(distance: Value) -> Value:
    return CUBIC_SLOPE * (distance - 1) * (distance - 2) * (distance - 2)


def _padded(position: Value, weight: Value, length: Value, style: Style) -> Tap:
    if style.padding == "reflection":
        wide = position.astype(FLOAT64)  # in which the remainder of a far position is exact
        period = (2 * (length.astype(FLOAT64) - int(style.aligns_corners))).at_least(1)
        wrapped = wide - (wide / period).apply("floor") * period
        mirrored = period - wrapped - int(not style.aligns_corners)
        return Tap(as_index(wrapped.at_most(mirrored)), weight)
    clamped = position.at_least(0).at_most(length - 1)
    return Tap(as_index(clamped), weight, clamped == position if style.padding == "zeros" else None)


@lowers(GridSample)
def lower_grid_sample(node: GridSample, context: LoweringContext, x: Entry, grid: Entry) -> Lowered:
    style = Style(node.mode.removeprefix("bi"), node.padding_mode, node.align_corners)
    taps = _TAPS_PER_AXIS[style.mode] ** (x.rank - 2)
    require_samplable(x)
    require_dtype(grid, [x.dtype])
    if taps > _MOST_TAPS or x.rank > 5:
        decline(f"its kernel does not take mode {style.mode} in {x.rank - 2} axes")
    batch, points = x.shape[0], math.prod(grid.shape[1:-1])
    calls, images = prepare_images(context, x, batch * points * taps)
    call = grid_sample(
        **images,
        grid=grid,
        out=context.out,
        batch=batch,
        points=points,
        sizes=list(x.shape[2:]),
        dtype=x.dtype,
        style=style,
        work=context.out.size * taps * _WORK_PER_TAP,
    )
    return [*calls, call]
