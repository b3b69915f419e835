import numpy as np
import pytest

from tests.support import check, check_node, model, node, normal


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("p", [1, 2])
def test_lp_across_rows(axis, p):
    check_node("LpNormalization", {"x": normal(3, 4, 5)}, axis=axis, p=p)


@pytest.mark.parametrize("size", [1, 3, 5, 15])
def test_local_response(size):
    check_node("LRN", {"x": normal(2, 6, 3, 4)}, size=size, alpha=0.5, beta=0.6, bias=2.0)


def test_an_even_local_window_reaches_further_up():
    x = np.array([1, 2, 3], np.float32).reshape(1, 3, 1)
    one = node("LRN", "x", size=2, alpha=2.0, beta=1.0, bias=0.0)
    want = np.array([1 / 5, 2 / 13, 3 / 9], np.float32).reshape(x.shape)
    check(model(one, {"x": x}), {"x": x}, want=[want])


@pytest.mark.parametrize("opset", [9, 13, 18])
def test_mean_variance(opset):
    check_node("MeanVarianceNormalization", {"x": normal(2, 3, 4, 5)}, opset=opset)
    check_node("MeanVarianceNormalization", {"x": normal(2, 3, 4, 5)}, opset=opset, axes=[2, 3])


def test_root_mean_square_of_halves_does_not_overflow():
    x, scale = np.full((2, 4), 1000, np.float16), np.array([3], np.float32)
    proto = model(node("RMSNormalization", "x scale"), {"x": x}, "y", {"scale": scale}, 23)
    check(proto, {"x": x}, want=[np.full((2, 4), 3, np.float32)])
