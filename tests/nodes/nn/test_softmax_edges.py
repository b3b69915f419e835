import numpy as np
import pytest

import dataflow
from tests.nodes.cases import INF, floats, ints
from tests.support import check, model, node, normal, op_types


def spelled_out_softmax(logarithm, summed=1, outputs="y", opset=13):
    nodes = [
        node("ReduceMax", "x", "peak", axes=[1]),
        node("Sub", "x peak", "shifted"),
        node("Exp", "shifted", "powers"),
        node("ReduceSum", "powers axes", "total"),
    ]
    last = [node("Log", "total", "log"), node("Sub", "shifted log")]
    nodes += last if logarithm else [node("Div", "powers total")]
    return model(nodes, {"x": ["n", 3, 3]}, outputs, {"axes": ints([summed])}, opset)


@pytest.mark.parametrize("op_type", ["Softmax", "LogSoftmax"])
def test_a_spelled_out_softmax_is_fused_unless_it_differs_or_is_read_inside(op_type):
    feeds, logarithm = {"x": normal(2, 3, 3)}, op_type == "LogSoftmax"
    assert op_types(check(spelled_out_softmax(logarithm, -2), feeds)) == [op_type]
    assert op_type not in op_types(check(spelled_out_softmax(logarithm, 2), feeds))
    assert op_type not in op_types(check(spelled_out_softmax(logarithm, 1, "y powers"), feeds))


@pytest.mark.parametrize("axis", [0, 1])
def test_log_softmax_keeps_small_terms_and_counts_tied_peaks(engine, axis):
    x = floats([[0, -30, -INF], [5, 5, -INF]]).swapaxes(axis, 1)
    proto = model(node("LogSoftmax", "x", axis=axis), {"x": x})
    (y,) = dataflow.InferenceSession(proto, engine=engine).run(None, {"x": x})
    want = [[-np.exp(-30), -30, -INF], [-np.log(2), -np.log(2), -INF]]
    np.testing.assert_allclose(y.swapaxes(axis, 1), want, 1e-5)
