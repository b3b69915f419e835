import numpy as np
import pytest

import dataflow
from tests.support import assert_same, graph, model, node, normal

INFINITY = np.float32(np.inf)


def trace(nodes, feeds, constants=None, engine=None, **options):
    feeds = {name: np.asarray(value) for name, value in feeds.items()}
    session = dataflow.InferenceSession(model(nodes, feeds, "y", constants), engine=engine)
    return session.trace(feeds, **options)


def test_every_value_is_a_copy_and_can_be_fetched_though_fused_away(engine):
    x, w = normal(2, 4), normal(4, 4)
    nodes = [node("MatMul", "x w", "a"), node("Neg", "a", "b"), node("Relu", "b")]
    session = dataflow.InferenceSession(model(nodes, {"x": x}, "y", {"w": w}), engine=engine)
    want = {"x": x.copy(), "a": x @ w, "b": -(x @ w), "y": np.maximum(-(x @ w), 0)}
    traced = session.trace({"x": x})
    assert len(session.graph) == 1
    for names in (["a"], ["b", "y"], ["a"], ["b", "y"]):
        assert_same(session.run(names, {"x": x}), [want[name] for name in names])
    x[...] = traced["a"][...] = 0
    assert list(traced) == list(want)
    assert_same(list(traced.values()), list(want.values()))
    assert [(step.op_type, *step.inputs) for step in traced.steps[1:]] == [
        ("Neg", "a"),
        ("Relu", "b"),
    ]
    assert traced.first_non_finite is None
    assert "No value holds a NaN" in str(traced)


def test_the_first_infinity_and_the_first_nan_are_named(engine):
    nodes = [node("Exp", "x", "e", name="grow"), node("Sub", "e e", name="cancel")]
    traced = trace(nodes, {"x": np.float32([0, 100, 0])}, engine=engine)
    assert (traced.first_non_finite.name, traced.first_nan.name) == ("grow", "cancel")
    assert vars(traced.summary("e")) == dict(minimum=1, maximum=1, mean=1, nans=0, infinities=1)  # noqa: C408
    assert traced.summary("y").nans == 1
    assert "#0, Exp node 'grow'" in str(traced)


def test_an_infinite_mask_is_not_blamed_but_its_nan_is():
    nodes = [
        node("Constant", "", "mask", value=np.array(-INFINITY)),
        node("Add", "x mask", "masked"),
        node("Softmax", "masked", name="softmax"),
    ]
    traced = trace(nodes, {"x": normal(3)})
    assert (traced.first_non_finite, traced.first_nan.name) == (None, "softmax")


def test_a_nan_from_outside_is_told_apart():
    nan = np.float32([np.nan])
    fed = trace(node("Neg", "x"), {"x": nan})
    assert fed.first_nan is None and "The feeds are not finite: 'x' (1 NaN)" in str(fed)
    stored = trace(node("Add", "x w", name="shift"), {"x": normal(1)}, {"w": nan})
    assert "among the constants enters: #0, Add node 'shift'" in str(stored)


def test_a_node_that_no_output_needs_is_not_blamed():
    traced = trace([node("Log", "x", "unused"), node("Neg", "x")], {"x": np.float32([-1])})
    assert traced.first_non_finite is None


def test_it_goes_into_loops_and_keeps_the_iteration_at_fault(engine):
    body = graph(
        [node("Log", "v", "next", name="log"), node("Identity", "c", "again")],
        {"i": (np.int64, []), "c": (bool, []), "v": [1]},
        "again next",
    )
    loop = node("Loop", "n - x", name="repeat", body=body)
    traced = trace(loop, {"x": np.float32([10]), "n": np.int64(50)}, engine=engine)
    culprit = traced.first_non_finite
    assert (culprit.name, culprit.within) == ("log", ("iteration 3 of Loop node 'repeat'",))
    assert culprit.inputs["v"] == pytest.approx(np.log(np.log(np.log(10))), abs=1e-5)
    assert len(traced.steps) == 5  # that iteration, the last, and the loop


def test_a_partial_trace_ends_at_the_node_that_fails(engine):
    nodes = [node("Add", "x x", "twice"), node("Gather", "table twice", name="look")]
    arguments = (nodes, {"x": [2]}, {"table": normal(3)}, engine)
    with pytest.raises(dataflow.ExecutionError, match="Gather node 'look'"):
        trace(*arguments)
    traced = trace(*arguments, partial=True)
    assert list(traced) == ["x", "twice"] and "'look'" in str(traced.error)


@pytest.mark.parametrize("x", [np.array(["a"], object), np.zeros((0, 2)), np.array([True])])
def test_any_value_prints(x):
    traced = trace(node("SequenceConstruct", "x"), {"x": x})
    assert_same(traced["y"], [x])
    assert "SequenceConstruct" in str(traced)


@pytest.mark.parametrize(
    "making",
    [
        [node("Constant", "", "mask", value=np.float32([0, -np.inf]))],
        [node("Log", "keep", "mask")],
        [node("Cast", "least", "half", to=10), node("Cast", "half", "mask", to=1)],
    ],
)
def test_a_mask_is_no_fault_however_it_is_made(making):
    nodes = [*making, node("Add", "x mask", "masked"), node("Softmax", "masked")]
    constants = {"keep": np.float32([1, 0]), "least": np.float32([0, np.finfo("f4").min])}
    traced = trace(nodes, {"x": normal(2)}, constants, "numpy")
    assert not traced.has_fault and "no infinity but a mask's -inf" in str(traced)


def test_an_overflow_is_a_fault_and_a_fed_nan_is_one_if_it_comes_out():
    assert trace(node("Cast", "x", to=10), {"x": np.float32([-1e6])}, engine="numpy").has_fault
    assert trace(node("Log", "x"), {"x": np.float32([0, 0.5])}, engine="numpy").has_fault
    nan = {"x": np.float32([np.nan])}
    assert trace(node("Neg", "x"), nan, engine="numpy").has_fault
    assert not trace(node("IsNaN", "x"), nan, engine="numpy").has_fault
