import numpy as np
import pytest

from tests.dataflow.passes.support import fused
from tests.support import check_sizes, model, node


def codes(dtype, *shape):
    return (
        np.random.default_rng(shape).integers(0, 2 if dtype is bool else 256, shape).astype(dtype)
    )


@pytest.mark.parametrize("op_type", ["ReduceSum", "ReduceMean"])
@pytest.mark.parametrize(
    ("dtype", "axes"), [(np.uint8, [1, 2]), (np.int8, [0]), (bool, [-1]), (np.uint8, [0, 2])]
)
def test_bytes_are_summed_where_they_lie(op_type, dtype, axes):
    nodes = [node("Cast", "x", "real", to=1), node(op_type, "real axes")]
    constants = {"axes": np.array(axes)}
    assert fused(nodes, constants, feeds={"x": codes(dtype, 3, 37, 70)}) == ["NarrowSum"]
    proto = model(nodes, {"x": (dtype, ["a", "b", "c"])}, constants=constants)
    first, second, third = ({"x": codes(dtype, n, n + 1, 3 * n)} for n in (2, 3, 9))
    check_sizes(proto, [first, second], [third])


def test_wider_elements_keep_their_cast():
    nodes = [node("Cast", "x", "real", to=1), node("ReduceSum", "real")]
    assert fused(nodes, {}, feeds={"x": codes(np.int32, 5)}) == ["Cast", "ReduceSum"]
