import numpy as np
import pytest

import dataflow
from tests.support import check, check_node, model, node, normal


@pytest.mark.parametrize("op_type", ["ArgMax", "ArgMin"])
@pytest.mark.parametrize("last", [0, 1])
@pytest.mark.parametrize(("axis", "keepdims"), [(0, 1), (1, 0), (-1, 0), (-1, 1)])
@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_ties_on_every_axis(op_type, last, axis, keepdims, dtype):
    x = (normal(3, 5, 70) * 2).round().astype(dtype)
    check_node(op_type, {"x": x}, axis=axis, keepdims=keepdims, select_last_index=last, native=True)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("length", [1, 7, 64, 65, 101])
@pytest.mark.parametrize(
    ("op_type", "extreme"), [("ArgMax", 9), ("ArgMin", -9), ("ArgMax", np.nan)]
)
def test_the_first_extreme_or_nan_is_found_at_every_position(op_type, extreme, length, dtype):
    x = np.where(np.tri(length).T, extreme, normal(length, length)).astype(dtype)
    proto = model(node(op_type, "x", axis=1, keepdims=0), {"x": x})
    check(proto, {"x": x}, want=[np.arange(length)])


def test_large_integers_are_compared_exactly():
    x = np.array([2**63, 2**63 + 1, 5], np.uint64)
    check(model(node("ArgMax", "x"), {"x": x}), {"x": x}, want=[np.array([1])], native=True)


def test_an_empty_axis_is_refused(engine):
    session = dataflow.InferenceSession(model(node("ArgMax", "x"), {"x": ["n", 2]}), engine=engine)
    with pytest.raises(dataflow.DataflowError, match=r"ArgMax.*axis 0 is empty"):
        session.run(None, {"x": normal(0, 2)})
