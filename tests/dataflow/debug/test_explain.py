import numpy as np
import pytest

import dataflow
from tests.support import model, node, normal

X = {"x": normal(4, 8)}


def findings(kind, nodes, feeds=X, outputs="y", constants=None, inputs=None, **options):
    proto = model(nodes, inputs or feeds, outputs, constants, **options)
    explained = dataflow.InferenceSession(proto, engine="native").explain(feeds)
    costs = [finding.seconds for finding in explained.findings]
    assert costs == sorted(costs, reverse=True)
    assert all(finding.what in " ".join(str(explained).split()) for finding in explained.findings)
    return [finding for finding in explained.findings if finding.kind == kind]


@pytest.mark.parametrize(
    ("one", "x", "words"),
    [
        (node("GlobalLpPool", "x"), normal(2, 3, 3), "no kernel"),
        (node("StringConcat", "x x"), np.array(["a"], object), "no kernel"),
        (node("Transpose", "x"), np.array([["a", "b"]] * 2, object), "takes no text"),
        (node("Trilu", "x"), np.ones((3, 3), np.complex128), "does not take complex128"),
        (node("Gemm", "x x", transA=1), np.zeros((0, 2), np.float32), "is empty"),
        (node("ImageDecoder", "x"), np.uint8(list(b"P6 1 1 255 abc")), "size of its result"),
    ],
)
def test_a_numpy_step_has_its_reason(one, x, words):
    (finding,) = findings("numpy", one, {"x": x})
    assert words in finding.why and finding.positions == [0] and one.op_type in finding.what


def normalization(axis):
    nodes = [
        node("ReduceMean", "x axes", "mean"),
        node("Sub", "x mean", "centred"),
        node("Mul", "centred centred", "squares"),
        node("ReduceMean", "squares axes", "variance"),
        node("Add", "variance epsilon", "padded"),
        node("Sqrt", "padded", "deviation"),
        node("Div", "centred deviation"),
    ]
    return findings("fusion", nodes, constants={"axes": [axis], "epsilon": np.float32(1e-5)})


def test_a_near_fusion_is_told_once_and_one_that_matched_is_not():
    (finding,) = normalization(axis=0)
    assert finding.what == "Layer normalisation is not fused" and "last axes" in finding.why
    assert normalization(axis=1) == []


def test_attention_whose_weights_are_returned_is_not_fused():
    nodes = [node("MatMul", "x k", "s"), node("Softmax", "s", "w"), node("MatMul", "w x")]
    feeds = X | {"k": normal(8, 4)}
    (finding,) = findings("fusion", nodes, feeds, "y w")
    assert "'w', are also an output" in finding.why and finding.positions == [0, 1, 2]
    assert findings("fusion", nodes, feeds) == []


def test_what_plans_again_is_named():
    @dataflow.register("Twice", domain="explained")
    class Twice(dataflow.Node):
        def determine_output_shape(self, x):
            return x.without_value()

        def compute(self, x):
            return 2 * x

    options = {"inputs": {"x": ["n", 8]}, "domains": {"explained": 1}}
    one = node("Twice", "x", name="double", domain="explained")
    (finding,) = findings("planning", one, **options)
    assert "'double'" in finding.why and finding.positions == [0]
    assert "custom operator" in findings("numpy", one, **options)[0].why


@pytest.mark.parametrize(
    ("x", "words"),
    [
        (X["x"].astype(float), "'x' is float64, not float32"),
        (X["x"].tolist(), "a list"),
        (normal(8, 4).T, "not contiguous"),
    ],
)
def test_a_feed_that_is_converted_is_named(x, words):
    (finding,) = findings("feed", node("Neg", "x"), {"x": x}, inputs=X)
    assert words in finding.why
    assert findings("feed", node("Neg", "x")) == []
