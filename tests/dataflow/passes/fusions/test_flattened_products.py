import pytest

from tests.dataflow.passes.support import fused
from tests.support import node, normal


def flattened(back=(2, 5, 12), bias=(12,), inputs="rows w b", **attributes):
    nodes = [
        node("Reshape", "x flat", "rows"),
        node("Gemm", inputs, "p", **attributes),
        node("Reshape", "p back", "shaped"),
        node("Relu", "shaped"),
    ]
    return fused(nodes, {"flat": [-1, 12], "back": back, "w": normal(12, 12), "b": normal(*bias)})


def test_a_product_between_reshapes_takes_its_epilogue():
    assert flattened() == ["Dense+Relu"]
    assert flattened(inputs="rows w") == ["MatMul+Relu"]


@pytest.mark.parametrize(
    "change", [{"back": (5, 2, 12)}, {"bias": (10, 12)}, {"alpha": 2.0}, {"transB": 1}]
)
def test_other_products_keep_their_reshapes(change):
    assert flattened(**change) == ["Reshape", "Gemm", "Reshape", "Relu"]
