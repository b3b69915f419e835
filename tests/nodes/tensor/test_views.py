import pytest

from tests.nodes.cases import case, check_refusal, check_result, ints
from tests.support import normal

RESULTS = [
    case("Unsqueeze", normal(2, 3), ints([-1, 0, 2])),
    case("Squeeze", normal(1, 3, 1)),
    case("Reshape", normal(0, 3), ints([3, 0]), allowzero=1),
]

REFUSED = [
    case("Unsqueeze", normal(2), ints([0, -3]), want="twice"),
]


@pytest.mark.parametrize(("one", "want"), RESULTS)
def test_results(one, want):
    check_result(one, want)


@pytest.mark.parametrize(("one", "words"), REFUSED)
def test_bad_inputs_are_named(one, words, engine):
    check_refusal(one, words, engine)
