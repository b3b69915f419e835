import ml_dtypes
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
    case("TopK", normal(3, 4), k=2, axis=0, outputs=2, opset=9),
    case("TopK", normal(3, 4), ints([0]), outputs=2),
    case(
        "TopK",
        floats([1, 3, 2], ml_dtypes.bfloat16),
        ints([1]),
        opset=24,
        want=[floats([3], ml_dtypes.bfloat16)],
    ),
]

REFUSED = [
    case("TopK", normal(3), ints([4]), want="k is 4"),
]


@pytest.mark.parametrize(("one", "want"), RESULTS)
def test_results(one, want):
    check_result(one, want)


@pytest.mark.parametrize(("one", "words"), REFUSED)
def test_bad_inputs_are_named(one, words, engine):
    check_refusal(one, words, engine)
