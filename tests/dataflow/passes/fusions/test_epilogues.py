from tests.dataflow.passes.support import fused
from tests.support import check, model, node, normal, op_types


def dense(outputs="y", **changes):
    nodes = [
        node("MatMul", "x w", "p"),
        node("Add", "b p", "s"),
        node("Sigmoid", "s", "gate"),
        node("Mul", "s gate", "h"),
        node("Add", "h x"),
    ]
    return fused(nodes, {"w": normal(12, 12), "b": normal(12)} | changes, outputs)


def test_bias_activation_and_residual_join_the_product():
    assert dense() == ["Dense+Sigmoid+Mul+Add"]
    assert dense(b=normal(5, 1)) == ["MatMul+Add+...+Add"]
    assert dense(b=normal(2, 1, 12)) == ["MatMul+Add+...+Add"]


def test_a_value_that_is_read_elsewhere_or_broadcast_ends_an_epilogue():
    assert dense("y p")[0] == "MatMul"
    assert dense("y gate") == ["Dense", "Sigmoid", "Mul+Add"]
    assert dense(b=normal(3, 1, 1, 12))[0] == "MatMul"


def test_a_fed_bias_starts_the_sums_as_a_constant_one_does():
    feeds = {"x": normal(2, 5, 300), "w": normal(300, 40), "b": normal(40)}
    nodes = [node("MatMul", "x w", "p"), node("Add", "p b")]
    session = check(model(nodes, feeds), feeds, tolerance=1e-4, native=True)
    assert op_types(session) == ["Dense"]
