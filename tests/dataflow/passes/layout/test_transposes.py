import pytest

from tests.dataflow.passes.support import fused
from tests.support import check, model, node, normal, op_types


def test_transposes_merge_cancel_and_join_gemm():
    def twice(second):
        nodes = [
            node("Transpose", "x", "a", perm=[1, 2, 0]),
            node("Transpose", "a", "b", perm=second),
        ]
        return fused([*nodes, node("Neg", "b")], {})

    assert twice([2, 0, 1]) == ["Neg"]
    assert twice([1, 2, 0]) == ["Transpose", "Neg"]
    feeds = {"a": normal(3, 4), "b": normal(5, 4)}
    nodes = [node("Transpose", "b", "t"), node("MatMul", "a t")]
    assert fused(nodes, {}, feeds=feeds) == ["Gemm"]
    assert fused(nodes, {}, "y t", feeds) == ["Transpose", "MatMul"]


@pytest.mark.parametrize(
    ("left", "shape", "perm", "is_absorbed"),
    [
        ("a", (2, 19, 5), [0, 2, 1], True),
        ("a", (3, 1, 1, 5), [0, 1, 3, 2], True),
        ("b", (2, 19, 5), [0, 2, 1], True),
        ("t", (2, 5, 5), [0, 2, 1], False),
        ("a", (19, 2, 5), [1, 2, 0], False),
    ],
)
@pytest.mark.parametrize("rows", [(), (2,), (2, 30)])
def test_a_batch_of_products_absorbs_a_transpose(left, shape, perm, is_absorbed, rows):
    nodes = [
        node("Transpose", "b", "t", perm=perm),
        node("MatMul", f"{left} t", "p"),
        node("Neg", "p"),
    ]
    feeds = {"a": normal(*rows, 5), "b": normal(*shape, seed=1)}
    session = check(model(nodes, feeds), feeds, native=True)
    assert (op_types(session) == ["Transpose+MatMul+Neg"]) == is_absorbed
