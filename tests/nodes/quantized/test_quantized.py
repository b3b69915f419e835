import itertools

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto as Type
from onnx.reference import ReferenceEvaluator

import dataflow
from nodes.quantized.gguf_blocks import FORMATS
from tests.support import check, check_node, model, node, normal


def codes(dtype, *shape, seed=0):
    limits = ml_dtypes.iinfo(dtype)
    random = np.random.default_rng([seed, *shape])
    return np.asarray(random.integers(limits.min, limits.max + 1, shape)).astype(dtype)


def scales(*shape, seed=1):
    return np.asarray(0.01 + abs(normal(*shape or (1,), seed=seed)) / 50).reshape(shape)


def check_with_reference(op_type, feeds, constants=None, opset=29, **attributes):
    one = node(op_type, " ".join([*feeds, *(constants or {})]), **attributes)
    proto = model(one, feeds, "y", constants, opset)
    with np.errstate(all="ignore"):
        want = ReferenceEvaluator(proto).run(None, feeds)
    check(proto, feeds, want=want, tolerance=0)
    return want[0]


GRANULARITIES = [
    ((), {}),
    ((1,), {}),
    ((10,), {}),
    ((3,), {"axis": 0}),
    ((7,), {"axis": -1}),
    ((3, 2, 7), {"block_size": 5}),
    ((3, 3, 7), {"block_size": 4}),
    ((3, 10, 1), {"block_size": 16, "axis": 2}),
]


@pytest.mark.parametrize(("shape", "attributes"), GRANULARITIES)
@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.uint16])
def test_quantize_and_dequantize(shape, attributes, dtype):
    constants = {"scale": scales(*shape), "zero": codes(dtype, *shape)}
    check_node("QuantizeLinear", {"x": 3 * normal(3, 10, 7)}, constants, **attributes)
    check_node("DequantizeLinear", {"x": codes(dtype, 3, 10, 7)}, constants, **attributes)


@pytest.mark.parametrize(
    "dtype",
    [ml_dtypes.int4, ml_dtypes.uint2, ml_dtypes.float8_e5m2, ml_dtypes.float4_e2m1fn],
)
def test_narrow_codes(dtype):
    constants = {"scale": 10 * scales(4, 3), "zero": np.zeros((4, 3), dtype)}
    made = check_with_reference("QuantizeLinear", {"x": normal(4, 8)}, constants, block_size=3)
    check_with_reference("DequantizeLinear", {"x": made}, constants, block_size=3)


def test_precision_of_the_division():
    feeds, constants = {"x": np.array([2.5005], np.float32)}, {"scale": np.float32(1)}
    for precision, want in ((Type.FLOAT, 3), (Type.FLOAT16, 2)):
        proto = model(
            node("QuantizeLinear", "x scale", precision=precision), feeds, "y", constants, 24
        )
        check(proto, feeds, want=[np.array([want], np.uint8)])


@pytest.mark.parametrize(
    ("a_shape", "b_shape", "a_zero", "b_zero"),
    [
        ((5, 700), (700, 3), (5,), (3,)),
        ((2, 4, 6), (6, 5), (2, 4, 1), ()),
        ((2, 4, 6), (2, 6, 5), (1,), (2, 1, 5)),
        ((6,), (2, 6, 5), (), ()),
        ((3, 6), (6,), (), ()),
        ((3, 0), (0, 2), (), ()),
    ],
)
def test_integer_product(a_shape, b_shape, a_zero, b_zero):
    feeds = {"a": codes(np.uint8, *a_shape), "b": codes(np.int8, *b_shape)}
    feeds |= {"az": codes(np.uint8, *a_zero), "bz": codes(np.int8, *b_zero)}
    a, b, az, bz = (one.astype(np.int32) for one in feeds.values())
    want = (a - (az[:, None] if az.ndim == 1 else az)) @ (b - bz)
    check(model(node("MatMulInteger", "a b az bz"), feeds), feeds, want=[want])


def test_long_sums_are_exact_and_wrap_at_32_bits():
    feeds = {"a": np.full((1, 40001, 1), 255, np.uint8)}
    want = np.array(40001 * 255 * 255).astype(np.int32)
    check(model(node("ConvInteger", "a a"), feeds), feeds, want=[want.reshape(1, 1, 1)])
    feeds = {"a": feeds["a"].ravel()}
    check(model(node("MatMulInteger", "a a"), feeds), feeds, want=[want])


@pytest.mark.parametrize(
    ("weights", "attributes"),
    [
        ((6, 32, 3, 3), {"pads": [1, 0, 2, 1]}),
        ((8, 8, 2, 3), {"group": 4, "strides": [2, 1], "dilations": [1, 2]}),
        ((5, 32, 1, 1), {}),
        ((32, 1, 3, 3), {"group": 32, "auto_pad": "SAME_UPPER"}),
        ((32, 32, 3, 3), {"pads": [1] * 4}),
        ((1, 32, 7, 8), {}),
        ((9, 3, 3, 3), {"pads": [1] * 4}),
    ],
)
def test_convolutions(weights, attributes):
    channels = weights[1] * attributes.get("group", 1)
    x, filters = {"x": codes(np.uint8, 2, channels, 7, 8)}, weights[0]
    w, zero = codes(np.uint8, *weights), np.uint8(120)
    attributes = attributes | {"native": True}
    check_node("ConvInteger", x, {"w": w}, **attributes)
    check_node("ConvInteger", x, {"w": w, "xz": zero, "wz": np.uint8(131)}, **attributes)
    constants = {"xs": scales(), "xz": zero, "w": w, "ws": scales(filters), "wz": np.uint8(131)}
    constants |= {"s": np.float32(0.7), "z": zero, "b": codes(np.int16, filters).astype(np.int32)}
    check_node("QLinearConv", x, constants, **attributes)
    del constants["b"]
    check_node("QLinearConv", x, constants, **attributes)


@pytest.mark.parametrize("channels", [257, 259, 1001, 40001])
def test_convolution_sums_past_the_precision_of_float32_are_exact(channels):
    feeds = {"x": np.full((1, channels, 3), 127, np.int8)}
    constants = {"w": np.full((2, channels, 1), -128, np.int8), "xz": np.int8(-128)}
    constants["wz"] = np.array([127, -127], np.int8)
    want = (np.array([[[-255] * 3, [-1] * 3]]) * 255 * channels).astype(np.int32)
    proto = model(node("ConvInteger", "x w xz wz"), feeds, "y", constants)
    check(proto, feeds, want=[want], native=channels < 40001)


@pytest.mark.parametrize(
    ("attributes", "word", "axis"),
    list(
        itertools.product(
            [{"bits": 1}, {"bits": 5}, {"bits": 8}, {"radix": 3, "group_size": 39}],
            [Type.UINT8, Type.UINT32],
            [0, -1],
        )
    ),
)
def test_packing(attributes, word, axis):
    base = attributes.get("radix") or 2 ** attributes["bits"]
    x = np.random.default_rng(0).integers(base, size=(43, 2, 45)).astype(np.uint8)
    packed = check_with_reference("Pack", {"x": x}, output_type=word, axis=axis, **attributes)
    feeds = {"x": packed, "count": np.array(x.shape[axis])}
    proto = model(node("Unpack", "x count", axis=axis, **attributes), feeds, opset=29)
    check(proto, feeds, want=[x])


@pytest.mark.parametrize("name", FORMATS)
def test_gguf_formats(name):
    elements, nbytes, decode = FORMATS[name]
    if decode is None:
        pytest.importorskip("gguf")
    feeds = {"x": codes(np.uint8, 24 * nbytes)}
    check_with_reference("DequantizePacked", feeds, format=f"gguf:{name}", shape=[8, 3 * elements])


BYTES = (np.uint8, [4, 6])


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "words"),
    [
        ("QuantizeLinear", [[4, 6], [4]], {}, "scale's size .* 4 and 6"),
        ("QuantizeLinear", [[4, 6], [4, 6]], {}, r"scale has shape \[4, 6\]"),
        ("QuantizeLinear", [[4, 6], [4, 2]], {"block_size": 2}, "2 and 3"),
        ("QuantizeLinear", [[4], [], (np.int8, [])], {"output_dtype": 2}, "output_dtype is uint8"),
        ("DequantizeLinear", [BYTES, [], (np.uint8, [5])], {}, "zero point's size"),
        ("MatMulInteger", [BYTES, (np.int8, [6, 2]), (np.uint8, [6])], {}, "counts of rows"),
        ("Pack", [BYTES], {"bits": 2, "radix": 3}, "either bits"),
        ("Pack", [BYTES], {"radix": 3, "group_size": 40}, "fit in an int64"),
        (
            "DequantizePacked",
            [(np.uint8, [17])],
            {"format": "gguf:q4_0", "shape": [32]},
            "17 and 18",
        ),
        ("DequantizePacked", [(np.uint8, [18])], {"format": "q4_0", "shape": [32]}, "not a format"),
    ],
)
def test_refusals(op_type, inputs, attributes, words):
    inputs = {f"x{position}": like for position, like in enumerate(inputs)}
    proto = model(node(op_type, " ".join(inputs), **attributes), inputs, opset=29)
    with pytest.raises(dataflow.DataflowError, match=words):
        dataflow.InferenceSession(proto)


def test_a_scale_of_unknown_length_may_serve_the_whole_tensor():
    proto = model(node("QuantizeLinear", "x scale"), {"x": ["n"], "scale": ["m"]})
    check(proto, {"x": normal(5), "scale": scales(1)})
