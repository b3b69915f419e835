"""Operators on boxes: RoiAlign, MaxRoiPool and NonMaxSuppression."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Literal

import numpy as np

from nodes.elementwise.arithmetic import require_floats
from nodes.node import Node, Step
from nodes.registry import implements
from nodes.support.axes import require_integers, require_one_element, require_rank
from nodes.support.steps import in_float32
from tensor_map.dtypes import INT64, Array
from tensor_map.errors import ExecutionError, ModelError, OutOfRangeError, ShapeError
from tensor_map.memory.allocation import check_memory
from tensor_map.memory.scratch import Scratch
from tensor_map.sizes.assumptions import same_size
from tensor_map.sizes.dimensions import size_from_data
from tensor_map.sizes.specs import TensorSpec

_BATCH_BYTES = 1 << 20  # of samples at a time
_BOXES_AT_A_TIME = 96  # compared with each other and with the survivors so far


@implements("RoiAlign", since=16)
class RoiAlign(Node):
    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] = "half_pixel"
    mode: Literal["avg", "max"] = "avg"
    output_height: int = 1
    output_width: int = 1
    sampling_ratio: int = 0
    spatial_scale: float = 1.0

    def prepare(self) -> None:
        if min(self.output_height, self.output_width) < 1 or self.sampling_ratio < 0:
            raise ModelError("its output sizes must be positive and sampling_ratio not negative")

    def determine_output_shape(
        self, x: TensorSpec, rois: TensorSpec, batch_indices: TensorSpec
    ) -> TensorSpec:
        _check_regions(x, rois, 4)
        require_integers(batch_indices, "batch_indices")
        require_rank(batch_indices, "batch_indices", 1)
        count = same_size(rois.shape[0], batch_indices.shape[0], "the counts of rois and indices")
        return x.with_shape((count, x.shape[1], self.output_height, self.output_width))

    @in_float32
    def bind(
        self, x: Array, rois: Array, batch_indices: Array, *, out: Array, scratch: Scratch
    ) -> Step:
        pixels = scratch(np.moveaxis(x, 1, -1).shape, x.dtype)
        bins, result = np.array(out.shape[2:], x.dtype), np.moveaxis(out, 1, -1)
        is_centred, limit = self.coordinate_transformation_mode == "half_pixel", scratch.limit

        def step() -> None:
            _check_batch_indices(batch_indices, len(x))
            pixels[...] = np.moveaxis(x, 1, -1)
            corners = _corners(rois, self.spatial_scale) - (0.5 if is_centred else 0)
            starts, extents = corners[:, 0], corners[:, 1] - corners[:, 0]
            steps = (extents if is_centred else np.maximum(extents, 1)) / bins
            ratio = self.sampling_ratio
            grids = np.full(steps.shape, ratio) if ratio else np.ceil(steps).clip(0)
            for some, grid in _batches(grids, out[0].nbytes, limit):
                images = batch_indices[some]
                pooled = (
                    0 if 0 in grid else self._pool(pixels, images, starts[some], steps[some], grid)
                )
                result[some] = pooled

        return step

    def _pool(
        self, pixels: Array, images: Array, starts: Array, steps: Array, grid: list[int]
    ) -> Array:
        """`[regions, height, width, channels]`, for regions with one grid of samples a bin."""
        bins = (self.output_height, self.output_width)
        axes = map(_neighbours, starts.T, steps.T, bins, grid, pixels.shape[1:3])
        terms = (
            _gather(pixels, images, rows, columns)
            * (upright[:, :, :, None, None] * across[:, None, None])[..., None]
            for (rows, upright), (columns, across) in itertools.product(*axes)
        )
        if self.mode == "max":  # of the four weighted neighbours, as the standard's tests have it
            return np.asarray(np.max([term.max((2, 4)) for term in terms], 0))
        return np.asarray(np.sum([term.sum((2, 4)) for term in terms], 0) / math.prod(grid))


@implements("RoiAlign", since=10)
class UncentredRoiAlign(RoiAlign):
    coordinate_transformation_mode = "output_half_pixel"


@implements("MaxRoiPool")
class MaxRoiPool(Node):
    pooled_shape: tuple[int, ...]
    spatial_scale: float = 1.0

    def prepare(self) -> None:
        if len(self.pooled_shape) != 2 or min(self.pooled_shape) < 1:
            raise ModelError(f"pooled_shape must be two positive sizes: {list(self.pooled_shape)}")

    def determine_output_shape(self, x: TensorSpec, rois: TensorSpec) -> TensorSpec:
        _check_regions(x, rois, 5)
        return x.with_shape((rois.shape[0], x.shape[1], *self.pooled_shape))

    @in_float32
    def bind(self, x: Array, rois: Array, *, out: Array, scratch: Scratch) -> Step:
        pixels = scratch(np.moveaxis(x, 1, -1).shape, x.dtype)
        result, limit = np.moveaxis(out, 1, -1), scratch.limit

        def step() -> None:
            _check_batch_indices(rois[:, 0], len(x))
            pixels[...] = np.moveaxis(x, 1, -1)
            corners = _corners(rois[:, 1:], self.spatial_scale)
            first, last = np.trunc(corners + np.copysign(0.5, corners)).transpose(1, 2, 0)
            axes = list(map(_bin_bounds, first, last, self.pooled_shape, x.shape[2:]))
            widest = np.stack([(ends - starts).max(1) for starts, ends in axes], 1).clip(1)
            for some, grid in _batches(widest, out[0].nbytes, limit):
                rows, columns = (  # a narrower bin repeats its last pixel
                    np.minimum(starts[some, :, None] + np.arange(count), ends[some, :, None] - 1)
                    for (starts, ends), count in zip(axes, grid, strict=True)
                )
                peaks = _gather(pixels, rois[some, 0].astype(INT64), rows, columns).max((2, 4))
                tall, wide = (ends[some] > starts[some] for starts, ends in axes)
                result[some] = np.where((tall[:, :, None] & wide[:, None])[..., None], peaks, 0)

        return step


@implements("NonMaxSuppression", since=10)
class NonMaxSuppression(Node):
    center_point_box: Literal[0, 1] = 0

    def determine_output_shape(
        self,
        boxes: TensorSpec,
        scores: TensorSpec,
        max_output_boxes_per_class: TensorSpec | None = None,
        iou_threshold: TensorSpec | None = None,
        score_threshold: TensorSpec | None = None,
    ) -> TensorSpec:
        require_rank(boxes, "boxes", 3)
        require_rank(scores, "scores", 3)
        same_size(boxes.shape[2], 4, "the number of a box's coordinates and the one that it needs")
        same_size(boxes.shape[0], scores.shape[0], "the batch sizes of boxes and scores")
        same_size(boxes.shape[1], scores.shape[2], "the counts of boxes and scores")
        require_one_element(max_output_boxes_per_class, "max_output_boxes_per_class")
        require_one_element(iou_threshold, "iou_threshold")
        require_one_element(score_threshold, "score_threshold")
        return TensorSpec(INT64, (size_from_data(), 3))

    def compute(
        self,
        boxes: Array,
        scores: Array,
        max_output_boxes_per_class: Array | None = None,
        iou_threshold: Array | None = None,
        score_threshold: Array | None = None,
    ) -> Array:
        most = 0 if max_output_boxes_per_class is None else max_output_boxes_per_class.item()
        threshold = 0.0 if iou_threshold is None else iou_threshold.item()
        if not 0 <= threshold <= 1:
            raise ExecutionError(f"iou_threshold is {threshold}; it must be from 0 to 1")
        first, second = boxes[..., :2], boxes[..., 2:]
        if self.center_point_box:
            low, high = first - second / 2, first + second / 2
        else:
            low, high = np.minimum(first, second), np.maximum(first, second)
        table = np.dstack([low, high, (high - low).prod(-1)]).swapaxes(1, 2).copy()
        passing = np.ones(scores.shape, bool)
        if score_threshold is not None:
            passing = scores > score_threshold.item()
        selected = []
        for image, label in np.argwhere(passing.any(-1)).tolist():
            candidates = np.flatnonzero(passing[image, label])
            ranked = candidates[np.argsort(-scores[image, label, candidates], kind="stable")]
            survivors = _survivors(table[image].take(ranked, 1), threshold)
            kept = ranked[list(itertools.islice(survivors, max(most, 0)))]
            selected += [(image, label, box) for box in kept.tolist()]
        return np.array(selected, INT64).reshape(-1, 3)


def _survivors(table: Array, threshold: float) -> Iterator[int]:
    """The boxes that no earlier survivor overlaps. A column is two corners and an area."""
    kept: list[int] = []
    for start in range(0, table.shape[1], _BOXES_AT_A_TIME):
        block = table[:, start : start + _BOXES_AT_A_TIME]
        overlaps = _overlaps(np.hstack([block, table.take(kept, 1)]), block, threshold)
        count = block.shape[1]
        is_suppressed = np.logical_or.reduce(overlaps[count:])
        has_rivals = overlaps[:count].sum(1) > overlaps.diagonal()
        for index, suppresses in enumerate(has_rivals.tolist()):
            if not is_suppressed[index]:
                yield start + index
                kept.append(start + index)
                if suppresses:
                    is_suppressed |= overlaps[index]


def _overlaps(first: Array, second: Array, threshold: float) -> Array:
    """For each pair, whether intersection over union is above `threshold`. 0/0 is not."""
    rows, columns = first[:, :, None], second[:, None]
    sides = np.minimum(rows[2:4], columns[2:4]) - np.maximum(rows[:2], columns[:2])
    np.maximum(sides, 0, out=sides)
    shared = sides[0] * sides[1]
    overlaps: Array = shared / (rows[4] + columns[4] - shared) > threshold
    return overlaps


def _check_regions(x: TensorSpec, rois: TensorSpec, columns: int) -> None:
    require_floats(x)
    require_rank(x, "its input", 4)
    require_rank(rois, "rois", 2)
    same_size(rois.shape[1], columns, "the length of a roi and the one that it needs")
    if 0 in x.shape[2:]:
        raise ShapeError("its input has no pixels")


def _check_batch_indices(indices: Array, count: int) -> None:
    for index in (indices.min(), indices.max()):
        if not 0 <= index < count:
            raise OutOfRangeError(f"batch index {index} is out of range for {count} images")


def _corners(rois: Array, scale: float) -> Array:
    """`[regions, start or end, y or x]`."""
    corners = rois.reshape(-1, 2, 2)[..., ::-1] * scale
    if not np.isfinite(corners[:, 1] - corners[:, 0]).all():
        raise ExecutionError("a region's corners are not finite")
    return corners


def _batches(grids: Array, nbytes: int, limit: int) -> Iterator[tuple[Array, list[int]]]:
    """Regions that take as many samples a bin, in batches that fit the cache."""
    for grid in np.unique(grids, axis=0):
        counts = list(map(int, grid))
        each = max(nbytes * math.prod(counts), 1)
        check_memory(4 * each, limit, "sampling one region")
        regions, size = np.flatnonzero((grids == grid).all(1)), max(_BATCH_BYTES // each, 1)
        for start in range(0, len(regions), size):
            yield regions[start : start + size], counts


def _gather(pixels: Array, images: Array, rows: Array, columns: Array) -> Array:
    """`[region, bin, sample, bin, sample, channel]`, by indices `[region, bin, sample]`."""
    image = images.reshape(-1, 1, 1, 1, 1)
    samples: Array = pixels[image, rows[:, :, :, None, None], columns[:, None, None]]
    return samples


def _neighbours(
    starts: Array, steps: Array, bins: int, samples: int, size: int
) -> list[tuple[Array, Array]]:
    """The pixel before each sample and the one after it, each with its weight."""
    start, step = starts[:, None, None], steps[:, None, None]
    within = (np.arange(samples, dtype=step.dtype) + 0.5) * step / samples
    points = start + np.arange(bins, dtype=step.dtype)[:, None] * step + within
    inside = (points >= -1) & (points <= size)
    share, whole = np.modf(points.clip(0, size - 1))
    before = whole.astype(INT64)
    return [(before, (1 - share) * inside), (np.minimum(before + 1, size - 1), share * inside)]


def _bin_bounds(first: Array, last: Array, bins: int, size: int) -> tuple[Array, Array]:
    """Where each `[region, bin]` starts and ends."""
    step = np.maximum(last - first + 1, 1) / bins
    edges = np.arange(bins + 1, dtype=step.dtype) * step[:, None]
    starts, ends = np.floor(edges[:, :-1]) + first[:, None], np.ceil(edges[:, 1:]) + first[:, None]
    return starts.clip(0, size).astype(INT64), ends.clip(0, size).astype(INT64)
