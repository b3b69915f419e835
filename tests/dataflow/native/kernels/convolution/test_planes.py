import numpy as np
import pytest

import dataflow
from tests.support import assert_same, check, check_node, check_sizes, model, node, normal, op_types

CONVOLUTIONS = [
    ((2, 3, 9, 11), (1, 3, 3, 3), {"pads": [1, 2, 0, 1]}),
    ((1, 5, 40, 300), (3, 5, 2, 3), {"dilations": [3, 2], "pads": [4, 0, 1, 5]}),
    ((2, 6, 13, 10), (6, 2, 3, 3), {"group": 3, "auto_pad": "SAME_LOWER"}),
    ((1, 3, 17, 19), (3, 1, 5, 4), {"group": 3, "strides": [2, 3], "pads": [2, 2, 2, 2]}),
    ((1, 2, 12, 12), (1, 2, 2, 1), {"strides": [3, 4], "dilations": [2, 1]}),
    ((2, 1, 5000), (1, 1, 63), {"pads": [31, 31]}),
    ((1, 2, 70), (3, 2, 4), {"pads": [9, 90]}),
    *(((2, 1, 301), (1, 1, 7), {"strides": [stride], "pads": [3, 0]}) for stride in (2, 3, 4, 5)),
    ((1, 3, 32, 33), (12, 3, 3, 1), {"dilations": [5, 1], "pads": [5, 0, 5, 0]}),
    ((1, 16, 32, 33), (16, 8, 3, 3), {"group": 2}),
    ((2, 9, 32, 33), (19, 9, 1, 1), {}),
]
TRANSPOSED = [
    ((2, 5, 9, 8), (5, 3, 4, 4), {"strides": [2, 2], "pads": [1, 1, 1, 1]}),
    ((1, 4, 8, 9), (4, 1, 3, 2), {"strides": [2, 3], "group": 4, "output_padding": [1, 2]}),
    ((1, 6, 700), (6, 1, 20), {"strides": [5], "pads": [3, 7]}),
    ((1, 2, 9, 9), (2, 3, 3, 3), {"dilations": [2, 1], "strides": [2, 1]}),
    ((1, 3, 5, 300), (3, 2, 3, 3), {"strides": [1, 2]}),
    ((1, 3, 9, 20), (3, 2, 1, 1), {"strides": [2, 2]}),
    ((2, 9, 32, 33), (9, 17, 2, 2), {"strides": [2, 2]}),
]
CASES = [("Conv", *one) for one in CONVOLUTIONS] + [("ConvTranspose", *one) for one in TRANSPOSED]


@pytest.mark.parametrize("is_fed", [False, True])
@pytest.mark.parametrize(("op_type", "x", "w", "attributes"), CASES)
def test_few_filters(op_type, x, w, attributes, is_fed):
    filters = w[0] if op_type == "Conv" else w[1] * attributes.get("group", 1)
    weights = {"w": normal(*w) / 4, "b": normal(filters)}
    feeds, constants = {"x": normal(*x)} | (weights if is_fed else {}), {} if is_fed else weights
    session = check_node(op_type, feeds, constants, native=True, **attributes)
    assert op_types(session) == [op_type]


@pytest.mark.parametrize(("filters", "side"), [(7, 2), (17, 30)])
def test_threads_share_the_blocks_or_the_filters_of_fed_weights(filters, side):
    feeds = {
        "x": normal(1, 1100 // side, side, 9 * side),
        "w": normal(filters, 1100 // side, 3, 3) / 64,
    }
    proto = model(node("Conv", "x w", pads=[1] * 4), feeds)
    want = dataflow.InferenceSession(proto, engine="numpy").run(None, feeds)
    assert_same(dataflow.InferenceSession(proto, threads=2).run(None, feeds), want, 1e-4)


def test_nan_reaches_only_its_own_windows():
    x = normal(1, 1, 12, 12)
    x[0, 0, 5, -1] = np.nan
    one, constants = node("Conv", "x w", pads=[2] * 4), {"w": normal(1, 1, 5, 5)}
    (y,) = dataflow.InferenceSession(model(one, {"x": x}, "y", constants)).run(None, {"x": x})
    want = np.zeros((12, 12), bool)
    want[3:8, -3:] = True
    assert np.array_equal(np.isnan(y[0, 0]), want)


def test_a_last_layer_leaves_the_layout_of_the_others():
    nodes = [node("Conv", "x v", "c"), node("Relu", "c", "r"), node("Conv", "r w", pads=[2] * 4)]
    feeds = {"x": normal(1, 3, 12, 12)}
    constants = {"v": normal(16, 3, 1, 1), "w": normal(3, 16, 5, 5) / 16}
    session = check(model(nodes, feeds, "y", constants), feeds, native=True)
    assert op_types(session)[-2:] == ["Transpose", "Conv"]


@pytest.mark.parametrize("op_type", ["Conv", "ConvTranspose"])
def test_new_sizes_need_no_new_plan(op_type):
    one = node(op_type, "x w", pads=[1] * 4, strides=[1 if op_type == "Conv" else 2] * 2)
    proto = model(one, {"x": ["n", 3, "h", "w"]}, constants={"w": normal(3, 3, 3, 3) / 4})
    sizes = [(2, 9, 10), (3, 12, 7), (2, 2, 3), (2, 70, 300), (4, 5, 600)]
    feeds = [{"x": normal(n, 3, h, w)} for n, h, w in sizes]
    check_sizes(proto, feeds[:2], feeds[2:], engines=["native"])


@pytest.mark.parametrize(("op_type", "side"), [("Conv", 1), ("ConvTranspose", 2)])
def test_a_lone_product_stays_on_planes_unless_they_are_small(op_type, side):
    one = node(op_type, "x w b", strides=[side, side])
    constants = {"w": normal(16, 16, side, side) / 4, "b": normal(16)}
    feeds = [{"x": normal(n, 16, h, w)} for n, h, w in [(2, 9, 10), (3, 12, 7), (4, 5, 60)]]
    proto = model(one, {"x": ["n", 16, "h", "w"]}, "y", constants)
    assert op_types(check(proto, *feeds, native=True)) == [op_type]
    check_sizes(proto, feeds[:2], feeds[2:], engines=["native"])
    small = check(model(one, feeds[0], "y", constants), feeds[0], native=True)
    assert op_types(small)[0] == f"ChannelsLast{op_type}"
