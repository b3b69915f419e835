import numpy as np
import pytest

import dataflow
from dataflow.native.jit import compiler
from tests.support import check, check_node, model, node, normal


@pytest.mark.parametrize(
    ("shape", "weights", "attributes"),
    [
        ((2, 3, 7), (3, 2, 4), {"strides": [2], "pads": [1, 2]}),
        ((1, 4, 5, 6), (4, 3, 3, 2), {"group": 2, "dilations": [2, 3], "strides": [1, 2]}),
        ((2, 4, 3, 3), (4, 1, 2, 2), {"group": 4, "strides": [3, 2], "output_padding": [2, 1]}),
        ((1, 2, 3, 4, 2), (2, 2, 2, 3, 2), {"strides": [2, 1, 2], "pads": [0, 2, 1, 1, 0, 0]}),
        ((1, 2, 4, 5), (2, 3, 3, 4), {"strides": [2, 2], "auto_pad": "SAME_UPPER"}),
        ((1, 2, 4, 5), (2, 3, 3, 4), {"strides": [2, 2], "auto_pad": "SAME_LOWER"}),
        ((1, 2, 4, 5), (2, 3, 3, 4), {"strides": [2, 2], "auto_pad": "VALID"}),
        ((1, 2, 4, 5), (2, 3, 3, 3), {"strides": [2, 2], "output_shape": [8, 12]}),
        ((1, 2, 1, 1), (2, 3, 7, 7), {"pads": [3, 2, 3, 3]}),
        ((2, 6, 9, 37), (6, 5, 4, 4), {"strides": [2, 2], "pads": [1, 1, 1, 1]}),
    ],
)
def test_conv_transpose(shape, weights, attributes):
    x, w = {"x": normal(*shape)}, {"w": normal(*weights)}
    bias = {"b": normal(weights[1] * attributes.get("group", 1))}
    check_node("ConvTranspose", x, w | bias, native=True, **attributes)
    check_node("ConvTranspose", x, w, native=True, **attributes)
    check_node("ConvTranspose", x | w, **attributes)


def test_conv_transpose_with_symbolic_sizes():
    one = node("ConvTranspose", "x w", strides=[2, 2], pads=[1, 1, 1, 1])
    proto = model(one, {"x": ["n", 2, "h", "w"]}, "y", {"w": normal(2, 3, 4, 4)})
    session = check(proto, {"x": normal(1, 2, 3, 4)}, {"x": normal(2, 2, 5, 1)})
    assert "[n,3,2*h,2*w]" in str(session.graph.specs["y"])


def test_col2im():
    constants = {"image": [6, 7], "block": [2, 3]}
    attributes = {"strides": [2, 1], "pads": [1, 0, 1, 2], "dilations": [1, 2]}
    check_node("Col2Im", {"x": normal(2, 18, 20)}, constants, native=True, **attributes)


def test_unpooling_undoes_pooling():
    window = {"kernel_shape": [2, 3], "strides": [2, 3]}
    nodes = [
        node("MaxPool", "x", "peaks places", **window),
        node("MaxUnpool", "peaks places", **window),
    ]
    check(model(nodes, {"x": ["n", 3, 4, 6]}), {"x": normal(2, 3, 4, 6)})


@pytest.mark.parametrize(
    ("one", "constants", "words"),
    [
        (node("ConvTranspose", "x a"), {"a": normal(3, 1, 2)}, "channel counts"),
        (node("ConvTranspose", "x a", pads=[9, 9]), {"a": normal(2, 1, 2)}, "negative"),
        (node("ConvTranspose", "x a", strides=[1, 1]), {"a": normal(2, 1, 2)}, "strides"),
        (node("Col2Im", "x a b"), {"a": [3, 3], "b": [1, 2]}, "numbers of blocks"),
        (node("MaxUnpool", "x a", kernel_shape=[2]), {"a": np.full((1, 2, 2), 6)}, "index 6"),
        (node("MaxUnpool", "x a", kernel_shape=[2]), {"a": np.full((1, 2, 2), -1)}, "index -1"),
    ],
)
def test_refusals(one, constants, words):
    proto = model(one, {"x": [1, 2, 2]}, "y", constants)
    with pytest.raises(dataflow.DataflowError, match=words):
        dataflow.InferenceSession(proto).run(None, {"x": normal(1, 2, 2)})


def test_conv_transpose_between_other_steps_compiles_nothing_for_a_new_size():
    nodes = [
        node("Tanh", "x", "a"),
        node("ConvTranspose", "a w", "b", strides=[2, 2]),
        node("Relu", "b"),
    ]
    proto = model(nodes, {"x": ["n", 2, "h", "w"]}, "y", {"w": normal(2, 3, 2, 2)})
    first, *later = ({"x": normal(*shape)} for shape in [(1, 2, 3, 4), (3, 2, 9, 20), (1, 2, 1, 1)])
    session = dataflow.InferenceSession(proto, threads=1)  # workers are kernels too
    session.run(None, first)
    before = len(compiler.compiled)
    for feeds in later:
        session.run(None, feeds)
    assert len(compiler.compiled) == before
    check(proto, first, *later, native=True)
