import numpy as np
import pytest

from tests.support import check, model, node, op_types


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_a_swish_is_one_table(dtype):
    nodes = [
        node("DequantizeLinear", "x s z", "real"),
        node("Sigmoid", "real", "gate"),
        node("QuantizeLinear", "gate fine z", "gate_codes"),
        node("DequantizeLinear", "gate_codes fine z", "rounded"),
        node("Mul", "real rounded", "swish"),
        node("QuantizeLinear", "swish s z"),
    ]
    feeds = {"x": np.arange(333).astype(dtype)}
    constants = {"s": np.float32(0.047), "fine": np.float32(0.0093), "z": dtype(20)}
    session = check(model(nodes, feeds, "y", constants), feeds, native=True)
    assert op_types(session) == ["ByteTable"]
