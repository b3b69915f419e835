import itertools

import numpy as np
import pytest

from tests.support import check_node, normal


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.int64])
@pytest.mark.parametrize("short", [2, 3, 4, 7, 21])
def test_either_side_may_be_short(short, dtype):
    for shape in [(2, short, 53), (2, 53, short)]:
        x = np.arange(np.prod(shape)).reshape(shape).astype(dtype)
        check_node("Transpose", {"x": x}, perm=[0, 2, 1], native=True)


@pytest.mark.parametrize("order", [(0, 2, 3, 1), (3, 2, 1, 0), (1, 3, 0, 2), (2, 0, 3, 1)])
def test_the_last_axis_moves_among_others(order):
    x = np.arange(3 * 17 * 2 * 19, dtype=np.float32).reshape(3, 17, 2, 19)
    check_node("Transpose", {"x": x}, perm=order, native=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16, np.int8])
@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_transpose(order, dtype):
    check_node("Transpose", {"x": (9 * normal(3, 17, 35)).astype(dtype)}, perm=order, native=True)


@pytest.mark.parametrize(
    ("dtype", "parts"),
    [(np.float32, 2), (np.float32, 3), (np.uint8, 2), (np.uint8, 4), (np.int64, 2)],
)
@pytest.mark.parametrize("order", [(0, 2, 1), (2, 1, 0), (1, 0, 2), (2, 0, 1)])
def test_a_few_last_elements_move_as_one(dtype, parts, order):
    x = np.random.default_rng(0).integers(0, 200, (3, 18, 7, parts, 1)).astype(dtype)
    check_node("Transpose", {"x": x}, perm=[*order, 3, 4], native=True)
