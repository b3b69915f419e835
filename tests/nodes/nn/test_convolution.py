import numpy as np
import pytest

import dataflow
from tests.support import check, check_node, model, node, normal

CASES = [
    ((2, 3, 9), (4, 3, 3), {}),
    ((1, 1, 640), (6, 1, 256), {"strides": [128]}),
    ((2, 4, 7, 6), (5, 4, 1, 1), {}),
    ((2, 4, 7, 6), (5, 4, 1, 1), {"pads": [0, 1, 2, 0]}),
    ((2, 4, 7, 6), (6, 2, 3, 2), {"group": 2, "pads": [1, 0, 2, 3], "strides": [2, 1]}),
    ((1, 4, 9, 8), (8, 1, 3, 3), {"group": 4, "dilations": [2, 3]}),
    ((1, 2, 7, 8), (3, 2, 4, 3), {"auto_pad": "SAME_UPPER", "strides": [2, 2]}),
    ((1, 2, 7, 8), (3, 2, 4, 3), {"auto_pad": "SAME_LOWER", "strides": [2, 2]}),
    ((1, 2, 7, 8), (3, 2, 2, 2), {"auto_pad": "VALID", "strides": [3, 3]}),
    ((1, 2, 4, 5, 6), (3, 2, 2, 3, 2), {"pads": [1, 0, 1, 0, 1, 1]}),
    ((1, 1, 3, 4, 3, 4), (2, 1, 2, 2, 2, 2), {}),
    ((2, 8, 100, 90), (2, 8, 3, 3), {"pads": [1, 1, 1, 1]}),  # several bands
    ((0, 2, 5), (3, 2, 2), {}),
]


@pytest.mark.parametrize(("x", "weights", "attributes"), CASES)
def test_conv(x, weights, attributes):
    constants = {"w": normal(*weights) / 8, "b": normal(weights[0])}
    check_node("Conv", {"x": normal(*x)}, constants, **attributes)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_weights_as_an_input(dtype):
    feeds = {"x": np.arange(4, dtype=dtype)[None, None], "w": np.array([[[1, 10]]], dtype)}
    check(model(node("Conv", "x w"), feeds), feeds, want=[np.array([[[10, 21, 32]]], dtype)])


def test_no_input_channels_leaves_the_bias():
    feeds = {"x": normal(1, 0, 3)}
    constants = {"w": normal(2, 0, 3), "b": np.float32([1, 2])}
    proto = model(node("Conv", "x w b"), feeds, "y", constants)
    check(proto, feeds, want=[np.float32([[[1], [2]]])])


@pytest.mark.parametrize(
    ("weights", "attributes", "message"),
    [
        ((2, 3, 3, 3), {}, "channel counts"),
        ((2, 4, 3), {}, "one rank"),
        ((3, 2, 3, 3), {"group": 2}, "do not divide"),
        ((2, 4, 6, 3), {}, "window spans 6"),
        ((2, 4, 3, 3), {"kernel_shape": [2, 2]}, "kernel_shape"),
        ((2, 4, 3, 3), {"strides": [0, 1]}, "strides must be positive"),
        ((2, 4, 3, 3), {"pads": [1, 1]}, "pads has 2 sizes"),
        ((2, 4, 3, 3), {"auto_pad": "FULL"}, "auto_pad"),
    ],
)
def test_errors(weights, attributes, message):
    feeds = {"x": normal(1, 4, 5, 5)}
    proto = model(node("Conv", "x w", **attributes), feeds, "y", {"w": normal(*weights)})
    with pytest.raises(dataflow.DataflowError, match=message):
        dataflow.InferenceSession(proto).run(None, feeds)


@pytest.mark.parametrize("name", ["strides", "dilations"])
def test_a_step_too_long_to_index_is_refused(name):
    feeds = {"x": normal(1, 1, 5, 5)}
    proto = model(
        node("Conv", "x w", **{name: [1, 2**63 - 1]}), feeds, "y", {"w": normal(1, 1, 1, 1)}
    )
    with pytest.raises(dataflow.ModelError, match=f"{name} are too large"):
        dataflow.InferenceSession(proto)


@pytest.mark.filterwarnings("error")
def test_infinite_weights_give_no_warning(engine):
    feeds, weights = {"x": normal(1, 32, 16, 16)}, np.full((32, 32, 3, 3), np.inf, np.float32)
    proto = model(node("Conv", "x w", pads=[1] * 4), feeds, "y", {"w": weights})
    (y,) = dataflow.InferenceSession(proto, engine=engine).run(None, feeds)
    assert not np.isfinite(y).any()
