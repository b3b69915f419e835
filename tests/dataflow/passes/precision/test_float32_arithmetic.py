import numpy as np
import pytest
from onnx import TensorProto

import dataflow
from tensor_map.narrow_dtypes import BFLOAT16
from tests.support import ENGINES, check, graph, model, node, normal, op_types

LARGE = np.float16([300, 2, -500])


def test_what_passes_between_nodes_does_not_overflow():
    proto = model([node("Mul", "x x", "s"), node("Sqrt", "s")], {"x": LARGE})
    check(proto, {"x": LARGE}, want=[np.abs(LARGE)], native=True)
    (plain,) = dataflow.InferenceSession(proto, optimize=False).run(None, {"x": LARGE})
    assert plain.tolist() == [np.inf, 2, np.inf]


def test_an_output_is_rounded_for_all_of_its_readers():
    x = np.float32([1 + 2**-12, 70000, 300])
    nodes = [
        node("Cast", "x", "h", to=TensorProto.FLOAT16),
        node("Mul", "h h", "square"),
        node("Div", "square h", "back"),
        node("Cast", "h", "y", to=TensorProto.FLOAT),
    ]
    want = [
        np.float16([1, np.inf, np.inf]),
        np.float16([1, np.nan, np.inf]),
        np.float32([1, np.inf, 300]),
    ]
    check(model(nodes, {"x": x}, "square back y"), {"x": x}, want=want, native=True)


def cast(source, result, to=TensorProto.FLOAT16):
    return node("Cast", source, result, to=to)


def test_a_cast_that_only_arithmetic_reads_does_not_overflow():
    feeds, x = {"x": np.float32([90000, 1, -2])}, np.float32([90000, 1, -2])
    nodes = [cast("x", "h"), cast("h", "same"), node("Mul", "same small", "m"), cast("m", "y", 1)]
    proto = model(nodes, feeds, "y", {"small": np.float16(0.125)})
    session = check(proto, feeds, want=[x / 8], native=True)
    assert "Cast" not in op_types(session)


@pytest.mark.parametrize("source", [np.float32, np.float64, np.int32])
def test_a_cast_there_and_back_rounds(source):
    feeds = {"x": np.array([[2049, 70000]], source)}
    nodes = [cast("x", "h"), node("Transpose", "h", "t"), cast("t", "y", TensorProto.FLOAT)]
    check(model(nodes, feeds), feeds, want=[np.float32([[2048], [np.inf]])])


@pytest.mark.parametrize("to", [TensorProto.FLOAT16, TensorProto.BFLOAT16])
@pytest.mark.parametrize("outputs", ["y", "y peak"])
@pytest.mark.parametrize("by_difference", [False, True])
def test_a_value_equals_its_own_maximum(to, outputs, by_difference):
    """A converter leaves TopK in float32. Rounding either side alone would match nothing."""
    feeds = {"x": np.float32([[0.3, 1.7, -1], [2.1, 0.1, 0.9]])}
    nodes = [cast("x", "h", to), node("Softmax", "h", "p"), cast("p", "wide", TensorProto.FLOAT)]
    nodes += [node("TopK", "wide one", "top at"), cast("top", "peak", to)]
    if by_difference:
        nodes += [node("Sub", "p peak", "gap"), cast("gap", "differs", TensorProto.BOOL)]
        nodes += [node("Not", "differs")]
    else:
        nodes += [node("Equal", "p peak")]
    for engine in ENGINES:
        proto = model(nodes, feeds, outputs, {"one": [1]})
        y, *_ = dataflow.InferenceSession(proto, engine=engine).run(None, feeds)
        assert y.tolist() == [[False, True, False], [True, False, False]]


@pytest.mark.parametrize("tested_as", [TensorProto.FLOAT16, TensorProto.DOUBLE])
def test_a_guard_sees_the_overflow(tested_as):
    nodes = [node("Mul", "x x", "s"), cast("s", "tested", tested_as), node("IsInf", "tested", "is")]
    nodes += [node("Where", "is x s", "guarded"), node("Div", "guarded x")]
    check(model(nodes, {"x": LARGE}), {"x": LARGE}, want=[np.float16([1, 2, 1])])


def test_a_comparison_sees_rounding_and_causes_no_overflow():
    feeds, constants = {"x": np.float32([0.3, 90000])}, {"c": np.float16(0.3), "d": np.float16(4)}
    nodes = [cast("x", "h"), node("Equal", "h c", "same"), node("Div", "h d")]
    want = [np.array([True, False]), np.float16([0.075, 22500])]
    check(model(nodes, feeds, "same y", constants), feeds, want=want, native=True)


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
