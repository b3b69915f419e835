import itertools

import numpy as np
import pytest

from tests.support import check, check_node, model, node, normal


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16, np.int8])
@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_transpose(order, dtype):
    check_node("Transpose", {"x": (9 * normal(3, 17, 35)).astype(dtype)}, perm=order, native=True)


@pytest.mark.parametrize(
    ("start", "end", "step"), [(1, 30, 1), (-2, -99, -1), (0, 99, 3), (4, 2, 1)]
)
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_slice(axis, start, end, step):
    bounds = {"starts": [start], "ends": [end], "axes": [axis], "steps": [step]}
    check_node("Slice", {"x": normal(5, 6, 33)}, bounds, native=True)


@pytest.mark.parametrize("shape", [(3, 1), (1, 19), (1, 1)])
def test_expand(shape):
    check_node("Expand", {"x": normal(*shape)}, {"shape": [2, 3, 19]}, native=True)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_split_and_concat(axis):
    nodes = [node("Split", "x sizes", "a b", axis=axis), node("Concat", "b x a", axis=axis)]
    feeds = {"x": normal(11, 11, 11)}
    check(model(nodes, feeds, constants={"sizes": [2, 9]}), feeds, native=True)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_gather(axis, dtype):
    feeds = {"x": normal(3, 4, 5), "indices": np.array([[0, -1], [2, -3]], dtype)}
    check_node("Gather", feeds, axis=axis, native=True)
