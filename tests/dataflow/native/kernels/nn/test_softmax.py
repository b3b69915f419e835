import numpy as np
import pytest

from tests.support import check, check_node, model, node, normal


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("opset", "axis"), [(13, -1), (13, 1), (13, 0), (11, 1)])
@pytest.mark.parametrize("op_type", ["Softmax", "LogSoftmax"])
def test_softmax(op_type, opset, axis, dtype):
    feeds = {"x": 20 * normal(2, 3, 85, dtype=dtype)}
    check_node(op_type, feeds, axis=axis, opset=opset, native=True)


@pytest.mark.parametrize("shape", [(200_000,), (200_000, 2)])
def test_a_long_axis_does_not_drift(shape):
    x = np.full(shape, -2.3, np.float32)
    x[0] = 0
    want = x - np.log(np.exp(x, dtype=float).sum(0))
    proto = model(node("LogSoftmax", "x", axis=0), {"x": x})
    check(proto, {"x": x}, want=[want.astype(np.float32)], tolerance=1e-6)


@pytest.mark.parametrize("length", [1, 2, 7, 16])
def test_short_rows(length):
    x = 20 * normal(7, length)
    x[1, 0], x[2, -1], x[3], x[4, 0] = np.nan, -np.inf, -np.inf, np.inf
    with np.errstate(invalid="ignore"):
        powers = np.exp(x - x.max(1, keepdims=True))
    want = [powers / powers.sum(1, keepdims=True)]
    check(model(node("Softmax", "x"), {"x": x}), {"x": x}, want=want, native=True)
