import io

import numpy as np
import pytest
from PIL import Image

import dataflow
from tests.support import check, hide_module, model, node

PIXELS = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)
GREY = PIXELS[..., :1]


def encode(pixels, kind="PNG"):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, kind)
    return np.frombuffer(file.getvalue(), np.uint8)


def decoder(pixel_format="RGB"):
    return model(node("ImageDecoder", "x", pixel_format=pixel_format), {"x": (np.uint8, ["n"])})


@pytest.mark.parametrize(
    ("encoded", "pixel_format", "want"),
    [
        (encode(PIXELS), "RGB", PIXELS),
        (encode(PIXELS, "BMP"), "BGR", PIXELS[..., ::-1]),
        (encode(GREY[..., 0]), "RGB", GREY.repeat(3, -1)),
        (encode(GREY[..., 0].astype(np.uint16) * 257), "Grayscale", GREY),
        (encode(PIXELS)[:60], "RGB", PIXELS[:0, :0]),
        (encode(PIXELS, "GIF"), "Grayscale", GREY[:0, :0]),
    ],
)
def test_decoding(encoded, pixel_format, want):
    check(decoder(pixel_format), {"x": encoded}, want=[want])


def test_a_missing_pillow_names_the_extra(monkeypatch):
    hide_module(monkeypatch, "PIL")
    with pytest.raises(dataflow.DataflowError, match=r"onnx-dataflow\[images\]"):
        dataflow.InferenceSession(decoder())
