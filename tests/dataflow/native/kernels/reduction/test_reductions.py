import numpy as np
import pytest

from tests.support import check, check_node, model, node, normal


@pytest.mark.parametrize("axes", [[0], [1], [-1], [1, 2], [0, 2], [0, 1, 2]])
@pytest.mark.parametrize(
    "kind", ["L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]
)
def test_floats(kind, axes):
    x = 1 + normal(2, 5, 19) / 10
    check_node(f"Reduce{kind}", {"x": x}, {"axes": axes}, keepdims=0, native=True)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize(
    ("kind", "dtype"), [("Max", np.int64), ("Min", np.uint8), ("Mean", np.int32), ("Max", bool)]
)
def test_integers_and_bools(kind, dtype, axis):
    x = (normal(3, 70) * 50).astype(np.int64)
    x = x > 90 if dtype is bool else x.astype(dtype)
    check_node(f"Reduce{kind}", {"x": x}, {"axes": [axis]}, native=True)


def test_log_sum_exp_of_infinities():
    x = np.array([[-np.inf, -np.inf], [np.inf, 1], [np.nan, 1], [900, 900]], np.float32)
    want = np.array([-np.inf, np.inf, np.nan, 900 + np.log(2)], np.float32)
    proto = model(node("ReduceLogSumExp", "x axes", keepdims=0), {"x": x}, "y", {"axes": [1]})
    check(proto, {"x": x}, want=[want], native=True)


@pytest.mark.parametrize("shape", [(500_000,), (500_000, 3)])
@pytest.mark.parametrize(
    ("kind", "term", "exact"),
    [
        ("Sum", 0.1, np.sum),
        ("Mean", 0.7, np.mean),
        ("Prod", 1.000001, np.prod),
        ("L2", 0.33, np.linalg.norm),
        ("LogSumExp", 0.1, np.logaddexp.reduce),
    ],
)
def test_a_long_axis_does_not_drift(kind, term, exact, shape):
    x = np.full(shape, term, np.float32)
    proto = model(node(f"Reduce{kind}", "x axes", keepdims=0), {"x": x}, "y", {"axes": [0]})
    want = np.asarray(exact(x.astype(float), axis=0), np.float32)
    check(proto, {"x": x}, want=[want], tolerance=1e-6)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize(("kind", "exact"), [("Max", np.max), ("Min", np.min)])
def test_a_nan_of_either_sign_is_the_extreme(kind, exact, axis):
    x = normal(5, 70)
    x[0, 3], x[1, 69], x[2, 5], x[3] = np.nan, -np.nan, -np.inf, -abs(x[3])
    proto = model(node(f"Reduce{kind}", "x axes", keepdims=0), {"x": x}, "y", {"axes": [axis]})
    check(proto, {"x": x}, want=[exact(x, axis)], native=True)


@pytest.mark.parametrize("select_last_index", [0, 1])
def test_arg_max_of_many_columns(select_last_index):
    x = {"x": normal(2, 9, 53).round()}
    check_node("ArgMax", x, axis=1, select_last_index=select_last_index, native=True)
