import numpy as np
import pytest

from tests.dataflow.passes.support import fused
from tests.support import node, normal


def layer_norm(outputs="y", keepdims=1, centred="x", **changes):
    nodes = [
        node("ReduceMean", "x axes", "mean"),
        node("Sub", f"{centred} mean", "d"),
        node("Pow", "d two", "square"),
        node("ReduceMean", "square variance_axes", "variance", keepdims=keepdims),
        node("Add", "variance epsilon", "shifted"),
        node("Sqrt", "shifted", "deviation"),
        node("Div", "d deviation", "normal"),
        node("Mul", "scale normal", "scaled"),
        node("Add", "scaled bias"),
    ]
    constants = {"axes": [-1], "variance_axes": [2], "two": 2.0, "epsilon": 1e-3}
    constants |= {
        "scale": normal(12),
        "bias": normal(12, seed=1),
        "other": normal(2, 5, 12, seed=2),
    }
    return fused(nodes, constants | changes, outputs)


def test_layer_normalization_is_fused():
    assert layer_norm() == ["LayerNormalization"]
    assert layer_norm(axes=[1, 2], variance_axes=[-2, -1]) == ["LayerNormalization", "Mul+Add"]
    assert layer_norm(scale=normal(5, 1)) == ["LayerNormalization", "Mul+Add"]
    assert layer_norm("y scaled") == ["LayerNormalization", "Add"]


@pytest.mark.parametrize(
    "change",
    [
        {"axes": [1], "variance_axes": [1]},
        {"variance_axes": [1, 2]},
        {"two": 4.0},
        {"epsilon": np.abs(normal(5, 1))},
        {"epsilon": np.ones((1, 1, 1, 1), np.float32)},
        {"centred": "other"},
        {"outputs": "y deviation"},
    ],
)
def test_near_layer_normalization_is_left_alone(change):
    assert "LayerNormalization" not in layer_norm(**change)


DIVISIONS = [
    [node("Div", "x root", "normal")],
    [node("Reciprocal", "root", "inverse"), node("Mul", "x inverse", "normal")],
    [node("Div", "one root", "inverse"), node("Mul", "inverse x", "normal")],
]


def rms_norm(division, outputs="y", squared="x", **changes):
    nodes = [
        node("Pow", f"{squared} two", "square"),
        node("ReduceMean", "square axes", "mean"),
        node("Add", "mean epsilon", "shifted"),
        node("Sqrt", "shifted", "root"),
        *division,
        node("Mul", "scale normal"),
    ]
    constants = {"axes": [-1], "one": 1.0, "two": 2.0, "epsilon": 1e-2, "scale": normal(12)}
    return fused(nodes, constants | {"other": normal(2, 5, 12, seed=2)} | changes, outputs)


@pytest.mark.parametrize("division", DIVISIONS)
def test_rms_normalization_is_fused(division):
    assert rms_norm(division) == ["RMSNormalization"]
    assert rms_norm(division, axes=[1, 2]) == ["RMSNormalization", "Mul"]


@pytest.mark.parametrize(
    "change",
    [{"axes": [1]}, {"two": 4.0}, {"one": 2.0}, {"squared": "other"}, {"outputs": "y root"}],
)
def test_near_rms_normalization_is_left_alone(change):
    assert "RMSNormalization" not in rms_norm(DIVISIONS[2], **change)
