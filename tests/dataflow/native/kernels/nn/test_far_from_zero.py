"""Normalisations of data whose spread is nothing beside its level."""

import numpy as np
import pytest

from tests.support import check, model, node, normal

SHAPE = (2, 4, 3, 347)
OPERATORS = {
    "LayerNormalization": ((3,), 347, {}),
    "InstanceNormalization": ((2, 3), 4, {}),
    "GroupNormalization": ((1, 2, 3), 4, {"num_groups": 1}),
    "MeanVarianceNormalization": ((0, 2, 3), 0, {}),
}


def normalized_by(op_type, x):
    _, count, attributes = OPERATORS[op_type]
    constants = (
        {"scale": np.ones(count, x.dtype), "bias": np.zeros(count, x.dtype)} if count else {}
    )
    one = node(op_type, " ".join(["x", *constants]), **attributes)
    return model(one, {"x": x}, "y", constants)


@pytest.mark.parametrize("op_type", OPERATORS)
@pytest.mark.parametrize(
    "level", [np.float32(123456.7), np.float32(-3.3e30), np.float32(3e38), np.float64(1e15 / 3)]
)
def test_flat_data_gives_zero(op_type, level):
    x = np.full(SHAPE, level)
    check(normalized_by(op_type, x), {"x": x}, want=[np.zeros_like(x)], native=True)


@pytest.mark.parametrize("op_type", OPERATORS)
@pytest.mark.parametrize(("level", "spread"), [(200, 0.05), (1e6, 0.04), (3, 1)])
def test_nearly_flat_data_keeps_its_spread(op_type, level, spread):
    x = np.float32(level) + np.float32(spread) * normal(*SHAPE)
    axes, count, _ = OPERATORS[op_type]
    distances = x - x.mean(axes, float, keepdims=True)
    want = distances / np.sqrt(distances.var(axes, keepdims=True) + (1e-5 if count else 0))
    check(normalized_by(op_type, x), {"x": x}, want=[want.astype(np.float32)], native=True)


def test_batch_statistics_of_flat_data():
    x, ones = np.full((500, 3, 7), 123456.7, np.float32), np.ones(3, np.float32)
    one = node("BatchNormalization", "x ones ones ones ones", "y m v", training_mode=1)
    check(model(one, {"x": x}, "y", {"ones": ones}), {"x": x}, want=[np.ones_like(x)])


def test_a_nan_spoils_only_its_own_row():
    x = normal(*SHAPE)
    x[0, 0, 0, 5] = np.nan
    check(normalized_by("LayerNormalization", x), {"x": x})


@pytest.mark.parametrize("op_type", ["LayerNormalization", "RMSNormalization"])
def test_stash_type_zero_means_the_default(op_type):
    x, scale = normal(2, 6), {"scale": normal(6)}
    distances = x - x.mean(1, keepdims=True) * (op_type == "LayerNormalization")
    want = distances / np.sqrt(np.square(distances).mean(1, keepdims=True) + 1e-5) * scale["scale"]
    proto = model(node(op_type, "x scale", stash_type=0), {"x": x}, "y", scale, 23)
    check(proto, {"x": x}, want=[want], native=True)
