import numpy as np
import pytest

import dataflow
from tests.nodes.microsoft.blocks import block_weights, random_bytes
from tests.nodes.microsoft.vendor import DOMAIN, check_vendor, vendor_model
from tests.support import check, model, node, normal


@pytest.mark.parametrize(
    ("bits", "zeros"), [(2, None), (2, "packed"), (4, "packed"), (4, "float"), (8, "packed")]
)
def test_each_width_and_kind_of_zero_point(bits, zeros):
    constants, attributes = block_weights(80, 7, bits, 32, zeros)
    check_vendor("MatMulNBits", {"a": normal(2, 3, 80)}, constants, **attributes)


def test_groups_choose_the_block_of_each_row_and_a_bias_is_added():
    constants, attributes = block_weights(64, 5)
    constants |= {"groups": np.arange(64, dtype=np.int32) % 2, "bias": normal(5)}
    inputs = "a b scales - groups bias"
    check_vendor("MatMulNBits", {"a": normal(3, 64)}, constants, inputs=inputs, **attributes)


def test_weights_may_be_fed_and_flat():
    constants, attributes = block_weights(32, 5)
    feeds = {"a": normal(32), "b": constants["b"], "scales": constants["scales"].reshape(-1)}
    check_vendor("MatMulNBits", feeds, **attributes)


def test_two_products_may_share_their_codes_and_not_their_scales():
    constants, attributes = block_weights(64, 160)
    constants["others"] = constants["scales"] * 2
    nodes = [
        node("MatMulNBits", f"a b {scales}", result, domain=DOMAIN, **attributes)
        for scales, result in (("scales", "y"), ("others", "z"))
    ]
    feeds = {"a": normal(2, 64)}
    check(model(nodes, feeds, "y z", constants, domains={DOMAIN: 1}), feeds)


@pytest.mark.filterwarnings("error")
def test_infinite_scales_raise_no_warning(engine):
    constants, attributes = block_weights(64, 5)
    constants["scales"] = np.full_like(constants["scales"], np.inf)
    feeds = {"a": normal(1, 64)}
    proto = vendor_model("MatMulNBits", feeds, constants, **attributes)
    (y,) = dataflow.InferenceSession(proto, engine=engine).run(None, feeds)
    assert not np.isfinite(y).any()


def test_empty_weights_stand_for_zeros():
    constants, attributes = block_weights(32, 5)
    constants = {"b": constants["b"][:0], "scales": constants["scales"][:0], "bias": normal(5)}
    feeds = {"a": normal(1, 32)}
    proto = vendor_model(
        "MatMulNBits", feeds, constants, inputs="a b scales - - bias", **attributes
    )
    check(proto, feeds, want=[constants["bias"][None]])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"bits": 3}, "'bits' is 3"),
        ({"block_size": 24}, "power of two"),
        ({"N": 6}, "size of B"),
        ({"K": 31}, "inner dimensions"),
        ({"weight_prepacked": 1}, "weight_prepacked"),
    ],
)
def test_attributes_that_do_not_fit_the_weights(change, words):
    constants, attributes = block_weights(32, 5)
    proto = vendor_model("MatMulNBits", {"a": normal(1, 32)}, constants, **attributes | change)
    with pytest.raises(dataflow.DataflowError, match=words):
        dataflow.InferenceSession(proto)


@pytest.mark.parametrize("quant_type", [0, 1])
@pytest.mark.parametrize(("depth", "columns"), [(64, 35), (48, 3), (7, 5)])
def test_bitsandbytes_levels(quant_type, depth, columns):
    count = depth * columns
    constants = {"b": random_bytes((count + 1) // 2), "absmax": normal((count + 31) // 32)}
    attributes = {"K": depth, "N": columns, "block_size": 32, "quant_type": quant_type}
    for rows in (1, 3):
        check_vendor("MatMulBnb4", {"a": normal(rows, depth)}, constants, **attributes)
