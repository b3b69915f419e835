import numpy as np
import pytest

from tests.nodes.cases import (
    case,
    check_refusal,
    check_result,
    ints,
)
from tests.support import normal

RESULTS = [
    case("CumSum", normal(3, 1), ints([-1], np.int32), exclusive=1, reverse=1),
    case(
        "CumSum", np.ones(3000, np.float16), ints(0), want=[np.arange(1, 3001).astype(np.float16)]
    ),
    case("CumProd", ints([2, 3, 4]), ints(0), exclusive=1, opset=26, want=[ints([1, 2, 6])]),
]

REFUSED = [
    case("CumSum", normal(2), ints(1), want="axis 1"),
]


@pytest.mark.parametrize(("one", "want"), RESULTS)
def test_results(one, want):
    check_result(one, want)


@pytest.mark.parametrize(("one", "words"), REFUSED)
def test_bad_inputs_are_named(one, words, engine):
    check_refusal(one, words, engine)
