import numpy as np
import pytest

from tests.nodes.cases import (
    MOST,
    WORDS,
    case,
    check_refusal,
    check_result,
    floats,
    ints,
    texts,
)
from tests.support import check, model, node, normal

RESULTS = [
    case("Scatter", normal(3, 2), ints([[2, 0]]), normal(1, 2), opset=9),
    case("ScatterElements", WORDS, ints([[1, 0, 1]]), texts([["x", "y", "z"]])),
    case("ScatterElements", normal(3, 2), np.zeros((0, 2), int), normal(0, 2)),
    case("ScatterND", normal(3, 2), np.zeros((0, 1), int), normal(0, 2)),
    case("ScatterND", normal(3, 2), ints([1]), normal(2)),
    case(
        "ScatterND",
        ints([MOST, -1]),
        ints([[0], [1]]),
        ints([MOST, -2]),
        reduction="mean",
        opset=29,
        want=[ints([MOST, -2])],
    ),
    case(
        "ScatterND",
        ints([1, 2]),
        ints([[], []]),
        ints([[1, 1], [2, 2]]),
        reduction="add",
        want=[ints([4, 5])],
    ),
    case(
        "TensorScatter",
        ints([[0, 0, 0]]),
        ints([[1, 2]]),
        ints([5]),
        axis=1,
        mode="circular",
        opset=24,
        want=[ints([[2, 0, 1]])],
    ),
]

REFUSED = [
    case("ScatterElements", normal(3), ints([0, 1]), normal(1), want="differ"),
    case("ScatterND", normal(3, 2), ints([[0]]), normal(1, 3), want="differ"),
    case("TensorScatter", normal(1, 3, 1), normal(1, 2, 1), ints([2]), opset=24, want="index 2"),
]


@pytest.mark.parametrize(("one", "want"), RESULTS)
def test_results(one, want):
    check_result(one, want)


@pytest.mark.parametrize(("one", "words"), REFUSED)
def test_bad_inputs_are_named(one, words, engine):
    check_refusal(one, words, engine)


def test_a_scatter_leaves_its_constant_as_it_was():
    inputs = {"at": (np.int64, [1, 1]), "new": [1]}
    proto = model(node("ScatterND", "table at new"), inputs, "y", {"table": floats([1, 2])})
    check(proto, *({"at": ints([[at]]), "new": floats([9])} for at in (0, 1)))
