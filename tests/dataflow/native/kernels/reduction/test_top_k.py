import numpy as np
import pytest

from tests.support import check, model, node, normal


@pytest.mark.parametrize(
    ("shape", "axis", "k"), [((1,), 0, 1), ((3, 600), -1, 7), ((2, 9, 3), 1, 9), ((300, 2), 0, 40)]
)
@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_top_k_breaks_ties_by_position(shape, axis, k, largest, dtype):
    feeds = {"x": (normal(*shape) * 3).round().astype(dtype)}
    one = node("TopK", "x k", "y at", axis=axis, largest=largest)
    check(model(one, feeds, "y at", {"k": np.array([k])}), feeds, native=True)


@pytest.mark.parametrize(("largest", "want"), [(1, [1, 3, 2, 0]), (0, [4, 0, 2, 1])])
def test_top_k_counts_nan_as_the_largest(largest, want):
    feeds = {"x": np.array([1, np.nan, np.inf, np.nan, -np.inf], np.float32)}
    one = node("TopK", "x k", "- at", largest=largest)
    check(model(one, feeds, "at", {"k": np.array([4])}), feeds, want=[np.array(want)], native=True)
