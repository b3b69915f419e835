"""The general kernels give one thread's answer when threads share their rows or their columns."""

import numpy as np
import pytest

import dataflow
from tests.support import assert_same, model, node, normal

CONSTANTS = {"one": [1], "pads": [0, 2, 1, 0, 1, 3], "axis": 1}
NODES = [
    node("Concat", "x x", axis=1),
    node("Pad", "x pads", mode="wrap"),
    node("Transpose", "x", perm=[0, 2, 1]),
    node("Gather", "x picks", axis=1),
    node("ReduceSum", "x one"),
    node("ArgMax", "x", axis=1),
    node("Softmax", "x", axis=1),
    node("CumSum", "x axis"),
    node("Exp", "x"),
]


@pytest.mark.parametrize("shape", [(1, 401, 1031), (7, 59, 1031), (1, 3, 131_101)])
@pytest.mark.parametrize("one", NODES, ids=lambda one: one.op_type)
def test_three_threads(one, shape):
    feeds, picks = {"x": normal(*shape)}, np.arange(shape[1])[::-1]
    proto = model(one, feeds, "y", CONSTANTS | {"picks": picks})
    alone, shared = (dataflow.InferenceSession(proto, threads=n).run(None, feeds) for n in (1, 3))
    assert_same(shared, alone, 0)
