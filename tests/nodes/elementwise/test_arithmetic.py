import numpy as np
import pytest

from tests.nodes.cases import (
    INF,
    LEAST,
    NAN,
    WORDS,
    case,
    check_refusal,
    check_result,
    floats,
    ints,
    texts,
)

RESULTS = [
    case("IsInf", floats([INF, -INF, NAN, 1]), detect_positive=0),
    case("IsInf", floats([INF, -INF]), detect_positive=0, detect_negative=0),
    case("Pow", floats([4, -8]), ints([-1, 3])),
    case("Pow", ints([4, 9], np.int32), floats([0.5, 2])),
    case("Max", floats([NAN, 1]), floats([[0], [NAN]]), floats(0.5)),
    case("Where", ints([1, 0, 1], bool), WORDS, texts("z")),
    case(
        "Div", ints([LEAST, -7, 2**53 + 1]), ints([-1, 2, 1]), want=[ints([LEAST, -3, 2**53 + 1])]
    ),
    case("Mod", ints([LEAST, -7]), ints([-1, 2]), want=[ints([0, 1])]),
    case(
        "Pow", ints([3, -7, -1, 2]), ints([37, 21, -3, -1]), want=[ints([3**37, -(7**21), -1, 0])]
    ),
    case("Pow", ints([-1]), ints([2**64 - 1], np.uint64), want=[ints([-1])]),
    case(
        "BitShift",
        ints([-8, -8, 8]),
        ints([1, 64, -1]),
        direction="RIGHT",
        opset=28,
        want=[ints([-4, -1, 0])],
    ),
]

REFUSED = [
    case("Div", ints([1]), ints([0]), want="zero"),
]


@pytest.mark.parametrize(("one", "want"), RESULTS)
def test_results(one, want):
    check_result(one, want)


@pytest.mark.parametrize(("one", "words"), REFUSED)
def test_bad_inputs_are_named(one, words, engine):
    check_refusal(one, words, engine)
