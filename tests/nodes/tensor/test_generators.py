import numpy as np
import pytest

import dataflow
from tests.nodes.cases import INF, NAN, case, check_refusal, check_result, floats, ints
from tests.support import model, node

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


@pytest.mark.parametrize("dtype", [np.float32, np.int64, np.int16])
@pytest.mark.parametrize("length", [0, 2])
@pytest.mark.parametrize("wrong", ["start", "limit", "delta"])
def test_a_range_refuses_an_open_input_that_is_not_one_number(wrong, length, dtype, engine):
    feeds = {"start": dtype([1]), "limit": dtype([5]), "delta": dtype([2])}
    inputs = {name: (dtype, [f"{name}s"]) for name in feeds}
    proto = model(node("Range", "start limit delta"), inputs)
    session = dataflow.InferenceSession(proto, engine=engine)
    assert session.run(None, feeds)[0].tolist() == [1, 3]
    with pytest.raises(dataflow.DataflowError, match=f"{wrong} must have exactly one element"):
        session.run(None, feeds | {wrong: np.full(length, 2, dtype)})
