from tests.dataflow.passes.support import fused
from tests.support import node, normal


def test_elementwise_runs_become_one_loop_but_do_not_repeat_a_broadcast():
    nodes = [node("Less", "x c", "low"), node("Exp", "x", "e"), node("Where", "low e x", "w")]
    assert fused([*nodes, node("Neg", "w")], {"c": 0.3}) == ["Less+Exp+Where+Neg"]
    nodes = [node("Exp", "x", "e"), node("Add", "e c")]
    assert fused(nodes, {"c": normal(3, 1, 1, 1)}) == ["Exp", "Add"]


def test_a_run_takes_in_the_nodes_that_only_it_reads():
    nodes = [node("Exp", "x", "e"), node("Abs", "x", "a"), node("Neg", "a", "n")]
    assert fused([*nodes, node("Add", "e n")], {}) == ["Exp+Abs+Neg+Add"]
    shared = [node("Add", "e n", "sum"), node("Concat", "sum a", axis=0)]
    assert fused([*nodes, *shared], {}) == ["Abs", "Exp+Neg+Add", "Concat"]


def test_a_power_of_integers_keeps_no_other_node_from_its_kernel():
    nodes = [node("Cast", "x", "i", to=7), node("Pow", "i c", "p"), node("Cast", "p", to=1)]
    assert fused(nodes, {"c": 7}, native=False) == ["Cast", "Pow", "Cast"]
