import numpy as np
import pytest
from onnx import TensorProto

import dataflow
from tests.fuzz.values import assert_same_values
from tests.nodes.microsoft.blocks import block_weights
from tests.nodes.microsoft.vendor import DOMAIN
from tests.support import model, node, normal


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


def test_a_cast_is_excused_only_out_of_range():
    def compare_cast(x):
        feeds = {"x": np.float32([x])}
        data = model(node("Cast", "x", to=TensorProto.INT8), feeds).SerializeToString()
        assert_same_values(data, feeds, [np.int8([5])], [np.int8([127])], 1 << 20)

    compare_cast(128.5)
    with pytest.raises(AssertionError, match="Cast"):
        compare_cast(127.5)


def test_a_code_is_excused_only_at_a_tie():
    def compare_codes(code):
        feeds = {"x": np.uint8([code])}
        nodes = [node("DequantizeLinear", "x fine", "real"), node("QuantizeLinear", "real coarse")]
        scales = {"fine": np.float32(1), "coarse": np.float32(4)}
        data = model(nodes, feeds, "y", scales).SerializeToString()
        assert_same_values(data, feeds, [np.uint8([3])], [np.uint8([2])], 1 << 20)

    compare_codes(10)
    with pytest.raises(AssertionError, match="QuantizeLinear"):
        compare_codes(9)


def test_only_a_model_that_asks_for_bytes_is_excused_their_rounding():
    def compare_product(accuracy_level, error):
        constants, attributes = block_weights(64, 8, 4, 32, None)
        attributes |= {"domain": DOMAIN, "accuracy_level": accuracy_level}
        product, feeds = node("MatMulNBits", "a b scales", **attributes), {"a": normal(2, 64)}
        data = model(product, feeds, "y", constants, domains={DOMAIN: 1}).SerializeToString()
        (want,) = dataflow.InferenceSession(data, engine="numpy").run(None, feeds)
        assert_same_values(data, feeds, [want * np.float32(1 + error)], [want], 1 << 20)

    compare_product(4, 0.02)
    for accuracy_level, error in ((0, 0.02), (4, 0.5)):
        with pytest.raises(AssertionError, match="MatMulNBits"):
            compare_product(accuracy_level, error)
