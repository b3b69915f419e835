import numpy as np
import pytest

from tests.nodes.cases import (
    case,
    check_refusal,
    check_result,
    floats,
    ints,
)
from tests.support import normal

RESULTS = [
    case("ReduceSum", normal(2, 0, 3), ints([1]), keepdims=0),
    case("ReduceSumSquare", normal(2, 3), ints([]), noop_with_empty_axes=1),
    case("ReduceMean", ints([[-7, 2], [5, 2]], np.int32), ints([1])),
    case("ReduceMax", floats(3)),
    case("ReduceMax", floats(-3), ints([0]), keepdims=0, want=[floats(-3)]),
    case("ReduceL2", floats(-3), ints([-1]), want=[floats(3)]),
    case("ArgMin", floats(-3), axis=-1, want=[ints(0)]),
]

REFUSED = [
    case("ReduceSum", floats(3), ints([1]), want="out of range"),
]


@pytest.mark.parametrize(("one", "want"), RESULTS)
def test_results(one, want):
    check_result(one, want)


@pytest.mark.parametrize(("one", "words"), REFUSED)
def test_bad_inputs_are_named(one, words, engine):
    check_refusal(one, words, engine)
