import numpy as np
import pytest

from tests.fuzz.values import assert_same_values
from tests.support import model, node


def compare(op_type, x, got, want):
    feeds = {"x": np.float32(x)}
    data = model(node(op_type, "x"), feeds).SerializeToString()
    assert_same_values(data, feeds, [np.float32(got)], [np.float32(want)], 1 << 20)


@pytest.mark.parametrize("got", [[2.1], [np.nan], [2, 2]])
def test_a_wrong_value_is_reported(got):
    with pytest.raises(AssertionError, match="the engines differ on Sqrt"):
        compare("Sqrt", [4], got, [2])


def test_a_step_within_rounding_of_the_input_is_excused_and_a_farther_one_is_not():
    compare("Floor", [3], [2], [3])
    with pytest.raises(AssertionError, match="Floor"):
        compare("Floor", [3.5], [2], [3])
