"""GridSample and its AffineGrid, and DeformConv, which samples its patches in the same way."""

from __future__ import annotations

import math
from typing import NamedTuple

from dataflow.native.codegen.builder import Builder, Chunk
from dataflow.native.codegen.dtypes import FLOATS
from dataflow.native.codegen.expressions import as_formula
from dataflow.native.codegen.loops import each_index
from dataflow.native.codegen.parameters import Int, InTensor, OutTensor
from dataflow.native.codegen.values import Value
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.declining import decline, require_dtype
from dataflow.native.jit.calls import Shaped
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.elementwise.loops import elementwise_call
from dataflow.native.kernels.nn.pooling import Window
from dataflow.native.kernels.shapes import grouped, shaped
from dataflow.native.kernels.vision.sampler import (
    LARGEST_PLANE,
    PointSampler,
    SampledImages,
    Tap,
    as_index,
    prepare_images,
    unravelled,
)
from nodes.registry import make
from nodes.vision.interpolation import CUBIC_SLOPE
from nodes.vision.sampling import FAR, AffineGrid, DeformConv, GridSample
from tensor_map.dtypes import FLOAT64, INT64, DType
from tensor_map.memory.entries import Entry
from tensor_map.sizes.specs import TensorSpec

_TAPS_PER_AXIS = {"nearest": 1, "linear": 2, "cubic": 4}
_MOST_TAPS = 16  # each is spelled out in the code
_MOST_AXES = 3


class Style(NamedTuple):
    mode: str
    padding: str
    aligns_corners: bool


@kernel
def grid_sample(
    k: Builder,
    images: SampledImages,
    grid: InTensor,
    out: OutTensor,
    *,
    dtype: DType,
    style: Style,
    channels_last: bool,
) -> None:
    """out[image, channel, point] is read at grid[image, point], whose last axis comes first."""
    sampler, rank = PointSampler(k, images, out, channels_last), len(images.sizes)
    for image, points in sampler.each_vector():
        mixed, axes = grid[image, points, :], []
        for axis, size in enumerate(images.sizes):
            from_edge = mixed.shuffle(list(range(rank - 1 - axis, mixed.lanes, rank))) + 1
            length = size.astype(dtype)
            if style.aligns_corners:
                axes.append(_taps(from_edge / 2 * (length - 1), length, style))
            else:
                axes.append(_taps((from_edge * length - 1) / 2, length, style))
        sampler.sample(image, axes)


@kernel
def deformed_patches(
    k: Builder,
    images: SampledImages,
    offsets: InTensor,
    masks: list[InTensor],
    patches: OutTensor,
    windows: list[Window],
    out_sizes: list[Int],
    *,
    dtype: DType,
    channels_last: bool,
) -> None:
    """patches[image, channel, tap, point] is read offsets[image, tap, :, point] from that tap."""
    sampler = PointSampler(k, images, patches, channels_last)
    style = Style("linear", "zeros", aligns_corners=False)
    for image, tap, points in sampler.each_vector():
        steps = unravelled(Chunk(tap, 1, None), [window.taps for window in windows])
        places, axes = unravelled(points, out_sizes), []
        for axis, window in enumerate(windows):
            start = steps[axis].astype(INT64) * window.dilation - window.before
            distance = places[axis].astype(FLOAT64) * window.stride.astype(FLOAT64)
            regular = (start.astype(FLOAT64) + distance).astype(dtype)
            moved = regular + offsets[image, tap, axis, points]
            axes.append(_taps(moved, images.sizes[axis].astype(dtype), style))
        for mask in masks:
            factor = mask[image, tap, points]
            axes[0] = [one._replace(weight=one.weight * factor) for one in axes[0]]
        sampler.sample(image, axes)


@kernel
def affine_grid(
    k: Builder, theta: InTensor, out: OutTensor, *, dtype: DType, aligns_corners: bool
) -> None:
    """out[image, *place] is theta[image] times the place's coordinates, last axis first, and 1."""
    rank = len(out.shape) - 2

    def coordinate(index: Value, size: Value) -> Value:
        last = (size - 1).astype(dtype)
        if aligns_corners:
            return 2 * index.astype(dtype) / last.at_least(1) - 1
        return (2 * index.astype(dtype) - last) / (last + 1)

    rows = Chunk(k.constant(0), rank, None)
    for image, *place in each_index(k, *out.shape[:rank]):
        *columns, shift = (theta[image, rows, column] for column in range(rank + 1))
        for axis, index in enumerate(place, 1):
            shift += columns[rank - axis] * coordinate(index, out.shape[axis])
        for points in k.chunks(out.shape[rank], out.lanes):
            across = coordinate(unravelled(points, [])[0], out.shape[rank])
            out[image, *place, points, :] = across.spread(rank * out.lanes) * columns[0] + shift


def _taps(points: Value, length: Value, style: Style) -> list[Tap]:
    """Along one axis, for points that count pixels."""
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
    require_dtype(grid, [x.dtype])
    if taps > _MOST_TAPS or x.rank - 2 > _MOST_AXES:
        decline(f"its kernel does not take mode {style.mode} in {x.rank - 2} axes")
    points = grouped(grid, 1, -1)._replace(fixed=(None, None, x.rank - 2))
    calls, shared = prepare_images(context, x, math.prod(grid.shape[:-1]) * taps)
    return [*calls, grid_sample(**shared, grid=points, out=grouped(context.out, 1, 2), style=style)]


@lowers(AffineGrid)
def lower_affine_grid(
    node: AffineGrid, context: LoweringContext, theta: Entry, size: Entry
) -> Lowered:
    require_dtype(theta, FLOATS)
    out, rank = context.out, context.out.rank - 2
    if out.shape[-2] >= LARGEST_PLANE:
        decline("its grid is too wide for the kernel's 32-bit positions")
    return affine_grid(
        theta=theta,
        out=Shaped(out, out.shape, (None,) * (rank + 1) + (rank,)),
        dtype=out.dtype,
        aligns_corners=node.align_corners,
        work=out.size,
    )


@lowers(DeformConv)
def lower_deform_conv(
    node: DeformConv,
    context: LoweringContext,
    x: Entry,
    weights: Entry,
    offset: Entry,
    bias: Entry | None = None,
    mask: Entry | None = None,
) -> Lowered:
    """The filters times the patches, as matrices for each group."""
    out, rank, groups = context.out, x.rank - 2, node.group
    for operand in (weights, offset, bias, mask):
        require_dtype(operand, [x.dtype])
    images, taps = x.shape[0] * node.offset_group, math.prod(weights.shape[2:])
    points, depth = math.prod(out.shape[2:]), math.prod(weights.shape[1:])
    if rank > _MOST_AXES or points >= LARGEST_PLANE:
        decline("its output has too many axes or pixels for the kernel")
    calls, shared = prepare_images(context, x, images * taps * points * 2**rank, node.offset_group)
    patches = context.scratch((x.shape[0], groups, depth, points), x.dtype)
    sampling = deformed_patches(
        **shared,
        offsets=shaped(offset, images, taps, rank, points),
        masks=[] if mask is None else [shaped(mask, images, taps, points)],
        patches=shaped(patches, images, x.shape[1] // node.offset_group, taps, points),
        windows=list(map(Window.of, node.slides(x.shape[2:], weights.shape[2:]))),
        out_sizes=list(out.shape[2:]),
    )

    def by_group(entry: Entry, columns: int, *batch: int) -> Entry:
        return entry.view(TensorSpec(x.dtype, (*batch, groups, out.shape[1] // groups, columns)))

    sums = by_group(out, points, x.shape[0])
    product = make("MatMul", ["filters", "patches"], ["sums"])
    calls += [sampling, *context.lower(product, [by_group(weights, depth), patches], [sums])]
    if bias is not None:
        calls.append(
            elementwise_call(
                as_formula(lambda sums, bias: sums + bias), [sums, by_group(bias, 1)], sums
            )
        )
    return calls
