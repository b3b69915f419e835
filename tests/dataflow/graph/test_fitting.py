"""Inputs run on the main graph wherever its assumptions hold, and are right either way."""

import itertools

import numpy as np
import pytest

import dataflow
from dataflow.graph.fitting import fits
from tensor_map.sizes.specs import spec_of
from tests.support import ENGINES, assert_same, check, graph, model, node, normal, op_types


def is_fitting(session, feeds, reads_conditions=True):
    specs = [spec_of(feeds[name]) for name in session.graph.inputs]
    return fits(session.graph, specs, lambda name: feeds[name].item() if reads_conditions else None)


def test_a_decoder_with_an_empty_cache_runs_on_the_main_graph():
    nodes = [
        node("Concat", "past_keys x", "keys", axis=1),
        node("Concat", "past_values x", "values", axis=1),
        node("Transpose", "keys", "turned", perm=[0, 2, 1]),
        node("MatMul", "x turned", "scores"),
        node("Softmax", "scores", "weights"),
        node("MatMul", "weights values"),
    ]
    cache = ["batch", "past", 8]
    inputs = {"x": ["batch", "new", 8], "past_keys": cache, "past_values": cache}
    feed_sets = [
        {"x": normal(2, 3, 8), "past_keys": normal(2, n, 8), "past_values": normal(2, n, 8, seed=1)}
        for n in (0, 4)
    ]
    session = check(model(nodes, inputs, "y keys values"), *feed_sets)
    assert "Softmax" not in op_types(session)
    assert all(is_fitting(session, feeds) for feeds in feed_sets)


FAR = np.iinfo(np.int64).max
SIZES = [node("Shape", "x", "shape"), node("Gather", "shape one", "columns")]

GRAPHS = {
    "product over nothing": [
        node("Transpose", "x", "t"),
        node("MatMul", "x t", "p"),
        node("Exp", "p"),
    ],
    "attention over nothing": [
        node("Transpose", "x", "t"),
        node("MatMul", "t x", "scores"),
        node("Softmax", "scores", "weights"),
        node("MatMul", "weights t"),
    ],
    "reshape to its own shape": [
        *SIZES,
        node("Transpose", "x", "t"),
        node("Mul", "shape one", "wanted"),
        node("Reshape", "t wanted", allowzero=1),
    ],
    "a zero that copies a size": [
        *SIZES,
        node("Concat", "columns rest", "wanted", axis=0),
        node("Concat", "x x", "twice", axis=1),
        node("Reshape", "twice wanted"),
    ],
    "range": [*SIZES, node("Squeeze", "columns", "n"), node("Range", "first n step")],
    "all but the first": [node("Slice", "x one far one")],
    "all but the last": [node("Slice", "x zero rest one")],
    "the last": [node("Slice", "x rest far one")],
    "the last five": [node("Slice", "x back far one")],
    "reversed": [node("Slice", "x rest near one rest")],
    "reversed from five back": [node("Slice", "x back near one rest")],
    "sum": [node("ReduceSum", "x one", "s"), node("Add", "s x")],
    "padded": [node("Pad", "x pads")],
    "expanded": [*SIZES, node("ReduceSum", "x one", "s"), node("Expand", "s shape")],
}
CONSTANTS = {"zero": [0], "one": [1], "rest": [-1], "back": [-5], "far": [FAR], "near": [-FAR]}
CONSTANTS |= {"first": 0, "step": 1, "pads": [0, 1, 1, 2]}


@pytest.mark.parametrize("name", GRAPHS)
def test_sizes_of_zero_give_what_the_unsimplified_graph_gives(name):
    nodes = [*GRAPHS[name], node("Shape", "y", "sizes")]  # which the passes work out in advance
    proto = model(nodes, {"x": ["rows", "columns"]}, "y sizes", CONSTANTS)
    plain = dataflow.InferenceSession(proto, engine="numpy", optimize=False)
    sessions = [dataflow.InferenceSession(proto, engine=engine) for engine in ENGINES]
    for shape in itertools.product((3, 0), (2, 0)):
        feeds = {"x": normal(*shape)}
        try:
            want = plain.run(None, feeds)
        except dataflow.ShapeError:
            assert 0 in shape
            continue
        for session in sessions:
            assert_same(session.run(None, feeds), want)


def merged_decoder():
    """Only the arm with a cache takes `past` to be as long as `x`, and sizes its output by that."""
    cached = [
        node("Add", "past x", "sum"),
        node("Shape", "sum", "shape"),
        node("Expand", "half shape", "halves"),
        node("Mul", "sum halves", "cached"),
    ]
    choice = node(
        "If",
        "use_cache",
        then_branch=graph(cached, outputs="cached"),
        else_branch=graph(node("Neg", "x", "fresh"), outputs="fresh"),
    )
    inputs = {"past": ["n", 2], "x": ["n", 2], "use_cache": np.array([True])}
    return model(choice, inputs, "y", {"half": np.float32(0.5)})


def test_what_an_arm_assumes_matters_only_where_it_is_taken():
    def feeds(past, use_cache):
        return {"past": normal(past, 2), "x": normal(3, 2), "use_cache": np.array([use_cache])}

    feed_sets = [feeds(0, False), feeds(3, True), feeds(1, False), feeds(1, True)]
    session = check(merged_decoder(), *feed_sets)
    assert [is_fitting(session, one) for one in feed_sets] == [True, True, True, False]
    assert [is_fitting(session, one, False) for one in feed_sets] == [False, True, False, False]
