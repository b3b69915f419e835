import numpy as np
import pytest

from tests.support import check_node, normal


@pytest.mark.parametrize("axes", [[0], [1], [-1], [1, 2], [0, 1, 2]])
@pytest.mark.parametrize(
    "kind", ["L1", "L2", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]
)
def test_reductions(kind, axes):
    check_node(f"Reduce{kind}", {"x": normal(2, 5, 19)}, {"axes": axes}, keepdims=0, native=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("opset", "axis"), [(13, -1), (13, 1), (13, 0), (11, 1)])
@pytest.mark.parametrize("op_type", ["Softmax", "LogSoftmax"])
def test_softmax(op_type, opset, axis, dtype):
    feeds = {"x": 20 * normal(2, 3, 21, dtype=dtype)}
    check_node(op_type, feeds, axis=axis, opset=opset, native=True)


@pytest.mark.parametrize("length", [2, 8, 33, 384])
@pytest.mark.parametrize("parameters", [["scale"], ["scale", "bias"]])
def test_layer_normalization(length, parameters):
    constants = {name: normal(length, seed=seed) for seed, name in enumerate(parameters)}
    check_node("LayerNormalization", {"x": normal(2, 3, length)}, constants, native=True)
