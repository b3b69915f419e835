from tests.dataflow.passes.support import fused
from tests.support import node, normal


def test_elementwise_runs_become_one_loop_but_do_not_repeat_a_broadcast():
    nodes = [node("Less", "x c", "low"), node("Exp", "x", "e"), node("Where", "low e x", "w")]
    assert fused([*nodes, node("Neg", "w")], {"c": 0.3}) == ["Exp", "Less+Where+Neg"]
    nodes = [node("Exp", "x", "e"), node("Add", "e c")]
    assert fused(nodes, {"c": normal(3, 1, 1, 1)}) == ["Exp", "Add"]
