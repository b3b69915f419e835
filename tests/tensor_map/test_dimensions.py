import pickle

import pytest

from tensor_map.sizes.assumptions import Assumptions, broadcast_shapes
from tensor_map.sizes.dimensions import UndecidedError, as_symbol, minimum, substitute, symbol


def test_sizes_simplify_and_print():
    batch, seq = symbol("batch"), symbol("seq")
    assert (batch * seq * 384) // (batch * 12 * 32) == seq
    assert seq + seq - 2 * seq == 0
    assert str(2 * seq + 1) == "2*seq+1"
    assert substitute((seq + 3) // 2, {as_symbol(seq): 8}) == 5


def test_symbols_with_one_name_are_not_equal():
    assert symbol("n") != symbol("n")


def test_a_symbolic_size_has_no_order():
    with pytest.raises(UndecidedError):
        assert symbol("n") < 3


def test_broadcasting_records_what_it_assumes():
    a, b = symbol("a"), symbol("b")
    with Assumptions().recording() as assumptions:
        assert broadcast_shapes((a, 1), (b, 4)) == (a, 4)
    assert assumptions.hold({as_symbol(a): 3, as_symbol(b): 3})
    assert not assumptions.hold({as_symbol(a): 1, as_symbol(b): 3})


def test_a_copied_size_still_cancels_with_one_built_from_its_symbols():
    length = symbol("length")
    copied_length, copied = pickle.loads(pickle.dumps((length, minimum(length // 3, 8))))
    assert copied - minimum(copied_length // 3, 8) == 0
    assert str(copied) == "min(length//3, 8)"
