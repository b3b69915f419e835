import numpy as np
import pytest

import dataflow
from tests.nodes.quantized.test_quantized import codes, scales
from tests.support import assert_one_native_call, assert_same, check, model, node

SAME = {"pads": [1, 1, 1, 1]}


def check_exactly(proto, feeds):
    """Against the NumPy steps, since onnxruntime saturates on some processors."""
    want = dataflow.InferenceSession(proto, engine="numpy", optimize=False).run(None, feeds)
    for optimize in (True, False):
        session = dataflow.InferenceSession(proto, engine="native", optimize=optimize)
        assert_same(session.run(None, feeds), want, tolerance=0)
        assert_one_native_call(session, feeds)


@pytest.mark.parametrize(
    ("x", "weights", "attributes"),
    [
        ((1, 8, 9, 8), (80, 8, 1, 1), {}),
        ((2, 8, 7, 7), (16, 8, 1, 1), {"strides": [2, 2]}),
        ((2, 3, 11, 21), (21, 3, 5, 3), {"strides": [2, 2], "pads": [2, 0, 1, 3]}),
        ((1, 37, 5, 6), (16, 37, 3, 3), SAME),
        ((1, 6, 9, 9), (10, 3, 3, 2), {"group": 2, "dilations": [2, 3], "auto_pad": "SAME_LOWER"}),
        ((1, 5, 4, 4), (10, 1, 3, 3), {"group": 5, **SAME}),
        ((2, 1, 70), (5, 1, 9), {"strides": [3]}),
        ((2, 21, 6, 17), (21, 1, 3, 3), {"group": 21, **SAME}),
        ((1, 16, 12, 9), (16, 1, 5, 2), {"group": 16, "strides": [1, 2], "dilations": [2, 3]}),
        ((1, 21, 200), (21, 1, 3), {"group": 21}),
    ],
)
def test_sums_are_exact(x, weights, attributes, method):
    unsigned = {"w": codes(np.int8, *weights), "xz": np.uint8(7), "wz": np.int8(0)}
    signed = {"w": codes(np.uint8, *weights), "xz": np.int8(-9), "wz": codes(np.uint8, weights[0])}
    for constants in (unsigned, signed):
        feeds = {"x": codes(constants["xz"].dtype.type, *x)}
        one = node("ConvInteger", "x w xz wz", **attributes)
        check_exactly(model(one, feeds, "y", constants), feeds)


@pytest.mark.parametrize("group", [1, 16])
def test_requantized(group):
    feeds = {"x": codes(np.uint8, 1, 16, 6, 5)}
    constants = {"xs": scales(), "xz": np.uint8(120), "w": codes(np.int8, 16, 16 // group, 3, 3)}
    constants |= {"ws": scales(16), "wz": np.zeros(16, np.int8), "s": np.float32(0.3)}
    constants |= {"z": np.uint8(101), "bias": codes(np.int8, 16).astype(np.int32) * 50}
    one = node("QLinearConv", " ".join([*feeds, *constants]), group=group, **SAME)
    check_exactly(model(one, feeds, "y", constants), feeds)


@pytest.mark.parametrize(
    ("dtype", "shape", "attributes"),
    [
        (np.uint8, (2, 70, 7, 8), {"kernel_shape": [3, 3], "strides": [2, 2], **SAME}),
        (np.int8, (1, 3, 5, 18), {"kernel_shape": [2, 3], "strides": [2, 2], "ceil_mode": 1}),
        (np.int8, (1, 1, 9), {"kernel_shape": [3], "dilations": [2], "pads": [1, 2]}),
    ],
)
def test_maxima(dtype, shape, attributes):
    feeds = {"x": codes(dtype, *shape)}
    check(model(node("MaxPool", "x", **attributes), feeds), feeds, native=True)


@pytest.mark.parametrize("group", [1, 32])
@pytest.mark.unguarded
def test_two_threads(group):
    feeds = {"x": codes(np.uint8, 1, 32, 41, 40)}
    one = node("ConvInteger", "x w", group=group, **SAME)
    proto = model(one, feeds, "y", {"w": codes(np.uint8, 32, 32 // group, 3, 3)})
    alone, shared = (dataflow.InferenceSession(proto, threads=n).run(None, feeds) for n in (1, 2))
    assert_same(shared, alone)
