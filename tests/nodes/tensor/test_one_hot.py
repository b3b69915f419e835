import numpy as np
import pytest

from tests.nodes.cases import (
    INF,
    NAN,
    case,
    check_refusal,
    check_result,
    floats,
    ints,
    texts,
)
from tests.support import normal

RESULTS = [
    case("OneHot", ints([1, 2]), ints(3), texts(["off", "on"])),
    case("OneHot", floats([1.7, 0]), floats([2.9]), floats([0, 1]), axis=0),
    case("OneHot", ints([0, 1]), ints(0), floats([0, 1]), want=[normal(2, 0)]),
    case("OneHot", ints(-1, np.int8), ints(200), ints([0, 1], bool), want=[np.arange(200) == 199]),
    case("OneHot", ints([2**64 - 1], np.uint64), ints(2), ints([0, 1]), want=[ints([[0, 0]])]),
    case("OneHot", floats([NAN, INF, -INF]), ints(1), ints([0, 1]), want=[ints([[0]] * 3)]),
]

REFUSED = [
    case("OneHot", ints([0]), ints(-1), floats([0, 1]), want="negative size"),
    case("OneHot", ints([0]), ints(2), floats([1]), want="count of values"),
    case("OneHot", ints([0]), floats(INF), floats([0, 1]), want="depth is inf"),
]


@pytest.mark.parametrize(("one", "want"), RESULTS)
def test_results(one, want):
    check_result(one, want)


@pytest.mark.parametrize(("one", "words"), REFUSED)
def test_bad_inputs_are_named(one, words, engine):
    check_refusal(one, words, engine)
