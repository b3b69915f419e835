import numpy as np
import pytest

import dataflow
from tests.support import assert_same, check, check_sizes, model, node, normal, op_types

SQUARES = {"kernel_shape": [2, 2], "strides": [2, 2]}


def pooled(shape, filters, taps=3, activation="Relu", pool=SQUARES, outputs="y", **conv):
    constants = {"w": normal(filters, shape[1], taps, taps) / 8, "b": normal(filters)}
    if activation == "PRelu":
        constants["slopes"] = normal(filters, 1, 1)
    nodes = [
        node("Conv", "x w b", "c", **conv),
        node(activation, "c slopes" if activation == "PRelu" else "c", "a"),
        node("MaxPool", "a", **pool),
    ]
    return model(nodes, {"x": shape}, outputs, constants)


def is_fused(session):
    return any("Conv+" in name and "MaxPool" in name for name in op_types(session))


@pytest.mark.parametrize("ending", [{}, {"ceil_mode": 1}, {"auto_pad": "SAME_UPPER"}])
@pytest.mark.parametrize(
    ("channels", "filters", "conv"),
    [
        (1, 32, {"pads": [1] * 4}),
        (3, 13, {"activation": "PRelu"}),
        (8, 16, {"taps": 1, "activation": "Identity"}),
        (8, 16, {"strides": [2, 1], "activation": "Tanh"}),
        (32, 40, {"pads": [1] * 4, "activation": "PRelu"}),
        (32, 32, {"taps": 2}),
    ],
)
def test_blocks_are_pooled(channels, filters, conv, ending):
    feeds = [{"x": normal(2, channels, *sizes)} for sizes in ((6, 5), (23, 70), (8, 275))]
    proto = pooled(["n", channels, "h", "w"], filters, pool=SQUARES | ending, **conv)
    assert is_fused(check(proto, *feeds, native=True, tolerance=1e-4))
    proto = pooled([2, channels, 23, 70], filters, pool=SQUARES | ending, **conv)
    assert is_fused(check(proto, feeds[1], native=True, tolerance=1e-4))


@pytest.mark.parametrize(("channels", "filters", "side"), [(8, 24, 51), (64, 200, 9), (8, 400, 9)])
def test_threads_share_rows_or_filters_and_nan_stays(channels, filters, side):
    x = normal(1, channels, side, side)
    x[0, 0, 3, 4] = np.nan
    proto = pooled([*x.shape], filters, activation="PRelu", pads=[1] * 4)
    want = dataflow.InferenceSession(proto, engine="numpy").run(None, {"x": x})
    assert np.isnan(want[0]).any()
    assert_same(dataflow.InferenceSession(proto, threads=3).run(None, {"x": x}), want, 1e-4)


def test_new_sizes_plan_nothing():
    feeds = [{"x": normal(1, 3, *sizes)} for sizes in ((8, 9), (11, 12), (30, 7), (9, 300))]
    check_sizes(pooled([1, 3, "h", "w"], 16), feeds[:2], feeds[2:], tolerance=1e-4)


@pytest.mark.parametrize(
    "changes",
    [
        {"outputs": "y a"},
        {"group": 2},
        {"pool": SQUARES | {"strides": [1, 2]}},
        {"pool": SQUARES | {"pads": [1, 0, 0, 0]}},
        {"pool": SQUARES | {"dilations": [2, 1]}},
        {"pool": SQUARES | {"auto_pad": "SAME_LOWER"}},
    ],
)
def test_other_pools_stay_apart(changes):
    channels = 4 * changes.get("group", 1)
    proto = pooled([1, 4, 9, 9], 16, **changes)
    proto.graph.input[0].type.tensor_type.shape.dim[1].dim_value = channels
    assert not is_fused(check(proto, {"x": normal(1, channels, 9, 9)}, native=True))


def test_an_operand_that_differs_between_pixels_keeps_the_pool_apart():
    nodes = [node("Conv", "x w", "c"), node("Add", "c b", "a"), node("MaxPool", "a", **SQUARES)]
    feeds, constants = {"x": normal(1, 4, 8, 8)}, {"w": normal(16, 4, 3, 3), "b": normal(16, 6, 1)}
    assert not is_fused(check(model(nodes, feeds, "y", constants), feeds, native=True))
