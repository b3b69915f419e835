import itertools

import numpy as np
import pytest

import dataflow
from tests.support import (
    assert_same,
    check,
    graph,
    model,
    node,
    normal,
    op_types,
    operations,
)


def random_model(seed):
    """Views, in-place candidates and shared values, all of 16 elements."""
    random, names, nodes = np.random.default_rng(seed), ["x"], []
    for index in range(25):
        a, b = random.choice(names[-6:], 2)
        out = f"v{index}"
        choices = [
            [node("Tanh", a, out)],
            [node("Sub", f"{a} {b}", out)],
            [node("Identity", a, out)],
            [node("Transpose", a, out)],
            [node("MatMul", f"{a} {b}", f"{out}p"), node("Softmax", f"{out}p", out)],
            [node("Slice", f"{a} one two", f"{out}s"), node("Add", f"{out}s {b}", out)],
        ]
        nodes += choices[random.integers(len(choices))]
        names.append(out)
    outputs = " ".join({names[-1]: 0, **dict.fromkeys(random.choice(names[1:], 3))})
    return model(nodes, {"x": [4, 4]}, outputs, {"one": [1], "two": [2]})


@pytest.mark.parametrize("seed", range(25))
def test_two_live_values_never_share_arena_bytes(seed, engine):
    proto, feeds = random_model(seed), {"x": normal(4, 4, seed=seed)}
    check(proto, feeds, tolerance=1e-4)
    session = dataflow.InferenceSession(proto, engine=engine, optimize=False)
    stage = session.bind(feeds)._stage
    offsets = stage.arena.layout.offsets
    spans = {}
    for position, step in enumerate(stage.actions):
        for entry in filter(None, (*step.inputs, *step.outputs, *step.scratch)):
            if entry.buffer is not None:
                spans.setdefault(entry.buffer, [position, position])[1] = position
    for name in (*session.graph.inputs, *session.graph.outputs):
        spans[stage.entries[name].buffer][1] = len(stage.actions)
    for (a, (_, a_last)), (b, (b_first, _)) in itertools.combinations(spans.items(), 2):
        a_offset, b_offset = offsets[a.index], offsets[b.index]
        if a_offset < b_offset + b.nbytes and b_offset < a_offset + a.nbytes:
            in_place = b.overwrites is not None and a_offset == b_offset
            assert a_last < b_first or (a_last == b_first and in_place)


def test_views_cost_no_step_and_elementwise_writes_in_place():
    nodes = [node("Exp", "x", "a"), node("Reshape", "a shape", "b"), node("Neg", "b")]
    proto = model(nodes, {"x": [2, 8]}, constants={"shape": [4, 4]})
    session = dataflow.InferenceSession(proto, optimize=False)
    assert [one.node.op_type for one in operations(session, {"x": normal(2, 8)})] == ["Exp", "Neg"]
    tensors = session.bind({"x": normal(2, 8)}).tensor_map
    assert np.shares_memory(tensors["a"], tensors["y"])
    assert not np.shares_memory(tensors["x"], tensors["y"])


def test_shape_chains_leave_the_chain():
    nodes = [
        node("Shape", "x", "shape"),
        node("Slice", "shape zero one", "batch"),
        node("Concat", "batch rest", "wanted", axis=0),
        node("Reshape", "x wanted"),
    ]
    proto = model(nodes, {"x": ["n", 2, 3]}, constants={"zero": [0], "one": [1], "rest": [-1]})
    session = check(proto, {"x": normal(4, 2, 3)}, {"x": normal(1, 2, 3)})
    assert str(session.graph.specs["y"]) == "float32[n,6]"
    assert "Shape" not in op_types(session)


def test_sizes_that_were_assumed_equal_may_differ():
    nodes = [node("Add", "a b", "sum"), node("Shape", "sum")]
    proto = model(nodes, {"a": ["n"], "b": ["n"]})
    check(proto, *({"a": normal(i), "b": normal(j)} for i, j in [(3, 3), (1, 3), (3, 1), (0, 1)]))


def test_stages_follow_the_data():
    nodes = [
        node("Exp", "x", "early"),
        node("Greater", "x zero", "positive"),
        node("NonZero", "positive", "where"),
        node("Gather", "early where", "picked"),
        node("Sqrt", "picked"),
    ]
    proto = model(nodes, {"x": ["n"]}, "y early", {"zero": np.float32(0)})
    check(proto, *({"x": normal(n, seed=seed)} for n in (1, 9, 500) for seed in range(4)))


def branching(otherwise):
    branches = {"then_branch": graph(node("Neg", "e", "t"), outputs="t"), "else_branch": otherwise}
    nodes = [node("Exp", "x", "e"), node("If", "flag", "r", **branches), node("Abs", "r")]
    return model(nodes, {"x": ["n"], "flag": (bool, [])})


def test_an_if_with_like_branches_is_one_native_call():
    proto = branching(graph(node("Add", "e x", "f"), outputs="f"))
    check(proto, *({"x": normal(5), "flag": np.array(f)} for f in (True, False)), native=True)


def test_an_if_may_change_the_shape():
    proto = branching(graph(node("Concat", "e x", "f", axis=0), outputs="f"))
    check(proto, *({"x": normal(5), "flag": np.array(f)} for f in (True, False)))


def test_a_branch_that_cannot_run_fails_only_when_taken(engine):
    otherwise = graph(node("Reshape", "e two", "f", name="halve"), None, "f", {"two": [2, -1]})
    session = dataflow.InferenceSession(branching(otherwise), engine=engine)
    x = normal(5)
    assert_same(session.run(None, {"x": x, "flag": True}), [np.exp(x)])
    with pytest.raises(dataflow.ShapeError, match="halve"):
        session.run(None, {"x": x, "flag": False})


def test_all_folds_together_keep_to_the_memory_limit():
    fills = [node("ConstantOfShape", "shape", f"c{i}", value=np.float32([i])) for i in range(40)]
    total = node("Sum", " ".join(["x", *(f"c{i}" for i in range(40))]))
    proto = model([*fills, total], {"x": [1]}, constants={"shape": [1 << 16]})
    constants = dataflow.InferenceSession(proto, memory_limit=1 << 20).graph.constants
    assert sum(value.nbytes for value in constants.values()) < (1 << 20) + 100
