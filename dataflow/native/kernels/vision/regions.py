"""RoiAlign and MaxRoiPool. A vector's lanes are bins of one region, which take as many samples."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.parameters import AnyTensor, Float, Int, InTensor, OutTensor
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.codegen.vector_math import across, maximum
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.declining import decline, require_dtype
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.shapes import grouped
from dataflow.native.kernels.vision.sampler import (
    PointSampler,
    SampledImages,
    Tap,
    as_index,
    prepare_images,
    unravelled,
)
from nodes.vision.regions import MaxRoiPool, RoiAlign, UncentredRoiAlign
from tensor_map.dtypes import INT32, INT64, DType
from tensor_map.memory.entries import Entry

_MOST_SAMPLES = 1 << 24  # in one region; a larger one is left to NumPy, which checks its memory
_USUAL_RATIO = 2  # samples along a bin, where their number follows the region's size
_NEIGHBOURS = 4


class RegionAxis(NamedTuple):
    """How a region is cut up along the height or the width."""

    start: Value
    step: Value  # from bin to bin
    samples: Value  # in each bin, as a float
    size: Value  # of the image

    def taps(self, bins: Value, sample: Value) -> list[Tap]:
        """The pixels before and after this sample of each bin."""
        dtype = self.step.dtype
        length = self.size.astype(dtype)
        within = (sample.astype(dtype) + 0.5) * self.step / self.samples
        points = self.start + bins.astype(dtype) * self.step + within
        is_inside = (points >= -1) & (points <= length)
        points = (points > 0).where(points, 0).at_most(length - 1)
        before = as_index(points)
        share = points - before.astype(dtype)
        after = (before + 1).at_most((self.size - 1).astype(INT32))
        return [Tap(before, is_inside.where(1 - share, 0)), Tap(after, is_inside.where(share, 0))]


@kernel
def roi_align(
    k: Builder,
    images: SampledImages,
    corners: InTensor,
    batch_indices: AnyTensor,
    out: OutTensor,
    bins: list[Int],
    scale: Float,
    ratio: Int,
    *,
    dtype: DType,
    is_centred: bool,
    takes_maximum: bool,
    channels_last: bool,
) -> None:
    """out[region, channel, bin] is the mean or the maximum of that bin's samples."""
    sampler, zero = PointSampler(k, images, out, channels_last), k.constant(0, dtype)

    def cut(region: Value, axis: int) -> RegionAxis:
        start, end = (corners[region, n - axis] * scale - 0.5 * is_centred for n in (1, 3))
        extent = end - start
        k.fail_if(~(abs(extent) < math.inf))
        step = (extent if is_centred else extent.at_least(1)) / bins[axis].astype(dtype)
        samples = (ratio > 0).where(ratio.astype(dtype), step.apply("ceil").at_least(0))
        return RegionAxis(start, step, samples, images.sizes[axis])

    for region, some in sampler.each_vector():
        image = batch_indices[region].astype(INT64)
        k.fail_if((image < 0) | (image >= images.pixels.shape[0]))
        down, along = cut(region, 0), cut(region, 1)
        samples = down.samples * along.samples
        k.fail_if(~(samples * out.shape[2].astype(dtype) <= _MOST_SAMPLES))
        (rows, columns), share = unravelled(some, bins), 1 / samples

        def mean(terms: list[Value], place: Pointer) -> Value:
            return place.load(out.lanes) + functools.reduce(Value.__add__, terms) * share

        sampler.fill((samples > 0).where(-math.inf, zero) if takes_maximum else zero)
        with k.loop((samples > 0).where(down.samples, 0).astype(INT64)) as row_sample:
            upright = down.taps(rows, row_sample)
            with k.loop(along.samples.astype(INT64)) as column_sample:
                sideways = along.taps(columns, column_sample)
                sampler.sample(image, [upright, sideways], _greatest if takes_maximum else mean)


@kernel
def max_roi_pool(
    k: Builder,
    images: SampledImages,
    regions: InTensor,
    out: OutTensor,
    bins: list[Int],
    scale: Float,
    *,
    dtype: DType,
    channels_last: bool,
) -> None:
    """out[region, channel, bin] is the greatest pixel in that bin, or zero if it has none."""
    sampler, one = PointSampler(k, images, out, channels_last), k.constant(1, dtype)

    def each_tap(region: Value, axis: int, own: Value) -> Iterator[Tap]:
        """Along one axis, the pixels of the bins `own`. A narrower bin repeats its last."""
        corners = [regions[region, n - axis] * scale for n in (2, 4)]
        k.fail_if(~(abs(corners[1] - corners[0]) < math.inf))
        first, last = ((at + (one / 2).apply("copysign", at)).apply("trunc") for at in corners)
        step = (last - first + 1).at_least(1) / bins[axis].astype(dtype)
        edges = (
            (own.astype(dtype) * step).apply("floor"),
            ((own + 1).astype(dtype) * step).apply("ceil"),
        )
        length = images.sizes[axis].astype(dtype)
        start, end = (as_index((edge + first).at_least(0).at_most(length)) for edge in edges)
        with k.loop(across(end - start, maximum).astype(INT64).at_least(1)) as pixel:
            yield Tap(
                (start + pixel.astype(INT32)).at_most(end - 1).at_least(0),
                one.splat(own.lanes),
                end > start,
            )

    for region, some in sampler.each_vector():
        image = regions[region, 0]
        k.fail_if(~((image >= 0) & (image.astype(INT64) < images.pixels.shape[0])))
        rows, columns = unravelled(some, bins)
        sampler.fill(k.constant(-math.inf, dtype))
        for row in each_tap(region, 0, rows):
            for column in each_tap(region, 1, columns):
                sampler.sample(image.astype(INT64), [[row], [column]], _greatest)


def _greatest(terms: list[Value], place: Pointer) -> Value:
    return functools.reduce(maximum, terms, place.load(terms[0].lanes))


@lowers(RoiAlign, UncentredRoiAlign)
def lower_roi_align(
    node: RoiAlign, context: LoweringContext, x: Entry, rois: Entry, batch_indices: Entry
) -> Lowered:
    count, _, *bins = context.out.shape
    taps = count * math.prod(bins) * (node.sampling_ratio or _USUAL_RATIO) ** 2 * _NEIGHBOURS
    if node.sampling_ratio**2 * math.prod(bins) > _MOST_SAMPLES:
        decline(f"a region takes more than {_MOST_SAMPLES} samples")
    calls, shared = prepare_images(context, x, taps)
    call = roi_align(
        **shared,
        corners=rois,
        batch_indices=batch_indices,
        out=grouped(context.out, 1, 2),
        bins=bins,
        scale=node.spatial_scale,
        ratio=node.sampling_ratio,
        is_centred=node.coordinate_transformation_mode == "half_pixel",
        takes_maximum=node.mode == "max",
    )
    return [*calls, call]


@lowers(MaxRoiPool)
def lower_max_roi_pool(
    node: MaxRoiPool, context: LoweringContext, x: Entry, rois: Entry
) -> Lowered:
    require_dtype(rois, [x.dtype])
    count, _, *bins = context.out.shape
    if math.prod(bins) > _MOST_SAMPLES:
        decline(f"a region takes more than {_MOST_SAMPLES} samples")
    calls, shared = prepare_images(context, x, count * math.prod(bins) * _USUAL_RATIO**2)
    out, scale = grouped(context.out, 1, 2), node.spatial_scale
    return [*calls, max_roi_pool(**shared, regions=rois, out=out, bins=bins, scale=scale)]
