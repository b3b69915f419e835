"""Operators that run as the function bodies in their schemas."""

import numpy as np
import pytest

import dataflow
from tests.support import assert_same, check, model, node, normal, op_types


def rotary(**attributes):
    inputs = {"x": ["batch", 2, "length", 8], "at": (np.int64, ["batch", "length"])}
    one = node("RotaryEmbedding", "x cos sin at", name="turn", **attributes)
    half = attributes.get("rotary_embedding_dim", 8) // 2
    return model(one, inputs, "y", {"cos": normal(9, half), "sin": normal(9, half, seed=1)}, 23)


def positions(batch, length):
    at = np.arange(batch * length).reshape(batch, length) % 9
    return {"x": normal(batch, 2, length, 8), "at": at}


@pytest.mark.parametrize("attributes", [{}, {"interleaved": 1, "rotary_embedding_dim": 4}], ids=str)
def test_the_body_replaces_the_node_for_all_sizes(attributes):
    session = check(rotary(**attributes), positions(1, 1), positions(2, 5), native=True)
    assert "RotaryEmbedding" not in op_types(session)


def test_a_failure_inside_names_the_node(engine):
    feeds = positions(1, 2) | {"at": np.array([[0, 9]])}
    with pytest.raises(dataflow.DataflowError, match="RotaryEmbedding node 'turn'"):
        dataflow.InferenceSession(rotary(), engine=engine).run(None, feeds)


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("declared", [[1, 3, "length"], ["batch", "channels", "length"], None])
def test_a_body_that_needs_sizes_waits_for_them(engine, optimize, declared):
    one = node("CausalConvWithState", "x w", "y state")
    inputs = {"x": (np.float32, declared), "w": ["channels", 1, 2]}
    proto = model(one, inputs, "y state", opset=27)
    session = dataflow.InferenceSession(proto, engine=engine, optimize=optimize)
    for channels in (3, 3 if declared and declared[1] == 3 else 5):
        x, w = normal(1, channels, 4), normal(channels, 1, 2)
        earlier = np.pad(x, [(0, 0), (0, 0), (1, 0)])[..., :-1]
        want = [earlier * w[..., 0] + x * w[..., 1], x[..., -1:]]
        assert_same(session.run(None, {"x": x, "w": w}), want)


def test_linear_attention_in_two_halves_is_the_whole(engine):
    one = node(
        "LinearAttention",
        "q k v past",
        "y state",
        q_num_heads=1,
        kv_num_heads=1,
        update_rule="linear",
        scale=1.0,
    )
    inputs = {name: [1, "length", 3] for name in "qkv"} | {"past": [1, 1, 3, 3]}
    session = dataflow.InferenceSession(model(one, inputs, "y state", opset=27), engine=engine)
    q, k, v = (normal(1, 5, 3, seed=seed) for seed in range(3))
    state, parts = np.zeros((1, 1, 3, 3), np.float32), []
    for part in (slice(2), slice(2, 5)):
        feeds = {"q": q[:, part], "k": k[:, part], "v": v[:, part], "past": state}
        y, state = session.run(None, feeds)
        parts.append(y)
    assert_same(np.concatenate(parts, 1), np.tril(q @ k.swapaxes(1, 2)) @ v)


@pytest.mark.parametrize(
    ("one", "message"),
    [
        (node("RotaryEmbedding", "x x x", turns=1), "'turns' is not one that"),
        (node("RotaryEmbedding", "x x x", interleaved="yes"), "'interleaved' has the wrong type"),
        (node("RotaryEmbedding", "x - x"), r"input 1 \(cos_cache\) is required"),
        (node("RotaryEmbedding", "x x x", "y z"), "more inputs or outputs"),
        (node("RotaryEmbedding", "x x count"), "cannot be int64"),
        (node("LinearAttention", "x x x", "y z", q_num_heads=1), "'kv_num_heads' is required"),
        (node("CausalConvWithState", "x x", "y z", activation="relu"), "does not define it"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_call_is_refused_at_load(one, message):
    proto = model(one, {"x": [1, 1, 2], "count": (np.int64, [1, 1, 2])}, opset=27)
    with pytest.raises(dataflow.DataflowError, match=f"{one.op_type} node.*{message}"):
        dataflow.InferenceSession(proto)
