"""A large model's weights are held once, and depend on no file or buffer of the caller's."""

import pickle

import numpy as np
import onnx
import pytest

import dataflow
from tests.paging import needs_paging, resident_bytes
from tests.support import assert_same, model, node, normal

WEIGHTS = normal(1100, 1024) / 32
FEEDS = {"x": normal(2, 1100)}
PRODUCT = FEEDS["x"] @ WEIGHTS


def large():
    return model([node("MatMul", "x w", "p"), node("Relu", "p")], FEEDS, "y", {"w": WEIGHTS})


def assert_whole(session):
    want = [np.maximum(PRODUCT, 0)]
    assert_same(session.run(None, FEEDS), want, 1e-4)
    assert_same(session.run(["p", "w"], FEEDS), [PRODUCT, WEIGHTS], 1e-4)
    assert_same(pickle.loads(pickle.dumps(session)).run(None, FEEDS), want, 1e-4)


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("engine", ["native", "numpy"])
def test_the_files_may_be_overwritten_and_deleted(external, engine, tmp_path):
    onnx.save(large(), tmp_path / "model.onnx", save_as_external_data=external)
    session = dataflow.InferenceSession(tmp_path / "model.onnx", engine=engine)
    for file in tmp_path.iterdir():
        file.write_bytes(bytes(file.stat().st_size))
    assert_whole(session)
    for file in tmp_path.iterdir():
        file.write_bytes(b"")
        file.unlink()
    assert_whole(session)


@needs_paging
@pytest.mark.parametrize("source", [large, lambda: large().SerializeToString()])
def test_a_packed_weight_leaves_memory(source):
    session = dataflow.InferenceSession(source(), engine="native")
    session.run(None, FEEDS)
    assert resident_bytes(session.raw_graph.constants["w"]) == 0
    assert_whole(session)


@needs_paging
def test_a_weight_that_a_pass_computed_leaves_memory_with_its_source():
    nodes = [node("Neg", "w", "negated"), node("MatMul", "x negated")]
    session = dataflow.InferenceSession(model(nodes, FEEDS, "y", {"w": WEIGHTS}), engine="native")
    assert_same(session.run(None, FEEDS), [-PRODUCT], 1e-4)
    assert resident_bytes(session.raw_graph.constants["w"]) == 0
    assert resident_bytes(session.graph.constants["negated"]) == 0
