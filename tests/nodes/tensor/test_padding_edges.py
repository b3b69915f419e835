import pytest

from tests.nodes.cases import case, check_refusal, check_result, floats, ints, texts
from tests.support import normal

RESULTS = [
    case("Pad", normal(2, 3), pads=[1, -1, 0, 2], value=1.5, opset=7),
    case("Pad", normal(2, 6), ints([-1, 2]), None, ints([-1]), mode="reflect"),
    case("Pad", normal(0, 3), ints([1, 0, 1, 0]), floats(2)),
    case("Pad", normal(0, 3), ints([0, 1, 0, 1]), mode="edge"),
    case("Pad", normal(2, 3), ints([0, -3, 0, 2]), floats([2])),
    case("Pad", texts(["a"]), ints([1, 0]), want=[texts(["", "a"])]),
    case("Pad", floats(3), ints([]), want=[floats(3)]),
    case("Pad", floats([1, 2]), ints([-3, 2]), want=[floats([0])]),
]

REFUSED = [
    case("Pad", normal(2, 3), ints([1, 1]), want="2 pads are given for 2 axes"),
    case("Pad", normal(2), ints([-2, -1]), want="negative size"),
    case("Pad", normal(2), ints([-2, 1]), mode="edge", want="nothing to repeat"),
    case("Pad", normal(2), ints([1, 1]), mode="symmetric", want="symmetric"),
    case("Pad", normal(2), ints([0, 2**45]), want="memory"),
]


@pytest.mark.parametrize(("one", "want"), RESULTS)
def test_results(one, want):
    check_result(one, want)


@pytest.mark.parametrize(("one", "words"), REFUSED)
def test_bad_inputs_are_named(one, words, engine):
    check_refusal(one, words, engine)
