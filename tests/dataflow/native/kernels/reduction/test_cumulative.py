import numpy as np
import pytest

from tests.support import check_node, normal


@pytest.mark.parametrize(
    ("axis", "exclusive", "reverse"), [(0, 0, 0), (1, 1, 1), (-1, 1, 0), (2, 0, 1)]
)
@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_cumulative_sum(axis, exclusive, reverse, dtype):
    feeds, constants = {"x": (normal(3, 4, 19) * 3).astype(dtype)}, {"axis": np.array(axis)}
    check_node("CumSum", feeds, constants, exclusive=exclusive, reverse=reverse, native=True)
