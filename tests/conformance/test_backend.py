import numpy as np
import pytest

import dataflow
from dataflow import backend
from tests.support import model, node

X = np.array([[0.0, 1.0], [2.0, 5.0]], np.float32)


@pytest.mark.parametrize("inputs", [X, [X], (X,), {"x": X}])
def test_inputs_come_by_position_or_by_name(inputs):
    (y,) = backend.run_model(model(node("Neg", "x"), {"x": X}), inputs)
    np.testing.assert_array_equal(y, -X)


@pytest.mark.parametrize(("options", "total"), [({}, 2), ({"opset_version": 11}, 1)])
def test_a_node_runs_at_the_opset_asked_for(options, total):
    (y,) = backend.run_node(node("Softmax", "x", axis=0), [X], **options)
    assert y.sum() == pytest.approx(total)


def test_other_devices_and_wrong_counts_are_refused():
    proto = model(node("Neg", "x"), {"x": X})
    assert backend.is_compatible(proto) and not backend.supports_device("CUDA:0")
    with pytest.raises(dataflow.ModelError, match="CUDA"):
        backend.prepare(proto, "CUDA")
    with pytest.raises(dataflow.FeedError, match="2 values"):
        backend.run_model(proto, [X, X])
