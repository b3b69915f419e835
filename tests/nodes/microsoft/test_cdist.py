import numpy as np
import pytest

from tests.nodes.microsoft.vendor import check_vendor
from tests.support import normal


@pytest.mark.parametrize(("metric", "dtype"), [("sqeuclidean", np.float32), ("euclidean", float)])
def test_cdist(metric, dtype):
    rows, points = normal(3, 5, dtype=dtype), normal(7, 5, dtype=dtype)
    check_vendor("CDist", {"a": rows}, {"b": points}, metric=metric)
