import numpy as np
import pytest
from onnx import TensorProto, helper

import dataflow
from tests.support import check, graph, model, node, normal

COUNT, FLAG = (np.int64, []), (np.bool_, [])
PAIR = node("SequenceConstruct", "a b", "pair")
FEEDS = {"a": normal(2, 3), "b": normal(1, 3)}
TENSOR = helper.make_tensor_type_proto(TensorProto.FLOAT, None)
SEQUENCE = helper.make_sequence_type_proto(TENSOR)


def on_pair(*nodes, outputs="y"):
    return model([PAIR, *nodes], FEEDS | {"at": COUNT}, outputs, {"two": [0, 1]})


def at(*positions):
    return [FEEDS | {"at": np.array(position)} for position in positions]


def appending(sequence="s"):
    """A Loop that adds `x` times the iteration's number to a sequence, `n` times."""
    nodes = [
        node("Identity", "going", "on"),
        node("Cast", "i", "factor", to=1),
        node("Mul", "x factor", "item"),
        node("SequenceInsert", "held item", "longer"),
    ]
    body = graph(nodes, {"i": COUNT, "going": FLAG}, "on longer")
    body.input.append(helper.make_value_info("held", SEQUENCE))
    nodes = [node("SequenceEmpty", "", "empty"), node("Loop", "n - empty", sequence, body=body)]
    return model(nodes, {"n": COUNT, "x": ["size"]}, sequence)


@pytest.mark.parametrize(
    ("one", "positions"),
    [
        (node("SequenceAt", "pair at"), range(-2, 2)),
        (node("SequenceErase", "pair at"), range(-2, 2)),
        (node("SequenceInsert", "pair a at"), range(-2, 3)),
    ],
    ids=["at", "erase", "insert"],
)
def test_positions(engine, one, positions):
    proto = on_pair(one, node("SequenceLength", "pair", "length"), outputs="y length")
    check(proto, *at(*positions))
    for feeds in at(positions[0] - 1, positions[-1] + 1):
        with pytest.raises(dataflow.DataflowError, match="out of range for 2 items"):
            dataflow.InferenceSession(proto, engine=engine).run(None, feeds)


def test_the_default_position_is_the_end():
    check(on_pair(node("SequenceErase", "pair", "s"), node("SequenceInsert", "s a")), *at(0))


def test_items_outlive_the_tensors_that_they_came_from():
    nodes = [node("Exp", "a", "t"), node("SequenceInsert", "pair t", "s"), node("Neg", "t", "u")]
    check(on_pair(*nodes, node("SequenceInsert", "s u")), *at(0))


def test_results_share_no_memory(engine):
    proto = on_pair(node("SequenceInsert", "pair a"), outputs="pair y")
    pair, longer = dataflow.InferenceSession(proto, engine=engine).run(None, *at(0))
    assert not np.shares_memory(pair[0], longer[0])


@pytest.mark.parametrize("axis", [0, -1])
@pytest.mark.parametrize("new_axis", [0, 1])
def test_concatenation(axis, new_axis):
    joined = node("ConcatFromSequence", "s", axis=axis, new_axis=new_axis)
    feeds = {"a": normal(2, 3), "b": normal(2, 3, seed=1)}
    check(model([node("SequenceConstruct", "a b a", "s"), joined], feeds), feeds)


@pytest.mark.parametrize(("shape", "new_axis"), [((1, 3), 0), ((2,), 0), ((2, 4), 1)])
def test_items_that_cannot_be_joined_are_an_error(shape, new_axis):
    proto = model(node("ConcatFromSequence", "s", axis=1, new_axis=new_axis))
    proto.graph.input.append(helper.make_value_info("s", SEQUENCE))
    with pytest.raises(dataflow.DataflowError, match=r"shapes \[2, 3\] and .* cannot be joined"):
        dataflow.InferenceSession(proto).run(None, {"s": [normal(2, 3), normal(*shape)]})


@pytest.mark.parametrize(
    ("shape", "split", "attributes"),
    [
        ((3, 2), None, {}),
        ((3,), None, {"keepdims": 0}),
        ((2, 3), None, {"keepdims": 0, "axis": -1}),
        ((2, 7), 3, {"axis": 1}),
        ((2, 7), 9, {"axis": 1}),
        ((5, 2), [1, 0, 4], {}),
    ],
)
def test_splitting(shape, split, attributes):
    feeds = {"x": normal(*shape)} | ({} if split is None else {"split": np.array(split)})
    check(model(node("SplitToSequence", " ".join(feeds), **attributes), feeds), feeds)


@pytest.mark.parametrize("split", [0, [2, 2], [6, -1]], ids=str)
def test_a_bad_split_is_an_error(split):
    feeds = {"x": normal(5), "split": np.array(split)}
    with pytest.raises(dataflow.DataflowError, match=r"SplitToSequence.*cannot"):
        dataflow.InferenceSession(model(node("SplitToSequence", "x split"), feeds)).run(None, feeds)


def test_countless_empty_parts_meet_the_memory_limit():
    feeds = {"x": np.zeros((10**12, 0), np.float32)}
    with pytest.raises(dataflow.DataflowError, match="memory limit"):
        dataflow.InferenceSession(model(node("SplitToSequence", "x"), feeds)).run(None, feeds)


def test_a_loop_builds_a_sequence():
    check(appending(), *[{"n": np.array(count), "x": normal(3)} for count in (0, 1, 40)])


def test_a_growing_sequence_meets_the_memory_limit():
    session = dataflow.InferenceSession(appending(), memory_limit=1 << 20)
    with pytest.raises(dataflow.DataflowError, match="memory limit"):
        session.run(None, {"n": np.array(1000), "x": normal(1000)})


def test_mapping_takes_sequences_tensors_and_outer_values():
    nodes = [node("Add", "item whole", "sum"), node("Mul", "sum b", "p"), node("Shape", "p", "n")]
    body = graph(nodes, dict.fromkeys(["item", "whole"], (np.float32, None)), "p n")
    proto = on_pair(node("SequenceMap", "pair b", "y shapes", body=body), outputs="y shapes")
    a, b = FEEDS.values()
    want = [[(a + b) * b, (b + b) * b], [np.array(a.shape), np.array(b.shape)]]
    check(proto, *at(0), want=want)


@pytest.mark.parametrize(
    ("one", "message"),
    [
        (node("SequenceInsert", "pair at"), "one element type"),
        (node("SequenceAt", "a at"), "takes no tensor"),
        (node("SequenceAt", "pair two"), "exactly one element"),
        (node("SequenceConstruct", "pair"), "must be a tensor"),
        (node("ConcatFromSequence", "pair", axis=2), "axis 2 is out of range"),
        (node("ConcatFromSequence", "pair", axis=1), "sizes on axis 0 differ"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_misuse_is_named(one, message):
    with pytest.raises(dataflow.DataflowError, match=f"{one.op_type} node.*{message}"):
        dataflow.InferenceSession(on_pair(one)).run(None, *at(0))


def with_optional_input(nodes, held, opset=18):
    proto = model(nodes, opset=opset)
    proto.graph.input.append(helper.make_value_info("x", helper.make_optional_type_proto(held)))
    return proto


@pytest.mark.parametrize("opset", [15, 18])
def test_an_optional_input_with_a_default(opset):
    given = graph([node("OptionalGetElement", "x", "v"), node("Neg", "v", "a")], outputs="a")
    default = graph(node("Constant", "", "b", value=normal(2)), outputs="b")
    choose = node("If", "has", then_branch=given, else_branch=default)
    proto = with_optional_input([node("OptionalHasElement", "x", "has"), choose], TENSOR, opset)
    check(proto, {"x": normal(3)}, {"x": None}, {"x": normal(1, 2)})


def test_an_empty_optional_has_no_element():
    session = dataflow.InferenceSession(
        with_optional_input(node("OptionalGetElement", "x"), SEQUENCE)
    )
    assert session.run(None, {"x": []}) == [[]]
    with pytest.raises(dataflow.DataflowError, match="the optional is empty"):
        session.run(None, {"x": None})


def test_an_optional_made_by_a_branch(engine):
    full = graph([node("Neg", "x", "t"), node("Optional", "t", "a")], outputs="a")
    empty = graph(node("Optional", "", "b", type=TENSOR), outputs="b")
    nodes = [
        node("If", "c", then_branch=full, else_branch=empty),
        node("OptionalHasElement", "y", "z"),
    ]
    proto = model(nodes, {"c": FLAG, "x": [1]}, "y z")
    session, x = dataflow.InferenceSession(proto, engine=engine), normal(1)
    assert session.run(None, {"c": np.array(True), "x": x}) == [-x, True]
    assert session.run(None, {"c": np.array(False), "x": x}) == [None, False]
