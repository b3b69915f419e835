"""Weights have seven bits, since onnxruntime saturates with more on some processors."""

import numpy as np
import pytest

from tests.nodes.microsoft.vendor import DOMAIN, check_vendor
from tests.nodes.quantized.test_quantized import codes, scales
from tests.support import check, model, node, normal, op_types

WEIGHTS = codes(np.int8, 12, 10) // 2


def weights_with_bias(columns):
    b = {"b": WEIGHTS, "bs": scales(*columns), "bz": codes(np.int8, *columns) // 8}
    return b | {"bias": normal(10)}


@pytest.mark.parametrize("columns", [(), (10,)])
def test_product_that_quantizes_its_input(columns):
    b = weights_with_bias(columns)
    session = check_vendor("DynamicQuantizeMatMul", {"a": normal(2, 3, 12)}, b, native=True)
    assert op_types(session) == ["DynamicQuantizeLinear", "ScaledProduct"]


@pytest.mark.parametrize("columns", [(), (10,)])
def test_product_that_makes_floats(columns):
    b = weights_with_bias(columns)
    feeds = {"a": codes(np.uint8, 2, 3, 12), "as": scales(1), "az": np.uint8([9])}
    for inputs in ("a b as bs az bz bias", "a b as bs"):
        check_vendor("MatMulIntegerToFloat", feeds, b, inputs=inputs, native=True)


def test_products_share_their_quantized_input():
    nodes = [node("DynamicQuantizeMatMul", f"a {b} s", b.upper(), domain=DOMAIN) for b in "bc"]
    feeds, constants = {"a": normal(3, 12)}, {"b": WEIGHTS, "c": -WEIGHTS, "s": scales()}
    session = check(model(nodes, feeds, "B C", constants, domains={DOMAIN: 1}), feeds)
    assert op_types(session).count("DynamicQuantizeLinear") == 1


@pytest.mark.parametrize("transposed", [0, 1])
@pytest.mark.parametrize("inputs", ["", "c", "c ys yz", "- ys yz"])
def test_gemm(transposed, inputs):
    a, b = (one.T.copy() if transposed else one for one in (codes(np.uint8, 5, 12), WEIGHTS))
    constants = {"as": scales(), "az": np.uint8(99), "b": b, "bs": scales(10)}
    constants |= {"bz": np.zeros(10, np.int8), "c": codes(np.int8, 10).astype(np.int32) * 9}
    constants |= {"ys": np.float32(0.0713), "yz": np.uint8(131)}
    options = {"alpha": 0.7, "transA": transposed, "transB": transposed}
    inputs = f"a as az b bs bz {inputs}"
    session = check_vendor("QGemm", {"a": a}, constants, inputs=inputs, native=True, **options)
    assert op_types(session)[transposed:] == ["ScaledProduct"]


def test_sixteen_bits():
    check_vendor("MatMulInteger16", {"a": np.int16([[30000, -7]]), "b": np.int16([[9000], [5]])})
