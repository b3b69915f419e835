import numpy as np
import pytest

from tests.support import check, model, node, normal, op_types

CONSTANTS = {
    "w": normal(6, 2, 3, 3) / 4,
    "bias": normal(6, seed=9),
    **{name: normal(6, seed=seed) for seed, name in enumerate("sbm")},
    "v": np.abs(normal(6, seed=4)) + 0.1,
}
FEEDS = {"x": normal(2, 4, 5, 5)}


def types_of(conv="x w bias", outputs="y", fed="", statistics="", **attributes):
    feeds = FEEDS | {name: CONSTANTS[name] for name in fed.split()}
    constants = {name: value for name, value in CONSTANTS.items() if name not in feeds}
    nodes = [
        node("Conv", conv, "c", group=2),
        node("BatchNormalization", "c s b m v", f"y {statistics}", epsilon=0.01, **attributes),
    ]
    return " ".join(op_types(check(model(nodes, feeds, outputs, constants), feeds)))


@pytest.mark.parametrize("conv", ["x w", "x w bias"])
def test_it_is_folded(conv):
    assert types_of(conv) == "ChannelsLastConv Transpose"


@pytest.mark.parametrize("near_miss", [{"outputs": "y c"}, {"fed": "w"}, {"fed": "bias"}])
def test_it_is_spelled_out_where_the_conv_cannot_change(near_miss):
    assert "Mul+Add" in types_of(**near_miss)


@pytest.mark.parametrize("near_miss", [{"fed": "m"}, {"training_mode": 1, "statistics": "p q"}])
def test_statistics_that_vary_are_left_alone(near_miss):
    assert "BatchNormalization" in types_of(**near_miss)


def test_shared_weights_stay_as_they_are():
    nodes = [
        node("Conv", "x w", "c", group=2),
        node("BatchNormalization", "c s b m v"),
        node("Conv", "x w", "z", group=2, strides=[2, 2]),
    ]
    check(model(nodes, FEEDS, "y z", CONSTANTS), FEEDS)


def test_data_far_from_zero_is_centred_before_it_is_scaled():
    x = normal(2, 3, 4) + np.float32(1e6)
    numbers = {"scale": 0.7, "offset": 0.1, "mean": 1e6, "variance": 1}
    constants = {name: np.full(3, number, np.float32) for name, number in numbers.items()}
    normalization = node("BatchNormalization", "x scale offset mean variance", epsilon=0.0)
    want = [(x - np.float32(1e6)) * np.float32(0.7) + np.float32(0.1)]
    session = check(model(normalization, {"x": x}, "y", constants), {"x": x}, want=want)
    assert op_types(session) == ["Sub+Mul+Add"]
