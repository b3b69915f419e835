import numpy as np
import pytest

from tests.support import check, check_node, model, node, normal

SHAPES = [(1, 4, 1), (2, 6, 5, 7), (3, 2, 67), (1, 2, 70, 130)]


def affine(count):
    return {"scale": normal(count), "bias": normal(count, seed=1)}


@pytest.mark.parametrize("shape", SHAPES[1:])
def test_instance(shape):
    x = {"x": normal(*shape) + 3}
    check_node("InstanceNormalization", x, affine(shape[1]), native=True, epsilon=0.01)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("opset", [18, 21])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_group(shape, opset, dtype):
    x, count = normal(*shape, dtype=dtype), shape[1] if opset == 21 else 2
    constants = {name: value.astype(dtype) for name, value in affine(count).items()}
    rows = x.astype(float).reshape(len(x), 2, -1)
    rows = (rows - rows.mean(-1, keepdims=True)) / np.sqrt(rows.var(-1, keepdims=True) + 1e-5)
    want = (
        rows.reshape(len(x), count, -1) * constants["scale"][:, None] + constants["bias"][:, None]
    )
    one = node("GroupNormalization", "x scale bias", num_groups=2)
    proto = model(one, {"x": x}, "y", constants, opset)
    check(proto, {"x": x}, want=[want.reshape(shape).astype(dtype)], native=True)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("axis", [-1, 1])
def test_root_mean_square(shape, axis):
    scale = {"scale": normal(*shape[axis:], seed=1)}
    check_node("RMSNormalization", {"x": normal(*shape)}, scale, opset=23, native=True, axis=axis)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("p", [1, 2])
def test_lp_with_a_zero_row(shape, p):
    x = normal(*shape)
    x[0, 0] = 0
    check_node("LpNormalization", {"x": x}, native=True, p=p)


@pytest.mark.parametrize("length", [2, 8, 33, 384, 4200])
@pytest.mark.parametrize("parameters", [["scale"], ["scale", "bias"]])
def test_layer(length, parameters):
    constants = {name: normal(length, seed=seed) for seed, name in enumerate(parameters)}
    check_node("LayerNormalization", {"x": normal(2, 3, length)}, constants, native=True)


def test_lp_along_a_strided_axis():
    check_node("LpNormalization", {"x": normal(2, 5, 70)}, native=True, axis=1)


@pytest.mark.parametrize("across_channels", [0, 1])
@pytest.mark.parametrize("normalize_variance", [0, 1])
def test_mean_variance_before_opset_9(across_channels, normalize_variance):
    settings = {"across_channels": across_channels, "normalize_variance": normalize_variance}
    x = {"x": normal(2, 3, 4, 5) + 2}
    check_node("MeanVarianceNormalization", x, opset=8, native=True, **settings)
