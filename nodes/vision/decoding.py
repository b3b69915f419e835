"""ImageDecoder, through Pillow."""

from __future__ import annotations

import importlib.util
import io
from typing import TYPE_CHECKING, Literal

import numpy as np

from nodes.node import Node
from nodes.registry import implements
from nodes.support.axes import require_rank
from tensor_map.dtypes import UINT8, Array
from tensor_map.errors import ModelError, ShapeError
from tensor_map.process.interruptions import reraise_interruption
from tensor_map.process.uninterrupted import LazyModule
from tensor_map.sizes.dimensions import size_from_data
from tensor_map.sizes.specs import TensorSpec

if TYPE_CHECKING:
    from PIL import Image
else:
    Image = LazyModule("PIL.Image")

# The standard's own list. Some of Pillow's other formats run external programs.
_FORMATS = ("BMP", "JPEG", "JPEG2000", "PNG", "PPM", "TIFF", "WEBP")


@implements("ImageDecoder", since=20)
class ImageDecoder(Node):
    pixel_format: Literal["RGB", "BGR", "Grayscale"] = "RGB"

    def prepare(self) -> None:
        if importlib.util.find_spec("PIL") is None:
            raise ModelError("it needs Pillow: pip install 'onnx-dataflow[images]'")
        self.channels = 1 if self.pixel_format == "Grayscale" else 3

    def determine_output_shape(self, encoded: TensorSpec) -> TensorSpec:
        require_rank(encoded, "its input", 1)
        if encoded.dtype != UINT8:
            raise ShapeError("its input must be uint8")
        return encoded.with_shape((size_from_data(), size_from_data(), self.channels))

    def compute(self, encoded: Array) -> Array:
        try:
            image: Image.Image = Image.open(io.BytesIO(encoded.tobytes()), formats=_FORMATS)
            if image.mode.startswith("I;16"):  # converting would clip it, not scale it
                image = Image.fromarray((np.asarray(image) >> 8).astype(UINT8))
            pixels = np.atleast_3d(np.array(image.convert("L" if self.channels == 1 else "RGB")))
        except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
            reraise_interruption(error)
            return np.empty((0, 0, self.channels), UINT8)  # as the standard asks, for any reason
        return pixels[..., ::-1].copy() if self.pixel_format == "BGR" else pixels
