import pytest

from tests.nodes.cases import INF, NAN, case, check_refusal, check_result, floats, ints

RESULTS = [
    case("Range", ints(5), ints(-3), ints(-3)),
    case("Range", ints(5), ints(1), ints(1)),
    case("Range", floats(0), floats(-INF), floats(1), want=[floats([])]),
]
REFUSALS = [
    case("Range", floats(0), floats(INF), floats(1), want="never reach inf"),
    case("Range", floats(INF), floats(0), floats(-1), want="from inf never reach"),
    case("Range", floats(0), floats(1), floats(NAN), want="steps of nan"),
]


@pytest.mark.parametrize(("one", "want"), RESULTS)
def test_results(one, want):
    check_result(one, want)


@pytest.mark.parametrize(("one", "words"), REFUSALS)
def test_refusals(one, words, engine):
    check_refusal(one, words, engine)
