import numpy as np
import pytest

from tests.support import check, check_node, model, node, normal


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


@pytest.mark.parametrize(
    ("shape", "repeats"), [((3,), (5,)), ((2, 1, 19), (2, 3, 2)), ((2, 3, 2, 2), (2, 2, 2, 2))]
)
def test_tile(shape, repeats):
    check_node("Tile", {"x": normal(*shape)}, {"repeats": np.array(repeats)}, native=True)
