import tracemalloc

import numpy as np
import pytest

import dataflow
from tests.support import assert_same, bert_feeds, model, node, normal


def peak_bytes(step):
    step()
    tracemalloc.start()
    try:
        step()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def mlp():
    nodes = [node("Gemm", "x w b", "a"), node("Tanh", "a", "h"), node("Gemm", "h w b")]
    return model(nodes, {"x": ["n", 64]}, constants={"w": normal(64, 64), "b": normal(64)})


def test_a_native_step_allocates_nothing(minilm):
    for source, feeds in ((mlp(), {"x": normal(3, 64)}), (minilm, bert_feeds(16))):
        assert peak_bytes(dataflow.InferenceSession(source, engine="native").bind(feeds)) < 512


def test_a_numpy_steps_peak_does_not_grow_with_size(minilm):
    for source, small, large in (
        (mlp(), {"x": normal(256, 64)}, {"x": normal(8192, 64)}),
        (minilm, bert_feeds(64), bert_feeds(128, 128, 128)),
    ):
        session = dataflow.InferenceSession(source, engine="numpy")
        assert peak_bytes(session.bind(large)) < peak_bytes(session.bind(small)) + 8192


def test_carries_swap_at_once_and_reset(engine):
    nodes = [node("Identity", "b", "next_a"), node("Add", "a b", "next_b")]
    proto = model(nodes, {"a": [1], "b": [1]}, "next_a next_b")
    session = dataflow.InferenceSession(proto, engine=engine)
    step = session.bind({"a": [0], "b": [1]}, carry={"next_a": "a", "next_b": "b"})
    for _ in range(2):
        seen = []
        for _ in range(6):
            step()
            seen.append(step.outputs["next_a"].item())
        assert seen == [1, 1, 2, 3, 5, 8]
        step.reset()


def test_a_failed_step_carries_nothing(engine):
    nodes = [node("Neg", "h", "next"), node("Gather", "h index", name="pick")]
    proto = model(nodes, {"h": [2], "index": (np.int64, [])}, "next y")
    step = dataflow.InferenceSession(proto, engine=engine).bind(
        {"h": [1, 2], "index": 7}, carry={"next": "h"}
    )
    with pytest.raises(dataflow.ExecutionError, match=r"pick.*index 7"):
        step()
    assert step.inputs["h"].tolist() == [1, 2]


def test_a_carry_may_not_change_shape():
    session = dataflow.InferenceSession(model(node("Concat", "x x", axis=0), {"x": ["n"]}))
    with pytest.raises(dataflow.FeedError, match="cannot be carried"):
        session.bind({"x": normal(2)}, carry={"y": "x"})


def test_inputs_are_kept_and_cannot_be_replaced(engine):
    session = dataflow.InferenceSession(model(node("Neg", "x"), {"x": [3]}), engine=engine)
    step = session.bind({"x": normal(3)})
    step()
    step()
    assert_same([step.inputs["x"], step.outputs["y"]], [normal(3), -normal(3)])
    with pytest.raises(TypeError):
        step.inputs["x"] = normal(3)


def test_an_output_sized_by_data_is_replaced_and_others_stay(engine):
    proto = model([node("NonZero", "x"), node("Neg", "x", "z")], {"x": [3]}, "y z")
    step = dataflow.InferenceSession(proto, engine=engine).bind({"x": [0, 1, 0]})
    z = step.outputs["z"]
    step.inputs["x"][...] = [4, 0, 2]
    step()
    assert step.outputs["y"].tolist() == [[0, 2]]
    assert z.tolist() == [-4, 0, -2]
