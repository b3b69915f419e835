import numpy as np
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
    ("equation", "shapes"),
    [
        ("ij->ij", [(3, 4)]),
        ("ijk->ki", [(3, 4, 5)]),
        ("bii->b", [(3, 9, 9)]),
        ("iji->ji", [(4, 3, 4)]),
        ("ii", [(1, 1)]),
        (",->", [(), ()]),
        (",ij->ji", [(), (3, 4)]),
        ("bi,bj->bij", [(3, 5), (3, 19)]),
        ("ij,ji->ji", [(3, 5), (5, 3)]),
        ("bd,db->b", [(3, 21), (21, 3)]),
        ("ij,jk->ki", [(3, 5), (5, 4)]),
        ("ij,kl->li", [(2, 3), (4, 5)]),
        ("iij,jkk->ik", [(3, 3, 4), (4, 2, 2)]),
        ("bij,bjk->bik", [(1, 3, 4), (5, 1, 2)]),
        ("bi,oij,bj->bo", [(3, 5), (4, 5, 6), (3, 6)]),
        ("ia,jb,ab,j->ij", [(3, 4), (5, 6), (4, 6), (5,)]),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_any_einsum(equation, shapes, dtype):
    operands = {
        name: np.asarray(3 * normal(*shape)).round().astype(dtype)
        for name, shape in zip("abcd", shapes, strict=False)
    }
    want = [np.asarray(np.einsum(equation, *operands.values()))]
    einsum = node("Einsum", " ".join(operands), equation=equation)
    open_axes = {name: [f"{name}{axis}" for axis in range(x.ndim)] for name, x in operands.items()}
    first, *others = operands.items()
    check(model(einsum, operands), operands, want=want, native=True)
    check(model(einsum, dict([first]), "y", dict(others)), dict([first]), want=want, native=True)
    if dtype is np.float32:
        check(model(einsum, open_axes), operands, want=want, native=True)


def test_einsum_takes_the_smallest_products_first():
    """From left to right, it would need 2**36 elements."""
    operands = {name: normal(512, 512) / 32 for name in "abc"}
    proto = model(node("Einsum", "a b c", equation="ia,jb,ab->ij"), operands)
    a, b, c = operands.values()
    check(proto, operands, want=[a @ c @ b.T], native=True, tolerance=1e-4)


@pytest.mark.parametrize(
    ("shape", "turned"), [((5,), 0), ((5,), 1), ((2, 3, 5), 0), ((2, 5, 3), 1)]
)
def test_gemm_takes_any_rank_from_opset_29(shape, turned):
    a, constants = normal(*shape), {"b": normal(5, 4), "c": normal(4)}
    want = (a.swapaxes(-1, -2) if turned and a.ndim > 1 else a) @ constants["b"] + constants["c"]
    proto = model(node("Gemm", "a b c", transA=turned), {"a": a}, "y", constants, 29)
    check(proto, {"a": a}, want=[want], native=True)
