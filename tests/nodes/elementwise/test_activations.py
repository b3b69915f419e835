import numpy as np
import pytest

import dataflow
from tests.nodes.cases import INF, NAN, case, check_refusal, check_result, floats, ints
from tests.support import model, node, normal

RESULTS = [
    case("Clip", floats(7), floats([0]), floats([6]), want=[floats(6)]),
    case("Shrink", ints([0, 1, 2, 200], np.uint8), lambd=1.5, bias=0.5),
    case("Clip", floats([0, 5, 9]), floats(6), floats(2)),
]

REFUSED = [
    case("Elu", normal(2), alpha=NAN, want="'alpha' is NaN"),
    case("Clip", normal(2), min=NAN, opset=7, want="'min' is NaN"),
]


@pytest.mark.parametrize(("one", "want"), RESULTS)
def test_results(one, want):
    check_result(one, want)


@pytest.mark.parametrize(("one", "words"), REFUSED)
def test_bad_inputs_are_named(one, words, engine):
    check_refusal(one, words, engine)


def test_elu_is_accurate_from_near_zero_to_minus_infinity():
    x = floats([*-np.logspace(-30, 3, 2000), -INF, NAN, 0])
    (y,) = dataflow.InferenceSession(model(node("Elu", "x"), {"x": x})).run(None, {"x": x})
    np.testing.assert_allclose(y, np.expm1(x.astype(float)), rtol=3e-7)
