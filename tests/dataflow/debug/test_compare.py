import numpy as np
import pytest

import dataflow
from dataflow.debug.compare.compare import Tolerance, _difference
from dataflow.native import context
from nodes.nn.softmax import Softmax
from tests.support import model, node, normal

X = {"x": normal(3, 8)}
REFERENCES = pytest.mark.parametrize("against", ["numpy", "onnxruntime"])


def session():
    nodes = [
        node("MatMul", "x w", "a"),
        node("Relu", "a", "b"),
        node("Softmax", "b", "c", name="weigh"),
        node("NonZero", "b", "places"),
        node("Exp", "c"),
    ]
    return dataflow.InferenceSession(
        model(nodes, X, "y places", {"w": normal(8, 8)}), engine="native"
    )


@REFERENCES
def test_a_sound_model_agrees_at_every_node(against):
    found = session().compare(X, against)
    assert found.first is None
    assert [check.value for check in found.checks] == ["b", "c", "places", "y"]
    assert str(found).startswith("No difference")


@REFERENCES
def test_a_wrong_kernel_is_named(against, monkeypatch):
    right = context._lowering_of(Softmax)
    monkeypatch.setitem(
        context._lowerings, Softmax, lambda one, *rest: right(one.copy(axis=0), *rest)
    )
    found = session().compare(X, against)
    assert (found.first.position, found.first.name, found.first.value) == (1, "weigh", "c")
    assert "#1, Softmax node 'weigh'" in str(found) and "2 of 4" in str(found)
    assert session().compare(X, against, atol=10).first is None


@REFERENCES
def test_images_are_checked_though_their_channels_are_last(against):
    nodes = [
        node("Conv", "x w", "a"),
        node("MaxPool", "a", "b", kernel_shape=[2, 2]),
        node("Conv", "b w"),
    ]
    feeds = {"x": normal(1, 4, 9, 8)}
    images = dataflow.InferenceSession(model(nodes, feeds, "y", {"w": normal(4, 4, 3, 3)}))
    found = images.compare(feeds, against)
    assert found.first is None
    assert {check.value for check in found.checks} == {"a", "b", "y"}


def f32(*numbers):
    return np.array(numbers, np.float32)


@pytest.mark.parametrize(
    ("got", "wanted", "words"),
    [
        (f32(np.nan, np.inf), f32(np.nan, np.inf), None),
        (f32(1000, 0.001), f32(1000, 0), None),
        (f32(), f32(), None),
        (f32(0, np.nan), f32(0, 1), "most at [1]: nan here, 1.0 in"),
        (f32(1), f32(np.inf), "1 of 1"),
        (f32(-3e38, 1), f32(-3e38, 1.01), "most at [1]"),
        (np.array(2**60), np.array(2**60 + 1), "1 of 1"),
        (np.array(["a"], object), np.array(["b"], object), "a here, b in"),
        (f32(1), f32(1, 1), "it is float32[1]; the reference is float32[2]"),
        ([{1: 0.5}], [{1: 0.6}], "in item 0"),
        ([{1: 0.5}], [{2: 0.5}], "its keys"),
        ([], [f32()], "0 items"),
    ],
)
def test_what_counts_as_a_difference(got, wanted, words):
    _, text = _difference(got, wanted, Tolerance(None, None))
    assert text is None if words is None else words in text
