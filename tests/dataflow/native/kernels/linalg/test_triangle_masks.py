import numpy as np
import pytest

from tests.support import check, check_node, model, node, normal


@pytest.mark.parametrize("upper", [0, 1])
@pytest.mark.parametrize("dtype", [np.float32, np.int64, np.bool_])
def test_trilu(upper, dtype):
    x = (normal(2, 5, 37) * 9).astype(dtype)
    proto = model(node("Trilu", "x k", upper=upper), {"x": x, "k": np.int64(0)})
    check(proto, *({"x": x, "k": np.array(k)} for k in (-9, -2, 0, 20, 99)), native=True)
    check_node("Trilu", {"x": x}, upper=upper, native=True)
