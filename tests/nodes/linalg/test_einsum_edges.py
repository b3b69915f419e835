import pytest

from tests.nodes.cases import case, check_refusal, check_result, floats, ints
from tests.support import normal

RESULTS = [
    case("Einsum", normal(3, 3, 2), equation="iij->ji"),
    case("Einsum", normal(2, 1, 3), normal(1, 4, 3), equation="...i, ...i"),
    case("Einsum", normal(2, 3), normal(3, 4), normal(4, 2), equation="ij,jk,kl->li"),
    case("Einsum", normal(30, 1, 40) / 8, normal(30, 20, 40), equation="bij,bij->bi"),
    case("Einsum", ints([[2**40, 1]]), ints([[3], [1]]), equation="ij,jk"),
    case("Einsum", floats([[1, 2]]), equation="aB", want=[floats([[1], [2]])]),
]

REFUSED = [
    case("Einsum", normal(2, 3), equation="ij->k", want="new one"),
    case("Einsum", normal(2, 3), equation="i", want="rank 2"),
    case("Einsum", normal(2, 3), normal(4), equation="ij,j", want="broadcast"),
]


@pytest.mark.parametrize(("one", "want"), RESULTS)
def test_results(one, want):
    check_result(one, want)


@pytest.mark.parametrize(("one", "words"), REFUSED)
def test_bad_inputs_are_named(one, words, engine):
    check_refusal(one, words, engine)
