import numpy as np
import pytest

import dataflow
from dataflow.passes.symbols import merged_symbols
from tensor_map.sizes.dimensions import substitute, symbol
from tests.support import check, graph, model, node, normal, op_types


def test_symbols_that_are_taken_as_equal_become_the_oldest():
    a, b, c, d, e, f = map(symbol, "abcdef")
    merged = merged_symbols([(c + 2 * e, a + 2 * d), (b, c), (b + 1, a + 1), (f, 2 * a)])
    assert [substitute(one, merged) for one in (a, b, c, d, e, f)] == [a, a, a, d, d, f]


def test_an_input_for_each_column_shares_one_batch_size():
    inputs = {f"x{index}": ["n", 1] for index in range(1500)}
    session = dataflow.InferenceSession(model(node("Concat", " ".join(inputs), axis=1), inputs))
    assert len({spec.shape for spec in session.graph.inputs.values()}) == 1


def test_like_nodes_do_not_share_a_size_that_depends_on_data():
    nodes = [
        node("NonZero", "a", "i"),
        node("NonZero", "b", "j"),
        node("Shape", "j", "shape"),
        node("Expand", "i shape"),
    ]
    feeds = {"a": np.float32([0, 1, 0]), "b": np.float32([1, 1, 1])}
    check(model(nodes, feeds), feeds)


def test_like_nodes_with_other_constants_or_attributes_get_their_own_specs():
    nodes = [
        node("Reshape", "x wide", "a"),
        node("Reshape", "x tall", "b"),
        node("Concat", "a a", "c", axis=0),
        node("Concat", "a a", "d", axis=1),
    ]
    feeds = {"x": normal(6)}
    specs = check(model(nodes, feeds, "b c d", {"wide": [2, 3], "tall": [3, 2]}), feeds).graph.specs
    assert [specs[name].shape for name in "bcd"] == [(3, 2), (4, 3), (2, 6)]


def test_arms_that_fold_the_same_weights_share_the_result():
    def arm(activation):
        nodes = [
            node("Transpose", "w", "t"),
            node("MatMul", "x t", "p"),
            node(activation, "p", "z"),
        ]
        return graph(nodes, outputs="z")

    choice = node("If", "c", then_branch=arm("Relu"), else_branch=arm("Neg"))
    feeds = {"x": normal(2, 30), "c": np.array(True)}
    proto = model(choice, feeds, "y", {"w": normal(20, 30)})
    session = check(proto, feeds, feeds | {"c": np.array(False)})
    first, second = (one.constants["t"] for one in session.graph.first.subgraphs.values())
    assert np.shares_memory(first, second)


def test_a_slice_that_takes_everything_is_skipped_unless_it_reverses():
    def sliced(start, end, step):
        nodes = [node("Slice", "x start end axis step", "s"), node("Neg", "s")]
        constants = {"start": [start], "end": [end], "axis": [0], "step": [step]}
        return op_types(check(model(nodes, {"x": [4]}, "y", constants), {"x": normal(4)}))

    assert sliced(0, 99, 1) == ["Neg"]
    assert sliced(-1, -99, -1) == ["Slice", "Neg"]


def test_a_type_error_is_raised_at_load_whatever_was_assumed_of_sizes():
    nodes = [node("Add", "a b", "sum"), node("Not", "sum")]
    with pytest.raises(dataflow.ModelError, match="cannot be float32"):
        dataflow.InferenceSession(model(nodes, {"a": ["n"], "b": ["m"]}))
