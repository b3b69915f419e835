import pytest

from tests.nodes.cases import WORDS, case, check_refusal, check_result, ints
from tests.support import normal

RESULTS = [
    case("GatherND", normal(1, 3, 2), ints([[[2], [0]], [[1], [1]]]), batch_dims=1),
    case("GatherElements", WORDS, ints([[2], [-2]]), axis=1),
    case("GatherElements", normal(2, 3), ints([[], []]), axis=1),
    case("GatherND", WORDS, ints([[1, 1], [0, -1]])),
    case("Gather", WORDS, ints(-1), axis=1),
    case("Gather", normal(3, 2), ints([])),
    case("ReverseSequence", normal(3, 4, 2), ints([4, 1, 3]), batch_axis=0, time_axis=1),
]

REFUSED = [
    case("GatherElements", normal(2, 2), ints([[0, 0, 0]]), want="longer than the data"),
    case("GatherElements", normal(0), ints([0]), want="out of range"),
    case("GatherND", normal(2), ints([[0, 0]]), want="tuples of 2"),
    case("GatherND", normal(0, 2), ints([[0]]), want="out of range"),
    case("GatherND", normal(2, 2), ints([[0]]), batch_dims=1, want="batch sizes"),
    case("ReverseSequence", normal(2, 1), ints([3]), want="length of 3"),
]


@pytest.mark.parametrize(("one", "want"), RESULTS)
def test_results(one, want):
    check_result(one, want)


@pytest.mark.parametrize(("one", "words"), REFUSED)
def test_bad_inputs_are_named(one, words, engine):
    check_refusal(one, words, engine)
