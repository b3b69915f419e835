import numpy as np
import pytest

from tests.support import check, model, node, normal, op_types

CONSTANTS = {
    "w": normal(8, 3, 3, 3) / 4,
    "v": normal(4, 8, 1, 1) / 4,
    "each": normal(8, 1, 1),
    "row": normal(6),
    "whole": normal(2, 8, 1, 6),
    "zero": np.int64([0]),
    "one": np.int64([1]),
    "last": np.int64([-1]),
    "pixels": np.int64([-1, 2]),
    "pads": np.int64([0, 0, 1, 2, 0, 0, 0, 1]),
    "ends": np.int64([1, 8, 3]),
    "starts": np.int64([0, 0, 1]),
    "scales": np.float32([1, 1, 2, 3]),
    "sizes": np.int64([2, 8, 4, 9]),
}
FEEDS = {"x": normal(2, 3, 7, 8)}


def between_convolutions(nodes, outputs="y", opset=21):
    """`nodes` make `b` from `a`."""
    nodes = [node("Conv", "x w", "a"), *nodes, node("Conv", "b v")]
    return op_types(check(model(nodes, FEEDS, outputs, CONSTANTS, opset), FEEDS))


@pytest.mark.parametrize(
    ("nodes", "opset"),
    [
        ([node("PRelu", "a each", "b")], 21),
        ([node("Add", "row a", "b")], 21),
        ([node("Clip", "a", "b", min=0.0)], 10),
        ([node("Concat", "a whole", "b", axis=-2)], 21),
        ([node("Split", "a", "p q", axis=1), node("Concat", "q p", "b", axis=1)], 13),
        ([node("Slice", "a one last last", "b")], 21),
        ([node("Slice", "a starts ends", "b")], 21),
        ([node("Slice", "a", "b", starts=[1], ends=[4], axes=[2])], 9),
        ([node("Pad", "a pads", "b", mode="reflect")], 13),
        ([node("Pad", "a", "b", pads=[0, 0, 1, 0, 0, 0, 2, 3], value=1.0)], 10),
        ([node("Resize", "a - - sizes", "b", mode="linear")], 21),
        ([node("Upsample", "a scales", "b")], 9),
        ([node("MaxPool", "a", "b", kernel_shape=[2, 3])], 21),
        ([node("GlobalMaxPool", "a", "b")], 21),
        ([node("ReduceMean", "a pixels", "m"), node("Mul", "m a", "b")], 21),
    ],
)
def test_the_layout_is_carried(nodes, opset):
    types = between_convolutions(nodes, opset=opset)
    assert types.count("Transpose") == 1
    assert types[-1] == "Transpose"


@pytest.mark.parametrize(
    "nodes",
    [
        [node("Softmax", "a", "b", axis=2)],
        [node("ReduceMean", "a last", "b")],
        [node("MaxPool", "a", "b i", kernel_shape=[2, 2])],
        [node("ReduceMax", "a zero", "m", keepdims=0), node("Add", "a m", "b")],
    ],
)
def test_other_nodes_see_their_own_layout(nodes):
    outputs = " ".join(["y", *nodes[0].output])
    assert between_convolutions(nodes, outputs).count("Transpose") >= 2


def test_a_value_on_the_way_is_an_output():
    assert between_convolutions([node("Relu", "a", "b")], "a b y").count("Transpose") == 3


def test_a_model_with_its_channels_last_needs_no_copy():
    feeds = {"x": normal(2, 7, 8, 3)}
    nodes = [
        node("Transpose", "x", "p", perm=[0, 3, 1, 2]),
        node("Conv", "p w", "c"),
        node("Transpose", "c", perm=[0, 2, 3, 1]),
    ]
    session = check(model(nodes, feeds, "y", CONSTANTS), feeds)
    assert len(session.bind(feeds)._stage.actions) == 1


def test_a_shape_needs_no_transposed_copy():
    feeds = {"x": normal(2, 3, 7, 8), "to": np.int64([1, 3, 14, 8])}
    nodes = [
        node("Reshape", "x to", "r"),
        node("Conv", "r w", "a"),
        node("Shape", "a", "y", start=1),
    ]
    assert "Transpose" not in op_types(check(model(nodes, feeds, "y", CONSTANTS), feeds))


def test_tokens_and_pixels_share_one_layout():
    feeds = {"x": normal(2, 12, 8)}
    constants = {"image": [0, 8, 3, 4], "flat": [0, 8, -1], "v": normal(8, 1, 3, 3)}
    nodes = [
        node("Transpose", "x", "a", perm=[0, 2, 1]),
        node("Reshape", "a image", "b"),
        node("Conv", "b v", "c", group=8, pads=[1] * 4),
        node("Reshape", "c flat", "d"),
        node("Transpose", "d", "e", perm=[0, 2, 1]),
        node("Softmax", "e"),
    ]
    assert "Transpose" not in op_types(check(model(nodes, feeds, "y", constants), feeds))


@pytest.mark.parametrize("perm", [[0, 2, 1, 3], [3, 2, 1, 0], [0, 2, 3, 1]])
def test_a_transpose_of_a_signal_with_one_column(perm):
    feeds = {"x": normal(3, 3, 3, 1)}
    nodes = [node("Transpose", "x", "a", perm=perm), node("Neg", "a", "b"), node("Conv", "b v")]
    check(model(nodes, feeds, "y", {"v": normal(8, 3, 1, 1)}), feeds, native=True)
