import pytest

from tests.nodes.cases import case, check_refusal, floats, ints
from tests.support import normal

REFUSED = [
    case("Dropout", normal(2), floats(1), ints(1, bool), want="ratio is 1"),
]


@pytest.mark.parametrize(("one", "words"), REFUSED)
def test_bad_inputs_are_named(one, words, engine):
    check_refusal(one, words, engine)
