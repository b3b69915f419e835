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


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize(("op_type", "gates"), [("LSTM", 4), ("GRU", 3)])
def test_threads_share_the_steps_of_a_wide_recurrent_layer(op_type, gates, batch):
    sizes = {"w": (gates * 230, 5), "r": (gates * 230, 230), "b": (2 * gates * 230,)}
    constants = {name: normal(1, *shape) / 16 for name, shape in sizes.items()}
    feeds = {"x": normal(7, batch, 5)}
    proto = model(node(op_type, "x w r b", hidden_size=230), feeds, "y", constants)
    alone, shared = (dataflow.InferenceSession(proto, threads=n).run(None, feeds) for n in (1, 3))
    assert_same(shared, alone, 0 if batch == 1 else 1e-6)  # a lone row is summed in another order
    assert_same(shared, dataflow.InferenceSession(proto, engine="numpy").run(None, feeds))
