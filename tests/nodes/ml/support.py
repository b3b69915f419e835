"""Builds models of one ai.onnx.ml node."""

import numpy as np
import pytest

import dataflow
from tests.support import ENGINES, check, model, node


def ml_model(op_type, feeds, version=3, **attributes):
    """The first axis of each input may have any size."""
    outputs = "label y" if op_type.endswith("Classifier") else "y"
    one = node(op_type, " ".join(feeds), outputs, domain="ai.onnx.ml", **attributes)
    inputs = {name: (x.dtype, ["n", *x.shape[1:]][: x.ndim]) for name, x in feeds.items()}
    return model(one, inputs, outputs, domains={"ai.onnx.ml": version})


def check_ml(op_type, x, want=None, tolerance=1e-5, native=True, **attributes):
    """Against onnxruntime, or `want`. It must be one native call."""
    proto = ml_model(op_type, {"x": x}, **attributes)
    want = [want] if isinstance(want, np.ndarray) else want
    return check(proto, {"x": x}, want=want, tolerance=tolerance, native=native)


def assert_refused(message, op_type, x, **attributes):
    proto = ml_model(op_type, {"x": x}, **attributes)
    for engine in ENGINES:
        with pytest.raises(dataflow.DataflowError, match=f"{op_type}.*{message}"):
            dataflow.InferenceSession(proto, engine=engine).run(None, {"x": x})


def texts(*items):
    return np.array(items, object)
