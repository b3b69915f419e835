import numpy as np
import pytest
from onnx import TensorProto

import dataflow
from tests.support import assert_same, model, node


def open_on_length(nodes, constants, **options):
    """`n` is the length of an input that takes no memory."""
    nodes = [node("Shape", "x", "n", end=1), *nodes]
    proto = model(nodes, {"x": ["length", 0]}, constants=constants)
    return dataflow.InferenceSession(proto, **options)


def result_for(session, length):
    return session.run(None, {"x": np.zeros((length, 0), np.float32)})[0]


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize(
    ("op_type", "function", "constant"),
    [
        ("Sub", np.subtract, np.int64(-(2**63))),
        ("Add", np.add, np.int64(2**63 - 5)),
        ("Mul", np.multiply, np.int64(2**61)),
        ("Mul", np.multiply, np.int32(2**29)),
    ],
)
def test_arithmetic_on_sizes_wraps_as_elements_do(op_type, function, constant, engine, optimize):
    code = TensorProto.INT64 if constant.dtype == np.int64 else TensorProto.INT32
    nodes = [node("Cast", "n", "m", to=code), node(op_type, "m c", "d"), node("Max", "d zero")]
    constants = {"c": constant, "zero": constant * 0}
    session = open_on_length(nodes, constants, engine=engine, optimize=optimize)
    for length in (2, 3, 4, 5, 9, 3):
        want = np.maximum(function(np.array([length], constant.dtype), constant), 0)
        assert_same(result_for(session, length), want)


def test_a_product_of_sizes_past_int64_is_named(engine):
    session = open_on_length([node("Mul", "n n")], {}, engine=engine)
    for length in (2, 3):
        assert result_for(session, length) == length**2
    with pytest.raises(dataflow.ShapeError, match="overflows int64"):
        result_for(session, 2**32)
