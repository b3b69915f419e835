import numpy as np
import pytest

import dataflow
from tests.support import check, graph, model, node, normal, op_types

POSITIONS = {"first": 0, "last": -1}


def ends_of(split=None, shape=("batch", 5), **attributes):
    nodes = [
        node("SplitToSequence", "x" if split is None else "x split", "parts", **attributes),
        node("SequenceAt", "parts first", "a"),
        node("SequenceAt", "parts last", "b"),
        node("SequenceLength", "parts", "count"),
        node("Relu", "b", "c"),
    ]
    constants = POSITIONS | ({} if split is None else {"split": split})
    return model(nodes, {"x": list(shape)}, "a c count", constants)


@pytest.mark.parametrize(("split", "keepdims"), [(None, 0), (None, 1), (2, 1), ([1, 0, 4], 1)])
def test_parts_at_fixed_positions_become_a_split(split, keepdims):
    proto = ends_of(split, axis=-1, keepdims=keepdims)
    session = check(proto, {"x": normal(1, 5)}, {"x": normal(3, 5)}, native=True)
    assert not any("Sequence" in op_type for op_type in op_types(session))


def test_a_length_that_varies_is_left_alone():
    session = check(ends_of(2), {"x": normal(1, 5)}, {"x": normal(7, 5)})
    assert "SequenceAt" in op_types(session)


def test_a_split_of_a_part_is_resolved_too():
    nodes = [
        node("SplitToSequence", "x two", "halves", axis=1),
        node("SequenceAt", "halves last", "half"),
        node("Exp", "half", "e"),
        node("SplitToSequence", "e", "columns", axis=1),
        node("SequenceAt", "columns first"),
    ]
    proto = model(nodes, {"x": ["batch", 4]}, constants={"two": 2, **POSITIONS})
    check(proto, {"x": normal(3, 4)}, native=True)


@pytest.mark.parametrize(("axis", "new_axis"), [(0, 0), (-1, 0), (1, 1), (-1, 1), (-3, 1)])
def test_a_list_that_is_built_and_joined_becomes_a_concat(axis, new_axis):
    nodes = [
        node("SequenceEmpty", "", "none"),
        node("SequenceInsert", "none a", "one"),
        node("SequenceInsert", "one b", "two"),
        node("ConcatFromSequence", "two", axis=axis, new_axis=new_axis),
    ]
    feeds = {"a": normal(2, 3), "b": normal(2, 3, seed=1)}
    check(model(nodes, feeds), feeds, native=True)
    check(model(nodes, feeds, "y one"), feeds)


@pytest.mark.parametrize(
    ("split", "position", "message"), [(2, 3, "out of range"), ([2, 2], 0, "differ")], ids=str
)
def test_errors_stay_errors(split, position, message):
    nodes = [node("SplitToSequence", "x split", "parts"), node("SequenceAt", "parts at")]
    proto = model(nodes, {"x": [5]}, constants={"split": split, "at": position})
    with pytest.raises(dataflow.DataflowError, match=message):
        dataflow.InferenceSession(proto).run(None, {"x": normal(5)})


def test_a_loop_does_not_capture_weights_that_moved_into_its_body():
    nodes = [node("MatMul", "a w", "p"), node("Add", "p x", "next"), node("Not", "going", "off")]
    inputs = {"i": (np.int64, []), "going": (np.bool_, []), "a": [3]}
    body = graph([*nodes, node("Not", "off", "on")], inputs, "on next")
    loop = node("Loop", "n - x", body=body)
    feeds = {"n": np.array(3), "x": normal(3)}
    (kept,) = check(model(loop, feeds, constants={"w": normal(3, 3)}), feeds).graph
    assert kept.inputs == ("n", "", "x", "x")


@pytest.mark.parametrize("second", [(2, 3), (4,), (0, 3)])
@pytest.mark.parametrize("position", ["at", "computed"])
def test_an_item_at_a_position_that_is_fed_needs_no_sequence(second, position):
    nodes = [
        node("Neg", "at", "computed"),
        node("SequenceConstruct", "a b a", "items"),
        node("SequenceAt", f"items {position}", "item"),
        node("Neg", "item"),
    ]
    given = {"a": normal(2, 3), "b": normal(*second, seed=1)}
    feed_sets = [given | {"at": np.array(at)} for at in (0, 1, -1, -2)]
    session = check(model(nodes, feed_sets[0]), *feed_sets)
    assert "SequenceConstruct" not in op_types(session)
    with pytest.raises(dataflow.DataflowError, match="4 is out of range for 3 items"):
        session.run(None, given | {"at": np.array(4)})
