"""Kernels over lines give the same results whichever axis their shape puts in the vectors."""

import numpy as np
import pytest

import dataflow
from tests.support import check, check_node, check_sizes, model, node, normal

CONSTANTS = {"one": [1], "axis": 1}
OVER_LINES = [
    node("Softmax", "x", axis=1),
    node("LogSoftmax", "x", axis=1),
    node("Hardmax", "x", axis=1),
    node("LpNormalization", "x", axis=1),
    node("ReduceMax", "x one"),
    node("ReduceLogSumExp", "x one"),
    node("ArgMin", "x", axis=1),
    node("CumSum", "x axis", reverse=1),
    node("LRN", "x", size=4, alpha=0.5),
]
#: Short lines, interleaved lines, rows and columns, each with whole vectors and a tail.
SHAPES = [(37, 3, 1), (19, 2, 4), (2, 1101, 3), (3, 83, 1), (2, 5, 75)]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("one", OVER_LINES, ids=lambda one: one.op_type)
def test_lines(one, shape):
    feeds = {"x": normal(*shape)}
    proto = model(one, feeds, "y", CONSTANTS)
    want = dataflow.InferenceSession(proto, engine="numpy").run(None, feeds)
    check(proto, feeds, want=want, native=True)


@pytest.mark.parametrize("op_type", ["MaxPool", "AveragePool", "LpPool"])
@pytest.mark.parametrize(
    ("shape", "window"),
    [
        ((1, 1, 13, 45), {"kernel_shape": [9, 9], "pads": [4] * 4}),
        ((2, 3, 9, 37), {"kernel_shape": [2, 3], "strides": [2, 2], "ceil_mode": 1}),
        ((1, 2, 8, 38), {"kernel_shape": [2, 2], "strides": [2, 2]}),
        ((1, 2, 70), {"kernel_shape": [4], "strides": [3], "pads": [2, 1]}),
        ((1, 1, 40, 3), {"kernel_shape": [3, 2], "dilations": [2, 1], "pads": [1, 0, 1, 1]}),
    ],
    ids=str,
)
def test_pools_of_few_channels(op_type, shape, window):
    check_node(op_type, {"x": normal(*shape)}, native=True, **window)


def test_a_pool_of_few_channels_after_a_convolution():
    pool = node("AveragePool", "a", kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=1)
    proto = model(
        [node("Conv", "x w", "a"), pool], {"x": [1, 8, "h", "w"]}, "y", {"w": normal(2, 8, 1, 1)}
    )
    images = [
        {"x": normal(1, 8, *sizes)} for sizes in [(9, 21), (8, 20), (11, 22), (5, 40), (30, 7)]
    ]
    check(proto, images[0], native=True)
    check_sizes(proto, images[:3], images[3:])


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_resizing_pixels_of_three_colours(mode):
    constants = {"roi": np.float32([]), "scales": np.float32([1, 1.5, 2.5, 1])}
    check_node("Resize", {"x": normal(1, 6, 14, 3)}, constants, native=True, mode=mode)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_resizing_bytes_linearly(dtype):
    feeds = {"x": (normal(1, 9, 31, 3) * 200).astype(int).astype(dtype)}
    proto = model(
        node("Resize", "x - - sizes", mode="linear"), feeds, "y", {"sizes": [1, 27, 13, 3]}
    )
    want = dataflow.InferenceSession(proto, engine="numpy").run(None, feeds)
    check(proto, feeds, want=want, native=True)
