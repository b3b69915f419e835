"""RoiAlign. A vector's lanes are the bins of one region, which all take as many samples."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.parameters import AnyIn, Float, In, Int, Out, Record
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.codegen.vector_math import maximum
from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.declining import decline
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
from nodes.vision.regions import RoiAlign, UncentredRoiAlign
from tensor_map.dtypes import INT32, INT64, DType
from tensor_map.memory.entries import Entry

_MOST_SAMPLES = 1 << 24  # in one region; a larger one is left to NumPy, which checks its memory
_USUAL_RATIO = 2  # samples along a bin, where their number follows the region's size
_NEIGHBOURS = 4
_WORK_PER_TAP = 8


class Regions(Record):
    corners: In  # left, top, right and bottom
    images: AnyIn
    count: Int
    scale: Float
    sampling_ratio: Int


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
    regions: Regions,
    out: Out,
    batch: Int,
    sizes: list[Int],
    bins: list[Int],
    *,
    dtype: DType,
    is_centred: bool,
    takes_maximum: bool,
    channels_last: bool,
) -> None:
    """out[region, channel, row, column] is the mean or the maximum of that bin's samples."""
    sampler, all_bins = PointSampler(k, images, channels_last), bins[0] * bins[1]
    lanes, zero = sampler.lanes, k.constant(0, dtype)
    with k.loop(*k.share(regions.count)) as region:
        image = regions.images[region].astype(INT64)
        k.fail_if((image < 0) | (image >= batch))
        corners = regions.corners + 4 * region
        down = _axis(k, regions, corners + 1, bins[0], sizes[0], is_centred)
        across = _axis(k, regions, corners, bins[1], sizes[1], is_centred)
        samples = down.samples * across.samples
        k.fail_if(~(samples * all_bins.astype(dtype) <= _MOST_SAMPLES))
        share = 1 / samples

        def combine(terms: list[Value], place: Pointer) -> Value:
            if takes_maximum:
                return functools.reduce(maximum, terms, place.load(lanes))
            return place.load(lanes) + functools.reduce(Value.__add__, terms) * share

        with k.loop(0, all_bins, lanes) as first:
            count = (all_bins - first).at_most(lanes)
            numbers = k.constant(list(range(lanes)), INT32, lanes) + first.astype(INT32)
            width = bins[1].astype(INT32)
            rows = numbers // width
            sampler.fill((samples > 0).where(-math.inf, zero) if takes_maximum else zero)
            with k.loop((samples > 0).where(down.samples, 0).astype(INT64)) as row_sample:
                upright = down.taps(rows, row_sample)
                with k.loop(across.samples.astype(INT64)) as column_sample:
                    sideways = across.taps(numbers - rows * width, column_sample)
                    sampler.sample(image, crossed([upright, sideways], sizes), count, combine)
            sampler.store(out + (region * images.channels * all_bins + first), all_bins, count)


def _axis(
    k: Builder, regions: Regions, corners: Pointer, bins: Value, size: Value, is_centred: bool
) -> RegionAxis:
    start, end = (corners[at] * regions.scale - (0.5 if is_centred else 0) for at in (0, 2))
    extent = end - start
    k.fail_if(~(abs(extent) < math.inf))
    step = (extent if is_centred else extent.at_least(1)) / bins.astype(extent.dtype)
    ratio = regions.sampling_ratio
    samples = (ratio > 0).where(ratio.astype(step.dtype), step.apply("ceil").at_least(0))
    return RegionAxis(start, step, samples, size)


@lowers(RoiAlign, UncentredRoiAlign)
def lower_roi_align(
    node: RoiAlign, context: LoweringContext, x: Entry, rois: Entry, batch_indices: Entry
) -> Lowered:
    require_samplable(x)
    count, _, *bins = context.out.shape
    taps = count * math.prod(bins) * (node.sampling_ratio or _USUAL_RATIO) ** 2 * _NEIGHBOURS
    if node.sampling_ratio**2 * math.prod(bins) > _MOST_SAMPLES:
        decline(f"a region takes more than {_MOST_SAMPLES} samples")
    calls, images = prepare_images(context, x, taps)
    regions = Regions(
        corners=rois,
        images=batch_indices,
        count=count,
        scale=node.spatial_scale,
        sampling_ratio=node.sampling_ratio,
    )
    call = roi_align(
        **images,
        regions=regions,
        out=context.out,
        batch=x.shape[0],
        sizes=list(x.shape[2:]),
        bins=bins,
        dtype=x.dtype,
        is_centred=node.coordinate_transformation_mode == "half_pixel",
        takes_maximum=node.mode == "max",
        work=taps * x.shape[1] * _WORK_PER_TAP,
    )
    return [*calls, call]
