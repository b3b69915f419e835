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


def test_a_triangle_whose_diagonal_comes_from_a_shape():
    nodes = [
        node("Shape", "x", "shape"),
        node("Gather", "shape zero", "k"),
        node("Trilu", "x k"),
    ]
    proto = model(nodes, {"x": ["m", "n"]}, constants={"zero": np.array(0)})
    feeds = [{"x": normal(*sizes)} for sizes in SIZES]
    check_sizes(proto, feeds[:2], feeds[2:])
