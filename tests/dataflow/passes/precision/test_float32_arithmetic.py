import numpy as np
import pytest
from onnx import TensorProto

import dataflow
from tensor_map.narrow_dtypes import BFLOAT16
from tests.support import check, graph, model, node, normal, op_types

LARGE = np.float16([300, 2, -500])


def test_what_passes_between_nodes_does_not_overflow():
    proto = model([node("Mul", "x x", "s"), node("Sqrt", "s")], {"x": LARGE})
    check(proto, {"x": LARGE}, want=[np.abs(LARGE)], native=True)
    (plain,) = dataflow.InferenceSession(proto, optimize=False).run(None, {"x": LARGE})
    assert plain.tolist() == [np.inf, 2, np.inf]


def test_casts_and_outputs_keep_their_rounding():
    x = np.float32([1 + 2**-12, 70000, 300])
    nodes = [
        node("Cast", "x", "h", to=TensorProto.FLOAT16),
        node("Mul", "h h", "square"),
        node("Div", "square h", "back"),
        node("Cast", "h", "y", to=TensorProto.FLOAT),
    ]
    want = [
        np.float16([1, np.inf, np.inf]),
        np.float16([1, np.nan, 300]),
        np.float32([1, np.inf, 300]),
    ]
    check(model(nodes, {"x": x}, "square back y"), {"x": x}, want=want, native=True)


@pytest.mark.parametrize("dtype", [np.float16, BFLOAT16])
def test_tables_and_the_weights_of_products_stay_narrow(dtype):
    shapes = {"table": (100, 64), "w": (64, 70), "b": (70,)}
    constants = {name: normal(*shape).astype(dtype) for name, shape in shapes.items()}
    nodes = [node("Gather", "table i", "x"), node("MatMul", "x w", "p"), node("Add", "p b")]
    table, w, b = (one.astype(float) for one in constants.values())
    feeds = {"i": np.array([3, 99, 0, 5, 7])}
    want = [(table[feeds["i"]] @ w + b).astype(dtype)]
    session = check(model(nodes, feeds, "y", constants), feeds, want=want, native=True)
    assert op_types(session) == ["Gather", "Cast", "NarrowProduct", "Cast"]
    assert {one.dtype for one in session.graph.constants.values() if one.ndim == 2} == {
        w.astype(dtype).dtype
    }


def test_a_subgraph_takes_and_gives_the_declared_type():
    arms = {
        "then_branch": graph([node("Mul", "d d", "s"), node("Sqrt", "s", "t")], outputs="t"),
        "else_branch": graph(node("Neg", "d", "e"), outputs="e"),
    }
    nodes = [node("Add", "x x", "d"), node("If", "c", "chosen", **arms), node("Sub", "chosen x")]
    proto = model(nodes, {"x": LARGE, "c": np.array(True)})
    check(proto, {"x": LARGE, "c": np.array(True)}, want=[np.float16([300, 2, 1500])])
    check(proto, {"x": LARGE, "c": np.array(False)}, want=[-3 * LARGE])
