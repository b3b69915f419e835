import pickle

import networkx as nx
import numpy as np
import onnx
import pytest
from onnx import helper

import dataflow
from dataflow.loading.files import read_proto
from tensor_map.memory.paging import Pager
from tests.support import assert_same, check, model, node, normal, op_types, reference_session


def scaled():
    return model(node("Mul", "x w"), {"x": ["n", 3]}, constants={"w": normal(3)})


def test_a_path_bytes_a_proto_and_external_data_load_alike(tmp_path):
    onnx.save(scaled(), tmp_path / "whole.onnx")
    onnx.save(scaled(), tmp_path / "split.onnx", save_as_external_data=True, size_threshold=0)
    paths = [tmp_path / "whole.onnx", str(tmp_path / "split.onnx")]
    for source in [*paths, scaled(), scaled().SerializeToString()]:
        got = dataflow.InferenceSession(source).run(None, {"x": normal(2, 3)})
        assert_same(got, [normal(2, 3) * normal(3)])


def test_unsorted_nodes_are_linked_in_order():
    nodes = [node("Add", "a b"), node("Neg", "a", "b"), node("Exp", "x", "a")]
    raw = check(model(nodes, {"x": [3]}), {"x": normal(3)}).raw_graph
    exp, neg, add = raw
    assert (exp.op_type, exp.next, neg.next, add.next) == ("Exp", neg, add, None)
    assert set(exp.successors) == {neg, add}
    assert isinstance(raw.digraph, nx.DiGraph)
    assert set(raw.digraph.edges) == {(exp, neg), (exp, add), (neg, add)}


def test_local_functions_take_attributes_and_defaults():
    body = node("LeakyRelu", "p", "q")
    body.attribute.append(helper.make_attribute_ref("alpha", onnx.AttributeProto.FLOAT))
    default, opsets = [helper.make_attribute("alpha", 0.5)], [helper.make_opsetid("", 21)]
    leak = helper.make_function("own", "Leak", ["p"], ["q"], [body], opsets, None, default)
    nodes = [node("Leak", "x", "a", domain="own", alpha=0.25), node("Leak", "a", domain="own")]
    proto = model(nodes, {"x": [2]}, domains={"own": 1}, functions=[leak])
    check(proto, {"x": np.float32([-8, 8])}, want=[np.float32([-1, 8])])


def test_an_initializer_that_is_an_input_can_be_overridden(engine):
    proto = model(node("Mul", "x w"), {"x": [1], "w": [1]}, constants={"w": np.float32([2])})
    session = dataflow.InferenceSession(proto, engine=engine)
    assert [one.name for one in session.get_inputs()] == ["x"]
    feed_sets = [{"x": [3]}, {"x": [3], "w": [5]}, {"x": [3]}]
    assert [session.run(None, feeds)[0].item() for feeds in feed_sets] == [6, 15, 6]


def test_constants_fold_and_dead_nodes_go_but_the_raw_graph_stays():
    nodes = [node("Exp", "w", "e"), node("Neg", "x", "dead"), node("Add", "x e")]
    session = check(model(nodes, {"x": [3]}, constants={"w": normal(3)}), {"x": normal(3)})
    assert op_types(session) == ["Add"]
    assert len(session.raw_graph) == 3
    got = session.run(["dead", "e"], {"x": normal(3)})
    assert_same(got, [-normal(3), np.exp(normal(3))])


def test_inputs_are_described_and_the_chain_prints():
    session = dataflow.InferenceSession(scaled())
    assert session.get_inputs() == [dataflow.NodeArg("x", "tensor(float)", ["n", 3])]
    assert "Mul" in str(session)
    assert "float32[n,3]" in str(session)


def test_one_error_lists_every_unknown_operator():
    proto = model([node("Foo", "x", "a", domain="own"), node("Bar", "a")], {"x": [1]})
    with pytest.raises(dataflow.ModelError, match=r"Bar.*own\.Foo"):
        dataflow.InferenceSession(proto)


def large():
    weights = {"w": normal(600, 600), "b": normal(600), "codes": np.arange(90_000, dtype=np.int8)}
    nodes = [node("Gemm", "x w b"), node("Neg", "codes", "z")]
    return model(nodes, {"x": [1, 600]}, "y z", weights, model_version=-5, doc_string="é" * 200)


def test_a_large_files_weights_are_read_apart_and_nothing_else_changes(tmp_path):
    data = large().SerializeToString()
    (tmp_path / "model.onnx").write_bytes(data)
    for source in (data, tmp_path / "model.onnx"):
        proto, _, _, weights = read_proto(source, Pager())
        assert list(weights) == ["w", "codes"]
        for tensor in proto.graph.initializer:
            tensor.raw_data = bytes(weights.get(tensor.name, tensor.raw_data))
        assert proto == large()
    session = pickle.loads(pickle.dumps(dataflow.InferenceSession(data)))
    feeds = {"x": normal(1, 600)}
    assert_same(session.run(None, feeds), reference_session(data).run(None, feeds), 1e-4)


@pytest.mark.parametrize("kept", [1_100_000, -50_000, -1])
def test_a_large_file_that_is_cut_off_is_refused(kept):
    with pytest.raises(dataflow.ModelError, match="cut off"):
        dataflow.InferenceSession(large().SerializeToString()[:kept])


def test_a_file_for_one_processors_layout_is_refused_with_advice():
    domain = "com.microsoft.nchwc"
    proto = model(
        node("ReorderInput", "x", domain=domain), {"x": [1, 8, 2, 2]}, domains={domain: 1}
    )
    with pytest.raises(dataflow.ModelError, match=r"one processor's layout.*ORT_ENABLE_EXTENDED"):
        dataflow.InferenceSession(proto)


def test_nodes_that_are_alike_keep_their_own_names_and_attributes():
    nodes = [
        node("LeakyRelu", "x", "a", alpha=0.5, name="first"),
        node("LeakyRelu", "a", "b", alpha=0.5, name="second"),
        node("LeakyRelu", "b", alpha=0.25),
    ]
    raw = dataflow.InferenceSession(model(nodes, {"x": [2]})).raw_graph
    assert [(one.name, one.inputs, one.outputs, one.alpha) for one in raw] == [
        ("first", ("x",), ("a",), 0.5),
        ("second", ("a",), ("b",), 0.5),
        ("", ("b",), ("y",), 0.25),
    ]
