import pytest

import dataflow
from tests.nodes.microsoft.vendor import check_vendor, vendor_model
from tests.support import normal


@pytest.mark.parametrize(
    ("a", "b", "attributes"),
    [
        ((2, 4, 3), (5, 4), {"transA": 1, "transB": 1, "alpha": 0.5}),
        ((4,), (2, 4, 5), {"transA": 1}),
        ((3, 2, 6, 4), (5, 2, 6, 4), {"transBatchA": 1, "transBatchB": 1, "transB": 1}),
    ],
)
def test_fused_matmul(a, b, attributes):
    check_vendor("FusedMatMul", {"a": normal(*a), "b": normal(*b)}, **attributes)


def test_its_earlier_name():
    check_vendor("TransposeMatMul", {"a": normal(3, 4), "b": normal(5, 4)}, transB=1)


@pytest.mark.parametrize(
    "attributes",
    [
        {"activation": "Relu", "alpha": 2.0, "beta": 0.5},
        {"activation": "HardSigmoid", "activation_alpha": 0.3, "activation_beta": 0.4},
        {"activation": "ScaledTanh", "activation_alpha": 0.3, "activation_beta": 0.4},
    ],
)
def test_fused_gemm(attributes):
    constants = {"b": normal(5, 4), "c": normal(5)}
    check_vendor("FusedGemm", {"a": normal(3, 4)}, constants, transB=1, **attributes)


@pytest.mark.parametrize(
    ("inputs", "attributes"),
    [
        ("x w b", {"activation": "Clip", "activation_params": [0.0, 6.0]}),
        ("x w - z", {"activation": "LeakyRelu", "activation_params": [0.2]}),
        ("x w b z", {}),
    ],
)
def test_fused_conv(inputs, attributes):
    feeds = {"x": normal(1, 2, 5, 5), "z": normal(1, 3, 5, 5)}
    constants = {"w": normal(3, 2, 3, 3), "b": normal(3)}
    check_vendor("FusedConv", feeds, constants, inputs=inputs, pads=[1] * 4, **attributes)


def test_an_unknown_activation_is_named():
    proto = vendor_model("FusedGemm", {"a": [2, 2], "b": [2, 2]}, activation="Sine")
    with pytest.raises(dataflow.ModelError, match="activation 'Sine' is not one of"):
        dataflow.InferenceSession(proto)
