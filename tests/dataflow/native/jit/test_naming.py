from typing import NamedTuple

import numpy as np
import pytest

from dataflow.native.codegen.symbols import is_lasting
from dataflow.native.jit.naming import exact_key, spelling, symbol_for
from dataflow.native.kernels.strides import repeat
from tests.support import check, model, node

pytestmark = pytest.mark.unguarded


class Pair(NamedTuple):
    first: int
    second: int


def test_values_that_could_give_other_code_are_spelled_apart():
    values = [1, 1.0, True, "1", np.float32(1), np.float64(1), 0.0, -0.0, None, (1, 2), Pair(1, 2)]
    values += [np.dtype("f4"), np.dtype("i4"), ((1,), 2), (1, (2,)), (), frozenset({1, 2})]
    spelled = set(map(spelling, values))
    assert len(spelled) == len(values) and None not in spelled


def test_keys_tell_zeros_apart_and_find_nan_again():
    for wrapped in (lambda x: x, np.float32, lambda x: (Pair(1, x),), lambda x: frozenset({x})):
        assert exact_key(wrapped(0.0)) != exact_key(wrapped(-0.0))
    assert exact_key((float("nan"),)) == exact_key((float("nan"),))


def test_a_slope_of_minus_zero_gets_a_kernel_of_its_own():
    feeds = {"x": -np.ones(4, np.float32)}
    for alpha, result in ((0.0, -np.inf), (-0.0, np.inf)):
        nodes = [node("LeakyRelu", "x", "a", alpha=alpha), node("Reciprocal", "a")]
        check(model(nodes, feeds), feeds, want=[np.full(4, result, np.float32)])


def test_only_our_own_kernels_with_plain_variants_last():
    assert is_lasting(symbol_for(repeat.generate, (1,)))
    assert symbol_for(repeat.generate, (1,)) == symbol_for(repeat.generate, (1,))
    assert symbol_for(repeat.generate, (1,)) != symbol_for(repeat.generate, (2,))
    assert not is_lasting(symbol_for(repeat.generate, (1, (len,))))
    assert not is_lasting(symbol_for(lambda k: None, (1,)))
