import numpy as np
import pytest

import dataflow
from tests.nodes.microsoft.vendor import check_vendor, vendor_model
from tests.nodes.quantized.test_quantized import codes, scales
from tests.support import normal, op_types

BOTH = pytest.mark.parametrize("dtype", [np.uint8, np.int8])


def step(name, scale, zero_point, dtype=np.uint8):
    zero_point = dtype(zero_point + np.iinfo(dtype).min)
    return {f"{name}s": np.float32(scale), f"{name}z": zero_point}


def unary(op_type, *shape, dtype=np.uint8, scale=0.0317, **attributes):
    constants = step("x", 0.0473, 120, dtype) | step("y", scale, 30, dtype)
    return check_vendor(op_type, {"x": codes(dtype, *shape)}, constants, **attributes)


@BOTH
@pytest.mark.parametrize("op_type", ["QLinearAdd", "QLinearMul"])
def test_arithmetic_broadcasts(op_type, dtype):
    feeds = {"a": codes(dtype, 2, 3, 5), "b": codes(dtype, 3, 1)}
    constants = step("a", 0.0473, 120, dtype) | step("b", 0.0211, 7, dtype)
    constants |= step("c", 0.0917, 90, dtype)
    inputs = "a as az b bs bz cs cz"
    check_vendor(op_type, feeds, constants, inputs=inputs, native=True)
    feeds |= {name: np.asarray(value) for name, value in constants.items()}
    check_vendor(op_type, feeds, inputs="a as az b bs bz cs", native=True)


@BOTH
def test_activations_become_tables(dtype):
    for session in (
        unary("QLinearSigmoid", 70, dtype=dtype, scale=0.0051),
        unary("QLinearLeakyRelu", 70, dtype=dtype, alpha=0.23),
    ):
        assert op_types(session) == ["ByteTable"]


@pytest.mark.parametrize(("opset", "axis"), [(13, -1), (13, 1), (11, 1)])
def test_softmax(opset, axis):
    unary("QLinearSoftmax", 2, 3, 5, scale=1 / 256, opset=opset, axis=axis, native=True)


@pytest.mark.parametrize("channels_last", [0, 1])
@pytest.mark.parametrize(
    "attributes",
    [{}, {"pads": [1, 0, 1, 1]}, {"pads": [1] * 4, "count_include_pad": 1}, {"ceil_mode": 1}],
)
def test_average_pool(channels_last, attributes):
    window = {"kernel_shape": [3, 2], "strides": [2, 2], "channels_last": channels_last}
    unary("QLinearAveragePool", 2, 6, 7, 5, native=True, **window, **attributes)


@BOTH
@pytest.mark.parametrize("channels_last", [0, 1])
def test_global_average_pool(channels_last, dtype):
    unary(
        "QLinearGlobalAveragePool",
        2,
        6,
        3,
        5,
        dtype=dtype,
        channels_last=channels_last,
        native=True,
    )


def test_reduce_mean(engine):
    feeds, constants = {"x": np.uint8([[1, 3, 8], [0, 0, 30]])}, step("x", 2, 1) | step("y", 1, 5)
    proto = vendor_model("QLinearReduceMean", feeds, constants, axes=[1], keepdims=0)
    assert dataflow.InferenceSession(proto, engine=engine).run(None, feeds)[0].tolist() == [11, 23]


def test_max_pool():
    feeds = {"x": codes(np.int8, 1, 6, 7, 20)}
    session = check_vendor(
        "NhwcMaxPool", feeds, kernel_shape=[3, 2], pads=[1, 0, 1, 1], native=True
    )
    assert op_types(session)[0] == "ChannelsLastMaxPool"


@pytest.mark.parametrize("channels_last", [0, 1])
def test_convolution(channels_last):
    constants = step("x", 0.0473, 120) | {"w": codes(np.int8, 4, 6, 3, 3) // 2, "ws": scales(4)}
    constants |= {"wz": np.zeros(4, np.int8), **step("y", 0.9, 99), "b": np.int32([1, 900, 3, 4])}
    feeds = {"x": codes(np.uint8, 1, 6, 5, 6)}
    check_vendor("QLinearConv", feeds, constants, channels_last=channels_last, native=True)


def test_concat_requantizes_only_what_differs():
    feeds = {"a": codes(np.uint8, 2, 3), "b": codes(np.uint8, 2, 4)}
    constants = step("a", 0.0473, 120) | step("b", 0.0211, 7)
    inputs = "as az a as az b bs bz"
    session = check_vendor("QLinearConcat", feeds, constants, inputs=inputs, axis=-1, native=True)
    assert op_types(session) == ["Dequantize+Encode", "Concat"]


def test_where():
    feeds = {"c": normal(3, 1) > 0, "a": codes(np.uint8, 3, 4), "b": codes(np.uint8, 4)}
    constants = step("a", 0.0473, 120) | step("b", 0.0211, 7) | step("y", 0.0517, 60)
    check_vendor("QLinearWhere", feeds, constants, inputs="c a as az b bs bz ys yz", native=True)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16])
def test_quantize(dtype):
    constants = {"s": scales(3), "z": np.array([0, 5, 100], dtype)}
    check_vendor("QuantizeLinear", {"x": normal(3, 4)}, constants, axis=0, native=True)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16])
def test_dequantize(dtype):
    constants = {"s": scales(3), "z": np.array([0, 5, 100], dtype)}
    x = {"x": codes(np.uint8, 3, 4).astype(dtype)}
    check_vendor("DequantizeLinear", x, constants, axis=0, native=True)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"xs": scales(4)}, "each scale must have exactly one element"),
        ({"yz": np.int8(0)}, "one element type"),
        ({"ys": np.float64(1)}, "cannot be float64"),
    ],
)
def test_errors_name_the_cause(changes, message):
    feeds, constants = {"x": codes(np.uint8, 4)}, step("x", 1, 0) | step("y", 1, 0) | changes
    with pytest.raises(dataflow.DataflowError, match=message):
        dataflow.InferenceSession(vendor_model("QLinearSigmoid", feeds, constants)).run(None, feeds)
