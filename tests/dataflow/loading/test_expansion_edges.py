import pytest

from tests.nodes.cases import case, check_result, ints
from tests.support import normal

RESULTS = [
    case("HannWindow", ints(7), periodic=0),
    case("NegativeLogLikelihoodLoss", normal(3, 4), ints([1, 9, 3]), normal(4), ignore_index=9),
]


@pytest.mark.parametrize(("one", "want"), RESULTS)
def test_results(one, want):
    check_result(one, want)
