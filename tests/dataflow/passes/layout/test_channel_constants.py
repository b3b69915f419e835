import numpy as np
import pytest

from tests.support import check, model, node, normal, op_types

FEEDS = {"x": normal(2, 4, 6, 6)}


def after_a_convolution(op_type, nodes, constants, inputs="x w b"):
    weights = normal(6, 2, 1, 1) if op_type == "Conv" else normal(4, 3, 1, 1)
    constants = {"w": weights, "b": normal(6), **constants}
    nodes = [node(op_type, inputs, "c", group=2), *nodes]
    return op_types(check(model(nodes, FEEDS, "y", constants), FEEDS))[0]


@pytest.mark.parametrize("op_type", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("inputs", ["x w", "x w b"])
@pytest.mark.parametrize("shape", [(), (6, 1, 1), (1, 6, 1, 1)])
def test_a_chain_of_constants_is_folded(op_type, inputs, shape):
    nodes = [node("Add", "c p", "d"), node("Mul", "q d", "e"), node("Add", "p e")]
    constants = {"p": normal(*shape), "q": normal(*shape, seed=1)}
    assert after_a_convolution(op_type, nodes, constants, inputs) == f"ChannelsLast{op_type}"


@pytest.mark.parametrize("factor", [normal(6), normal(6, 1), np.float32(np.inf)])
def test_other_constants_stay(factor):
    assert after_a_convolution("Conv", [node("Mul", "c q")], {"q": factor}).endswith("+Mul")
