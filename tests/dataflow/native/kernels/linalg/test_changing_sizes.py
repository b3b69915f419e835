import numpy as np

from tests.support import check_sizes, model, node, normal

SIZES = ((2, 3), (3, 4), (2, 7), (5, 20))


def test_einsum_with_a_constant_and_with_another_input():
    nodes = [
        node("Einsum", "x w", "p", equation="bnd,ed->ben"),
        node("Einsum", "p x", equation="ben,bnd->bde"),
    ]
    proto = model(nodes, {"x": ["batch", "n", 5]}, constants={"w": normal(6, 5)})
    feeds = [{"x": normal(*sizes, 5)} for sizes in SIZES]
    check_sizes(proto, feeds[:2], feeds[2:], tolerance=1e-4)


def test_einsum_with_a_diagonal_and_three_operands_and_then_det():
    nodes = [
        node("Einsum", "x x", "p", equation="bi,bj->bij"),
        node("Einsum", "p p x", "q", equation="bii,bjk,bk->bj"),
        node("Einsum", "q x", "r", equation="bi,bj->ij"),
        node("Det", "m", "d"),
    ]
    proto = model(nodes, {"x": ["batch", "n"], "m": ["batch", "n", "n"]}, "r d")
    sizes = ((2, 3), (3, 4), (4, 7), (5, 6))
    feeds = [{"x": normal(batch, n), "m": normal(batch, n, n)} for batch, n in sizes]
    check_sizes(proto, feeds[:2], feeds[2:], tolerance=1e-3)


def test_a_triangle_whose_diagonal_comes_from_a_shape():
    nodes = [
        node("Shape", "x", "shape"),
        node("Gather", "shape zero", "k"),
        node("Trilu", "x k"),
    ]
    proto = model(nodes, {"x": ["m", "n"]}, constants={"zero": np.array(0)})
    feeds = [{"x": normal(*sizes)} for sizes in SIZES]
    check_sizes(proto, feeds[:2], feeds[2:])
