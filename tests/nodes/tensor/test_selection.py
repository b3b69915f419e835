import pytest

from tests.nodes.cases import NAN, WORDS, case, check_refusal, check_result, floats, ints
from tests.support import normal

RESULTS = [
    case("Compress", WORDS, ints([0, 1], bool), axis=-1),
    case("Compress", normal(2, 3), ints([0, 0, 0], bool)),
    case("Unique", WORDS, sorted=0, outputs=4),
    case("Unique", WORDS, axis=1, outputs=4),
    case("Unique", ints([[3, 1], [-2, 5], [3, 1]]), axis=0, sorted=0, outputs=4),
    case("Unique", floats([NAN, 1, NAN]), want=[floats([1, NAN])]),
    case("Unique", normal(0, 2), axis=0, want=[normal(0, 2)]),
]

REFUSED = [
    case("Compress", normal(2), ints([0, 0, 1], bool), want="beyond|index 2 is out of range"),
]


@pytest.mark.parametrize(("one", "want"), RESULTS)
def test_results(one, want):
    check_result(one, want)


@pytest.mark.parametrize(("one", "words"), REFUSED)
def test_bad_inputs_are_named(one, words, engine):
    check_refusal(one, words, engine)
