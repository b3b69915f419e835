import pytest

from tests.nodes.cases import LEAST, MOST, WORDS, case, check_refusal, check_result, floats, ints
from tests.support import normal

RESULTS = [
    case("Trilu", normal(0, 3), ints(1)),
    case("EyeLike", normal(3, 5), k=-1, dtype=7),
    case("EyeLike", normal(3, 2), k=4),
    case("Det", normal(2, 3, 3)),
    case("Trilu", WORDS, ints(MOST), upper=0, want=[WORDS]),
    case("Trilu", ints([[1, 2]]), ints(LEAST), upper=0, want=[ints([[0, 0]])]),
    case("Det", normal(2, 0, 0), want=[floats([1, 1])]),
]

REFUSED = [
    case("Det", normal(2, 3), want="rows and columns"),
]


@pytest.mark.parametrize(("one", "want"), RESULTS)
def test_results(one, want):
    check_result(one, want)


@pytest.mark.parametrize(("one", "words"), REFUSED)
def test_bad_inputs_are_named(one, words, engine):
    check_refusal(one, words, engine)
