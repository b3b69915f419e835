import pytest

from tests.nodes.cases import case, check_refusal, check_result, ints
from tests.support import normal

RESULTS = [
    case("Gemm", normal(2, 0), normal(0, 3), normal(3), beta=2.0),
    case("MatMul", normal(3), normal(3)),
    case("Gemm", ints([[2**55 + 1]]), ints([[1]]), alpha=-2.0, want=[ints([[-(2**56) - 2]])]),
]

REFUSED = [
    case("GroupedMatMul", normal(1, 2), normal(2, 2, 3), ints([[-1]]), opset=29, want="group -1"),
]


@pytest.mark.parametrize(("one", "want"), RESULTS)
def test_results(one, want):
    check_result(one, want)


@pytest.mark.parametrize(("one", "words"), REFUSED)
def test_bad_inputs_are_named(one, words, engine):
    check_refusal(one, words, engine)
