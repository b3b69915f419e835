import numpy as np
import pytest

import dataflow
from tests.nodes.quantized.test_quantized import codes, scales
from tests.support import check, model, node, normal, op_types


def test_a_round_trip_joins_the_product_before_it():
    nodes = [
        node("MatMul", "x w", "product"),
        node("QuantizeLinear", "product s z", "q"),
        node("DequantizeLinear", "q s z"),
    ]
    feeds = {"x": np.rint(normal(4, 6))}
    constants = {"w": np.rint(normal(6, 9)), "s": scales(9), "z": codes(np.int8, 9)}
    session = check(model(nodes, feeds, "y", constants), feeds, native=True)
    assert op_types(session) == ["MatMul+Quantize+Dequantize"]


@pytest.mark.parametrize(("shape", "axis"), [((), 0), ((50,), 0), ((12,), 1)])
@pytest.mark.parametrize("gather_axis", [0, -1])
def test_a_table_stays_quantized(shape, axis, gather_axis):
    nodes = [
        node("DequantizeLinear", "codes s z", "table", axis=axis),
        node("Gather", "table ids", axis=gather_axis),
    ]
    constants = {"codes": codes(np.int8, 50, 12), "s": scales(*shape), "z": codes(np.int8, *shape)}
    feeds = {"ids": np.array([[3, -1, 3], [0, 7, 11]])}
    session = check(model(nodes, feeds, "y", constants), feeds, native=True)
    assert [one.dtype for one in session.graph.constants.values() if one.size == 600] == [np.int8]
    check(model(nodes, feeds, "y table", constants), feeds)


def test_scales_along_a_named_axis_do_not_broadcast_over_a_size_of_one(engine):
    inputs = {"x": (np.float32, [2, "n", 3])}
    proto = model(node("QuantizeLinear", "x s"), inputs, "y", {"s": scales(5)})
    session = dataflow.InferenceSession(proto, engine=engine)
    assert session.run(None, {"x": normal(2, 5, 3)})[0].shape == (2, 5, 3)
    with pytest.raises(dataflow.ShapeError, match="the scale's size and the one that its input"):
        session.run(None, {"x": normal(2, 1, 3)})
