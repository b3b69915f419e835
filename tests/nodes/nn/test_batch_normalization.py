import numpy as np
import pytest

import dataflow
from tests.support import check, check_node, model, node, normal


def parameters(*shape):
    values = {name: normal(*shape, seed=seed) for seed, name in enumerate("sbmv")}
    return {**values, "v": np.abs(values["v"]) + 0.1}


@pytest.mark.parametrize("opset", [7, 9, 15])
@pytest.mark.parametrize("shape", [(4, 3), (2, 3, 5), (2, 3, 4, 5)])
def test_inference(shape, opset):
    check_node("BatchNormalization", {"x": normal(*shape)}, parameters(3), opset=opset, epsilon=0.1)


def test_statistics_for_each_position():
    check_node("BatchNormalization", {"x": normal(2, 3, 4)}, parameters(3, 4), opset=7, spatial=0)


@pytest.mark.parametrize(
    ("opset", "outputs", "attributes"), [(15, "y p q", {"training_mode": 1}), (9, "y p q r t", {})]
)
def test_training(opset, outputs, attributes):
    feeds = {"x": normal(4, 3, 5), **parameters(3)}
    one = node("BatchNormalization", "x s b m v", outputs, momentum=0.7, **attributes)
    proto = model(one, feeds, outputs, opset=opset)
    x, s, b, m, v = feeds.values()
    mean, variance = x.mean((0, 2)), x.var((0, 2))
    inverse = 1 / np.sqrt(variance + 1e-5)
    y = (x - mean[:, None]) * (inverse * s)[:, None] + b[:, None]
    want = [y, m * 0.7 + mean * 0.3, v * 0.7 + variance * 0.3, mean, inverse]
    check(proto, feeds, want=want[: len(outputs.split())])


def test_parameters_must_fit_the_channels():
    feeds = {"x": normal(2, 4, 5)}
    proto = model(node("BatchNormalization", "x s b m v"), feeds, "y", parameters(3))
    with pytest.raises(dataflow.DataflowError, match="channels and the scale differ"):
        dataflow.InferenceSession(proto).run(None, feeds)
