import numpy as np
import pytest

from tests.nodes.microsoft.vendor import check_vendor

TEXTS = np.array([["", "a", "four"], ["seven!!", "naïve café", "a longer line of text"]], object)


@pytest.mark.parametrize(("positive", "seed"), [(1, 0), (0, 42), (0, -1)])
@pytest.mark.parametrize("x", [TEXTS, TEXTS[:0], np.int32([0, -5, 7]), np.float64([0.5, -1e300])])
def test_murmur_hash(x, positive, seed):
    check_vendor("MurmurHash3", {"x": x}, positive=positive, seed=seed)
