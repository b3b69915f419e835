import math

import pytest

from tests.dataflow.passes.support import fused
from tests.support import node

GELU_ENDINGS = [
    [node("Mul", "x gate", "p"), node("Mul", "p half")],
    [node("Mul", "half gate", "p"), node("Mul", "p x")],
    [node("Mul", "x half", "p"), node("Mul", "gate p")],
]


def gelu(ending, outputs="y", **changes):
    nodes = [node("Div", "x root", "s"), node("Erf", "s", "e"), node("Add", "one e", "gate")]
    return fused(nodes + ending, {"root": math.sqrt(2), "one": 1.0, "half": 0.5} | changes, outputs)


@pytest.mark.parametrize("ending", GELU_ENDINGS)
def test_gelu_is_fused(ending):
    assert gelu(ending) == ["Gelu"]


@pytest.mark.parametrize(
    "change", [{"root": 1.414}, {"one": 2.0}, {"half": 0.6}, {"outputs": "y e"}]
)
@pytest.mark.parametrize("ending", GELU_ENDINGS)
def test_near_gelu_is_left_alone(ending, change):
    assert "Gelu" not in " ".join(gelu(ending, **change))


CUBES = [
    [node("Pow", "x three", "cube")],
    [node("Mul", "x x", "square"), node("Mul", "x square", "cube")],
]


def tanh_gelu(cube, ending=GELU_ENDINGS[2], outputs="y", **changes):
    nodes = [
        *cube,
        node("Mul", "small cube", "term"),
        node("Add", "x term", "cubic"),
        node("Mul", "cubic factor", "s"),
        node("Tanh", "s", "t"),
        node("Add", "t one", "gate"),
    ]
    constants = {"three": 3.0, "small": 0.044715, "factor": math.sqrt(2 / math.pi)}
    return fused(nodes + ending, constants | {"one": 1.0, "half": 0.5} | changes, outputs)


@pytest.mark.parametrize("cube", CUBES)
@pytest.mark.parametrize("ending", GELU_ENDINGS)
def test_tanh_gelu_is_fused(cube, ending):
    assert tanh_gelu(cube, ending) == ["Gelu"]


@pytest.mark.parametrize(
    "change", [{"three": 2.0}, {"small": 0.045}, {"factor": 0.8}, {"outputs": "y cube"}]
)
def test_near_tanh_gelu_is_left_alone(change):
    assert "Gelu" not in " ".join(tanh_gelu(CUBES[0], **change))
