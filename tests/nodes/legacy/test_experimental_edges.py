import pytest

from tests.nodes.cases import INF, case, check_result, floats

RESULTS = [
    case("ThresholdedRelu", floats([1, 2, -INF, INF]), alpha=1.5),
]


@pytest.mark.parametrize(("one", "want"), RESULTS)
def test_results(one, want):
    check_result(one, want)
