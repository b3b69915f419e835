import pytest

from tests.nodes.cases import case, check_result, ints

RESULTS = [
    case("Range", ints(5), ints(-3), ints(-3)),
    case("Range", ints(5), ints(1), ints(1)),
]


@pytest.mark.parametrize(("one", "want"), RESULTS)
def test_results(one, want):
    check_result(one, want)
