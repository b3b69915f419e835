import numpy as np
import pytest

import dataflow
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


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.uint8, np.int32, np.uint64])
def test_ties_and_extremes_in_long_rows(dtype, largest):
    x = (np.abs(normal(3, 203)) * 9).astype(int).astype(dtype)
    if x.dtype.kind == "f":
        x[:2, 3::29], x[1, 5::7], x[2, 8::40] = np.nan, -0.0, -np.inf
    else:
        x[0, 50], x[1, -1] = np.iinfo(dtype).max, np.iinfo(dtype).min
    proto = model(node("TopK", "x k", "y at", largest=largest), {"x": x}, "y at", {"k": [37]})
    want = dataflow.InferenceSession(proto, engine="numpy").run(None, {"x": x})
    check(proto, {"x": x}, want=want, native=True)
