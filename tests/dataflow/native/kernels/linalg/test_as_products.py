import pytest

from tests.support import check, check_node, model, node, normal


@pytest.mark.parametrize(
    ("equation", "left", "right"),
    [
        ("ij,jk", (5, 7), (7, 3)),
        ("bqhd,bkhd->bhqk", (2, 9, 3, 16), (2, 33, 3, 16)),
        ("...ij,kj->k...i", (2, 3, 4), (5, 4)),
        ("abc,cb->a", (3, 4, 5), (5, 4)),
        ("j,ijk->ki", (4,), (3, 4, 5)),
    ],
)
def test_einsum_as_a_product(equation, left, right):
    a, b = normal(*left), normal(*right)
    check_node("Einsum", {"a": a, "b": b}, equation=equation, native=True)
    check_node("Einsum", {"a": a}, {"b": b}, equation=equation, native=True)


@pytest.mark.parametrize(
    ("shape", "turned"), [((5,), 0), ((5,), 1), ((2, 3, 5), 0), ((2, 5, 3), 1)]
)
def test_gemm_takes_any_rank_from_opset_29(shape, turned):
    a, constants = normal(*shape), {"b": normal(5, 4), "c": normal(4)}
    want = (a.swapaxes(-1, -2) if turned and a.ndim > 1 else a) @ constants["b"] + constants["c"]
    proto = model(node("Gemm", "a b c", transA=turned), {"a": a}, "y", constants, 29)
    check(proto, {"a": a}, want=[want], native=True)
