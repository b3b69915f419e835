"""One plan serves images and signals of every size."""

import numpy as np
import pytest

from tests.support import check_sizes, model, node, normal

SAME = {"pads": [1, 1, 1, 1]}
IMAGES = [(2, 9, 12), (3, 14, 11), (2, 5, 7), (4, 37, 70), (2, 16, 16), (3, 64, 6)]
SIGNALS = [(2, 40), (3, 57), (2, 13), (2, 700), (4, 64)]


def over_sizes(nodes, constants, sizes, channels=16):
    feeds = [{"x": normal(images, channels, *rest)} for images, *rest in sizes]
    declared = {"x": ["n", channels, *"hw"[: len(sizes[0]) - 1]]}
    proto = model(nodes, declared, "y", constants)
    check_sizes(proto, feeds[:2], feeds[2:], engines=["native"])


@pytest.mark.parametrize(
    ("op_type", "weights", "attributes"),
    [
        ("Conv", (32, 16, 1, 1), {}),
        ("Conv", (32, 16, 1, 1), {"strides": [2, 2]}),
        ("Conv", (16, 16, 3, 3), SAME),
        ("Conv", (16, 16, 3, 3), {"strides": [2, 2], "auto_pad": "SAME_UPPER"}),
        ("Conv", (16, 1, 3, 3), {"group": 16, **SAME}),
        ("Conv", (32, 8, 2, 3), {"group": 2, "dilations": [2, 1]}),
        ("ConvTranspose", (16, 16, 3, 4), {"strides": [2, 2], **SAME}),
        ("ConvTranspose", (16, 1, 3, 3), {"strides": [2, 2], "auto_pad": "SAME_UPPER"}),
        ("MaxPool", None, {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1}),
        ("AveragePool", None, {"kernel_shape": [3, 3], **SAME}),
    ],
)
def test_images(op_type, weights, attributes):
    constants = {"w": normal(*weights) / 16} if weights else {}
    nodes = [node(op_type, " ".join(["x", *constants]), "c", **attributes), node("Tanh", "c")]
    over_sizes(nodes, constants, IMAGES)


def test_an_image_in_planes():
    over_sizes(node("Conv", "x w", **SAME), {"w": normal(16, 3, 3, 3) / 4}, IMAGES, channels=3)


def test_signals():
    nodes = [
        node("Conv", "x w", "a", pads=[6, 6], dilations=[3]),
        node("Add", "a x", "b"),
        node("ConvTranspose", "b w", "c", strides=[4], pads=[1, 1]),
        node("Conv", "c one", pads=[3, 3]),
    ]
    over_sizes(nodes, {"w": normal(32, 32, 5) / 16, "one": normal(1, 32, 7) / 16}, SIGNALS, 32)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resize(mode):
    nodes = [
        node("MaxPool", "x", "small", kernel_shape=[2, 2], strides=[2, 2]),
        node("Shape", "x", "sizes"),
        node("Resize", "small - - sizes", "same", mode=mode, antialias=int(mode == "cubic")),
        node("Resize", "same - scales", mode=mode),
    ]
    over_sizes(nodes, {"scales": np.float32([1, 1, 1.5, 2])}, IMAGES)
