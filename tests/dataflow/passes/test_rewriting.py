import logging

import numpy as np
import pytest

import dataflow
from dataflow.passes.editor import Editor
from dataflow.passes.fusions.gelu import fuse_gelu
from dataflow.passes.matching import AnyValue, Op, maybe
from dataflow.passes.rewriting import rewrites
from nodes.registry import make
from tests.support import model, node

x = AnyValue("x")


@rewrites(maybe("Neg", x * Op("Sigmoid", x)))
def fuse_silu(match):
    silu = make("Swish", [match.value("x")], [match.output])
    if match.root.op_type == "Neg":
        match.require(match.spec("x").rank == 1, "it is not a vector")
    return silu


def editor_of(nodes, outputs="y", shape=(3,), **constants):
    constants = {name: np.float32(value) for name, value in constants.items()}
    proto = model(nodes, {"x": list(shape), "z": list(shape)}, outputs, constants)
    graph = dataflow.InferenceSession(proto, engine="numpy", optimize=False).graph
    editor = Editor(graph, graph.inputs, graph.outputs, 1 << 20)
    editor.determine_specs()
    return editor


def left_by(rewrite, editor):
    rewrite(editor)
    editor.remove_dead_nodes()
    return [one.op_type for one in editor.graph()]


GATE = node("Sigmoid", "x", "gate")


@pytest.mark.parametrize("factors", ["x gate", "gate x"])
def test_the_operands_of_a_commutative_node_match_in_either_order(factors):
    editor = editor_of([GATE, node("Mul", factors)])
    assert fuse_silu.why_not(editor, "y") is None
    assert left_by(fuse_silu, editor) == ["Swish"]
    assert [one.op_type for one in editor.nodes[0].originals] == ["Sigmoid", "Mul"]


def test_the_longest_match_wins_unless_it_is_declined():
    nodes = [GATE, node("Mul", "x gate", "p"), node("Neg", "p")]
    assert left_by(fuse_silu, editor_of(nodes)) == ["Swish"]
    matrices = editor_of(nodes, shape=(2, 3))
    assert fuse_silu.why_not(matrices, "y") == "it is not a vector"
    assert left_by(fuse_silu, matrices) == ["Swish", "Neg"]


@pytest.mark.parametrize(
    ("nodes", "outputs", "reason"),
    [
        ([GATE, node("Mul", "z gate")], "y", "'x' is not x, which is 'z'"),
        ([node("Tanh", "x", "gate"), node("Mul", "x gate")], "y", "'gate' is not made by Sigmoid"),
        ([GATE, node("Mul", "x gate")], "y gate", "'gate' is an output"),
        (
            [GATE, node("Mul", "x gate"), node("Abs", "gate", "w", name="other")],
            "y w",
            "'gate' is also read by Abs node 'other'",
        ),
    ],
)
def test_a_rewrite_says_why_it_does_not_apply(nodes, outputs, reason):
    editor = editor_of(nodes, outputs)
    assert fuse_silu.why_not(editor, "y") == reason
    assert "Swish" not in left_by(fuse_silu, editor)


def test_a_value_that_the_replacement_reads_is_never_removed():
    @rewrites(Op("Neg", x) - AnyValue("other"))
    def careless(match):
        return make("Add", [match.value("x"), match.value("other")], [match.output])

    editor = editor_of([node("Neg", "x", "n"), node("Sub", "n n")])
    assert careless.why_not(editor, "y") == "'n' would still be needed"


def test_a_kept_node_may_have_other_readers():
    @rewrites(Op("Neg", Op("Neg", x, kept=True)))
    def cancel(match):
        return make("Identity", [match.value("x")], [match.output])

    nodes = [node("Neg", "x", "n"), node("Neg", "n")]
    assert left_by(cancel, editor_of(nodes)) == ["Identity"]
    assert left_by(cancel, editor_of(nodes, "y n")) == ["Neg", "Identity"]


def test_a_near_miss_is_logged(caplog):
    nodes = [
        node("Div", "x root", "s"),
        node("Erf", "s", "e"),
        node("Add", "e one", "gate"),
        node("Mul", "x gate", "p"),
        node("Mul", "p half"),
    ]
    editor = editor_of(nodes, root=1.5, one=1, half=0.5)
    with caplog.at_level(logging.DEBUG, "dataflow.passes"):
        fuse_gelu(editor)
    assert "fuse_gelu does not apply at Mul node that makes 'y'" in caplog.text
    assert "'root' is not the number 1.414214" in caplog.text
