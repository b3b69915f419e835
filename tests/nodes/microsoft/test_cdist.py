import numpy as np
import pytest

from tests.nodes.microsoft.vendor import check_vendor, check_vendor_sizes, vendor_model
from tests.support import check, normal


@pytest.mark.parametrize(("metric", "dtype"), [("sqeuclidean", np.float32), ("euclidean", float)])
def test_cdist(metric, dtype):
    rows, points = normal(3, 5, dtype=dtype), normal(7, 5, dtype=dtype)
    check_vendor("CDist", {"a": rows}, {"b": points}, metric=metric)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("rows", "points", "features"), [(1, 1, 1), (67, 16, 32), (2, 27, 19)])
def test_every_tail(rows, points, features, dtype):
    a, b = normal(rows, features, dtype=dtype), normal(points, features, seed=1, dtype=dtype)
    feeds, want = {"a": a, "b": b}, np.square(a[:, None] - b).sum(2)
    check(vendor_model("CDist", feeds), feeds, want=[want], native=True)


def test_a_small_distance_beside_a_large_feature():
    feeds = {"a": np.float32([[1.7e9, 0.5]]), "b": np.float32([[1.7e9, 1.5], [np.nan, 0]])}
    check(vendor_model("CDist", feeds), feeds, want=[np.float32([[1, np.nan]])], tolerance=0)


def test_new_sizes_plan_nothing():
    check_vendor_sizes("CDist", lambda rows, points: {"a": normal(rows, 5), "b": normal(points, 5)})
