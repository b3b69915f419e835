import numpy as np
import pytest

from tests.nodes.quantized.test_quantized import codes, scales
from tests.support import check, check_node, model, node, normal


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.uint16])
def test_rounding_and_saturation(dtype):
    x = np.array([0.5, 1.5, 2.5, -0.5, -1.5, 300, -300, 1e30, -1e30, np.inf, -np.inf, np.nan], "f")
    limits = np.iinfo(dtype)
    want = np.nan_to_num(np.rint(x) + 3, nan=limits.min).clip(limits.min, limits.max)
    proto = model(
        node("QuantizeLinear", "x s z"), {"x": x}, "y", {"s": np.float32(1), "z": dtype(3)}
    )
    check(proto, {"x": x}, want=[want.astype(dtype)], native=True)


@pytest.mark.parametrize(("shape", "axis"), [((), 1), ((1,), 1), ((3,), 0), ((5,), 1), ((11,), -1)])
def test_parameters_that_are_fed(shape, axis):
    scale = {"scale": scales(*shape)}
    both = scale | {"zero": codes(np.int8, *shape)}
    for feeds in (scale, both):
        check_node("QuantizeLinear", {"x": normal(3, 5, 11)} | feeds, axis=axis, native=True)
        x = {"x": codes(np.int8, 3, 5, 11)}
        check_node("DequantizeLinear", x | feeds, axis=axis, native=True)


@pytest.mark.parametrize(
    "x",
    [normal(3, 67), abs(normal(5)) + 1, -abs(normal(64)), np.zeros(9, "f"), np.array(2, "f")],
)
def test_dynamic_quantization(x):
    proto = model(node("DynamicQuantizeLinear", "x", "y s z"), {"x": x}, "y s z")
    check(proto, {"x": x}, tolerance=0, native=True)


def test_dynamic_quantization_ignores_nan():
    x = np.array([np.nan, -51, 204, np.nan], "f")
    want = [np.array([0, 0, 255, 0], np.uint8), np.array(1, "f"), np.array(51, np.uint8)]
    proto = model(node("DynamicQuantizeLinear", "x", "y s z"), {"x": x}, "y s z")
    check(proto, {"x": x}, want=want, native=True)
