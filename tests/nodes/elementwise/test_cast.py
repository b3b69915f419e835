import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto as Type

import dataflow
from tests.support import check, check_node, model, node, normal, op_types

NUMBERS = [0, -0.0, 1, 0.1, 1 / 3, -2.6, 449, 1e5, -1e10, 1e-5, np.nan, np.inf, -np.inf]
FLOAT8 = [Type.FLOAT8E4M3FN, Type.FLOAT8E4M3FNUZ, Type.FLOAT8E5M2, Type.FLOAT8E5M2FNUZ]


def texts(*items):
    return np.array(items, object)


def check_through(code, values, **attributes):
    """onnxruntime cannot return narrow types, so they are cast back."""
    nodes = [node("Cast", "x", "narrow", to=code, **attributes), node("Cast", "narrow", to=1)]
    feeds = {"x": np.array(values, np.float32)}
    check(model(nodes, feeds, opset=24), feeds, tolerance=0)


@pytest.mark.parametrize("code", [Type.FLOAT16, Type.BFLOAT16, *FLOAT8])
def test_narrow_floats(code):
    check_through(code, NUMBERS)


@pytest.mark.parametrize("code", FLOAT8)
def test_float8_without_saturation(code):
    check_through(code, NUMBERS, saturate=0)


@pytest.mark.parametrize("saturate", [0, 1])
@pytest.mark.parametrize("round_mode", ["up", "down", "nearest"])
def test_powers_of_two(saturate, round_mode):
    values = [0, 1e-45, 2.0**-127, 1.5 * 2.0**-127, 1, 1.4, 1.5, 3, 3e38, np.inf, np.nan]
    check_through(Type.FLOAT8E8M0, values, saturate=saturate, round_mode=round_mode)


def test_four_bit_integers_round():
    check_through(Type.INT4, [-8, -2.7, -0.4, 0.6, 1.5, 7])


def test_integers_wrap_into_four_bits():
    feeds = {"x": np.array([-9, 7, 8, 17], np.int32)}
    want = [np.array([7, 7, -8, 1], ml_dtypes.int4)]
    check(model(node("Cast", "x", to=Type.INT4), feeds), feeds, want=want)


@pytest.mark.parametrize(
    "x",
    [
        np.array(NUMBERS, np.float32),
        np.array(NUMBERS),
        np.array([0.1, np.nan], np.float16),
        np.array([[True], [False]]),
        np.array([65, -3], np.int8),
        np.array(2**64 - 1, np.uint64),
    ],
)
def test_to_text(x):
    check_node("Cast", {"x": x}, to=Type.STRING)


@pytest.mark.parametrize(
    ("x", "code"),
    [
        (texts("3.14", " 12", "1E8", "1e99", "+INF", "-inf", "nAn"), Type.FLOAT),
        (texts(["0.1"], ["-7"]), Type.FLOAT16),
        (texts("9007199254740993", "-1", "100.5"), Type.INT64),
        (texts("18446744073709551615", "0"), Type.UINT64),
        (texts("300", "-1"), Type.UINT8),
        (texts("0", "2"), Type.BOOL),
    ],
)
def test_from_text(x, code):
    check_node("Cast", {"x": x}, to=code)


@pytest.mark.parametrize(
    ("text", "code"), [("ten", Type.FLOAT), ("", Type.INT32), ("9" * 30, Type.INT64)]
)
def test_text_that_is_no_number(text, code):
    feeds = {"x": texts("1", text)}
    session = dataflow.InferenceSession(model(node("Cast", "x", to=code), feeds))
    with pytest.raises(dataflow.DataflowError, match=f"the text '{text}' is not"):
        session.run(None, feeds)


def test_type_by_name_in_old_opsets():
    feeds = {"x": np.array([1.5, -2.5], np.float32)}
    proto = model(node("Cast", "x", to="INT32"), feeds, opset=5)
    check(proto, feeds, want=[np.array([1, -2], np.int32)])


def test_cast_like_of_a_constant_folds():
    nodes = [node("CastLike", "two x", "like"), node("Mul", "x like")]
    feeds = {"x": normal(3)}
    session = check(model(nodes, feeds, constants={"two": np.array(2)}), feeds, native=True)
    assert op_types(session) == ["Mul"]


def test_bit_cast():
    feeds = {"x": np.array([1, -0.0], np.float32)}
    proto = model(node("BitCast", "x", to=Type.UINT32), feeds, opset=26)
    check(proto, feeds, want=[np.array([0x3F800000, 1 << 31], np.uint32)])


def test_bit_cast_needs_equal_widths():
    proto = model(node("BitCast", "x", to=Type.INT4), {"x": (np.uint8, [2])}, opset=26)
    with pytest.raises(dataflow.DataflowError, match="uint8 has 8 bits, but int4 has 4"):
        dataflow.InferenceSession(proto)
