from tests.dataflow.passes.support import fused
from tests.support import node, normal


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
