"""onnxruntime's CropAndResize."""

from __future__ import annotations

from typing import Literal

import numpy as np

from nodes.node import Node, Step
from nodes.registry import MICROSOFT_DOMAIN, implements
from nodes.support.axes import require_rank
from nodes.support.input_types import FLOATS, INDICES, taking
from nodes.support.partial_specs import require_shape
from nodes.support.steps import in_float32
from tensor_map.dtypes import INT64, Array
from tensor_map.errors import OutOfRangeError, ShapeError
from tensor_map.sizes.dimensions import is_number, size_from_data
from tensor_map.sizes.specs import TensorSpec


@implements("CropAndResize", domain=MICROSOFT_DOMAIN)
class CropAndResize(Node):
    """Samples each box on a grid whose corners are the box's.

    A box is (top, left, bottom, right), where 0 and 1 are the centres of the outermost pixels.
    """

    mode: Literal["bilinear", "nearest"] = "bilinear"
    extrapolation_value: float = 0.0

    input_rules = taking(X=FLOATS, rois="X", batch_indices=INDICES, crop_size=INDICES)

    def determine_output_shape(
        self, x: TensorSpec, boxes: TensorSpec, images: TensorSpec, crop_size: TensorSpec
    ) -> TensorSpec:
        require_rank(x, "X", 4)
        require_rank(boxes, "rois", 2)
        require_shape(boxes, "rois", (boxes.shape[0], 4))
        require_shape(images, "batch_indices", boxes.shape[:1])
        require_shape(crop_size, "crop_size", (2,))
        sizes = crop_size.sizes() or (size_from_data(), size_from_data())
        if any(is_number(size) and size < 1 for size in sizes):
            raise ShapeError(f"crop_size is {list(sizes)}; both must be positive")
        return x.with_shape((boxes.shape[0], x.shape[1], *sizes))

    @in_float32
    def bind(self, x: Array, boxes: Array, images: Array, crop_size: Array, *, out: Array) -> Step:
        def step() -> None:
            for image in images[(images < 0) | (images >= len(x))]:
                raise OutOfRangeError(f"batch index {image} is not among the {len(x)} images")
            out[...] = self.extrapolation_value
            for crop, box, image in zip(out, boxes, images, strict=True):
                rows, heights = _places(box[0], box[2], crop.shape[1], x.shape[2])
                columns, widths = _places(box[1], box[3], crop.shape[2], x.shape[3])
                crop[:, rows[:, None], columns] = self._sampled(x[image], heights, widths)

        return step

    def _sampled(self, image: Array, heights: Array, widths: Array) -> Array:
        def pixels(rows: Array, columns: Array) -> Array:
            return image[:, rows.astype(INT64)[:, None], columns.astype(INT64)]

        if self.mode == "nearest":
            return pixels(np.floor(heights + 0.5), np.floor(widths + 0.5))

        def across(rows: Array) -> Array:
            left, right = pixels(rows, np.floor(widths)), pixels(rows, np.ceil(widths))
            return np.asarray(left + (right - left) * (widths % 1))

        top, bottom = across(np.floor(heights)), across(np.ceil(heights))
        return np.asarray(top + (bottom - top) * (heights % 1)[:, None])


def _places(start: Array, end: Array, count: int, size: int) -> tuple[Array, Array]:
    """Which of `count` samples along an axis fall inside the image, and where, in pixels."""
    last = start.dtype.type(size - 1)
    if count == 1:
        places = np.array([(start + end) / 2 * last])
    else:
        spacing = (end - start) * last / start.dtype.type(count - 1)
        places = start * last + np.arange(count, dtype=start.dtype) * spacing
        places[-1] = end * last  # exactly, so that rounding cannot push an edge outside
    inside = np.flatnonzero((places >= 0) & (places <= last))
    return inside, places[inside]
