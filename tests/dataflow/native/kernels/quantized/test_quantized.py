import functools
from dataclasses import replace

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import dataflow
from dataflow.native.codegen.target import AARCH64, Target
from dataflow.native.jit import compiler
from dataflow.native.kernels.quantized import products as integer_products
from dataflow.native.kernels.quantized.tiles import integer_multiply
from tests.nodes.quantized.test_quantized import codes, scales
from tests.support import check, check_node, model, node, normal, op_types


def check_product(feeds, constants):
    given = {name: one.astype(np.int32) for name, one in (feeds | constants).items()}
    a_zero = given.get("az", np.int32(0))
    a = given["a"] - (a_zero[:, None] if a_zero.ndim == 1 else a_zero)
    inputs = " ".join(name if name in given else "-" for name in ("a", "b", "az", "bz"))
    proto = model(node("MatMulInteger", inputs), feeds, "y", constants)
    check(proto, feeds, want=[a @ (given["b"] - given.get("bz", 0))], native=True)


@pytest.mark.parametrize(
    "sizes", [(1, 1, 1), (1, 64, 300), (15, 101, 45), (4, 3, 16), (150, 1030, 33)]
)
@pytest.mark.parametrize("a_type", [np.uint8, np.int8])
@pytest.mark.parametrize("b_type", [np.uint8, np.int8])
def test_products_are_exact(sizes, a_type, b_type):
    rows, depth, columns = sizes
    a, b = {"a": codes(a_type, rows, depth)}, {"b": codes(b_type, depth, columns)}
    check_product(a, b)
    check_product(a | {"az": codes(a_type)}, b | {"bz": codes(b_type, columns)})
    check_product(a | b | {"az": codes(a_type, rows), "bz": codes(b_type)}, {})


@pytest.mark.parametrize(
    ("a", "b"),
    [((2, 3, 5, 9), (3, 9, 20)), ((5, 9), (2, 9, 4)), ((9,), (2, 9, 4)), ((2, 5, 9), (9,))],
)
def test_batches_and_vectors(a, b):
    left = {"a": codes(np.uint8, *a), "az": codes(np.uint8)}
    right = {"b": codes(np.int8, *b), "bz": codes(np.int8)}
    check_product(left, right)
    check_product(left | right, {})


@pytest.mark.parametrize("weight", [-128, -65, -64, 64, 65, 127])
@pytest.mark.parametrize(("dtype", "middle"), [(np.int8, 0), (np.uint8, 128)])
def test_extremes_do_not_saturate(weight, dtype, middle, monkeypatch):
    monkeypatch.setattr(integer_products, "ONE_MULTIPLIER", ())
    b = np.full((70, 19), weight + middle, dtype)
    check_product({"a": np.full((7, 70), 255, np.uint8)}, {"b": b})


def test_seven_bit_weights(monkeypatch):
    monkeypatch.setattr(integer_products, "ONE_MULTIPLIER", ())
    left = {"a": codes(np.uint8, 15, 101), "az": codes(np.uint8)}
    check_product(left, {"b": codes(np.int8, 101, 45) // 2, "bz": codes(np.int8, 45)})


def test_shared_weights_with_different_zero_points():
    nodes = [node("MatMulInteger", "a b - one", "p"), node("MatMulInteger", "a b - two", "q")]
    feeds = {"a": codes(np.uint8, 3, 8)}
    constants = {"b": codes(np.uint8, 8, 5), "one": np.uint8(1), "two": np.uint8(2)}
    check(model(nodes, feeds, "p q", constants), feeds, native=True)


_X86 = Target("x86_64-unknown-linux-gnu", "x86-64", "", 16, 16)


@pytest.mark.parametrize(
    ("target", "paired", "instruction"),
    [
        (_X86, True, "pmaddwd"),
        (replace(_X86, features="+avx2,+ssse3", vector_bytes=32), False, "vpmaddubsw"),
        (replace(_X86, features="+avx2,+avxvnni", vector_bytes=32), False, "vpdpbusd"),
        (Target(_X86.triple, "x86-64", "+avx512bw", 64, 32), True, "vpmaddwd"),
        (Target(_X86.triple, "x86-64", "+avx512bw,+avx512vnni", 64, 32), False, "vpdpbusd"),
        (AARCH64, True, "smull"),
    ],
)
def test_instructions_of_other_processors(target, paired, instruction):
    generate = functools.partial(integer_multiply.__wrapped__, paired=paired)
    assert instruction in compiler.assembly(generate, target)


@pytest.mark.parametrize(("b_shape", "columns"), [((40, 21), (21,)), ((2, 40, 21), ())])
def test_linear_product(b_shape, columns):
    constants = {"as": scales(), "az": np.uint8(120), "b": codes(np.uint8, *b_shape)}
    constants |= {"bs": scales(*columns), "bz": np.full(columns, 130, np.uint8)}
    constants |= {"s": np.float32(0.3), "z": np.uint8(100)}
    check_node("QLinearMatMul", {"a": codes(np.uint8, 2, 7, 40)}, constants, native=True)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.uint16])
def test_rounding_and_saturation(dtype):
    x = np.array([0.5, 1.5, 2.5, -0.5, -1.5, 300, -300, 1e30, -1e30, np.inf, -np.inf, np.nan], "f")
    limits = np.iinfo(dtype)
    want = np.nan_to_num(np.rint(x) + 3, nan=limits.min).clip(limits.min, limits.max)
    proto = model(
        node("QuantizeLinear", "x s z"), {"x": x}, "y", {"s": np.float32(1), "z": dtype(3)}
    )
    check(proto, {"x": x}, want=[want.astype(dtype)], native=True)


@pytest.mark.parametrize(("shape", "axis"), [((), 1), ((1,), 1), ((3,), 0), ((5,), 1), ((11,), -1)])
def test_parameters_that_are_fed(shape, axis):
    scale = {"scale": scales(*shape)}
    both = scale | {"zero": codes(np.int8, *shape)}
    for feeds in (scale, both):
        check_node("QuantizeLinear", {"x": normal(3, 5, 11)} | feeds, axis=axis, native=True)
        x = {"x": codes(np.int8, 3, 5, 11)}
        check_node("DequantizeLinear", x | feeds, axis=axis, native=True)


@pytest.mark.parametrize(
    "x",
    [normal(3, 67), abs(normal(5)) + 1, -abs(normal(64)), np.zeros(9, "f"), np.array(2, "f")],
)
def test_dynamic_quantization(x):
    proto = model(node("DynamicQuantizeLinear", "x", "y s z"), {"x": x}, "y s z")
    check(proto, {"x": x}, tolerance=0, native=True)


def test_dynamic_quantization_ignores_nan():
    x = np.array([np.nan, -51, 204, np.nan], "f")
    want = [np.array([0, 0, 255, 0], np.uint8), np.array(1, "f"), np.array(51, np.uint8)]
    proto = model(node("DynamicQuantizeLinear", "x", "y s z"), {"x": x}, "y s z")
    check(proto, {"x": x}, want=want, native=True)


def layer(*after, outputs="y", scale=(37,), bias=(37,)):
    nodes = [
        node("DynamicQuantizeLinear", "x", "q s z"),
        node("Mul", "s ws", "scale"),
        node("MatMulInteger", "q w z wz", "sums"),
        node("Cast", "sums", "real", to=1),
        node("Mul", "real scale", "scaled"),
        node("Add", "bias scaled", "biased"),
        *after,
    ]
    constants = {"w": codes(np.int8, 37, 37), "wz": codes(np.int8, 37)}
    constants |= {"ws": scales(*scale), "bias": normal(*bias)}
    return model(nodes, {"x": [2, "n", 37]}, outputs, constants)


def check_layer(proto):
    for length in (1, 5):
        feeds = {"x": normal(2, length, 37)}
        want = ReferenceEvaluator(proto).run(None, feeds)  # onnxruntime saturates on some CPUs
        session = check(proto, feeds, want=want, native=True)
    return op_types(session)


@pytest.mark.parametrize(
    "proto",
    [
        layer(node("Relu", "biased")),
        layer(node("Add", "biased x"), scale=()),
        layer(node("Relu", "biased"), bias=(2, 1, 37)),
        layer(node("QuantizeLinear", "biased s z")),
        layer(node("Cast", "biased", to=11)),
    ],
)
def test_a_layer_is_two_steps(proto):
    assert check_layer(proto) == ["DynamicQuantizeLinear", "ScaledProduct"]


@pytest.mark.parametrize(
    ("proto", "left"),
    [
        (layer(outputs="biased sums"), "MatMulInteger"),
        (layer(outputs="biased scale"), "Mul"),
        (layer(outputs="biased scaled"), "Add"),
        (layer(outputs="biased", bias=(3, 1, 1, 37)), "Add"),
    ],
)
def test_near_misses(proto, left):
    assert left in check_layer(proto)


def test_a_new_length_compiles_nothing():
    session = dataflow.InferenceSession(layer(node("Add", "biased x")), engine="native")
    session.run(None, {"x": normal(2, 3, 37)})
    count = len(compiler.compiled)
    for length in (1, 2, 40):
        session.run(None, {"x": normal(2, length, 37)})
    assert len(compiler.compiled) == count


def test_a_round_trip_joins_the_product_before_it():
    nodes = [
        node("MatMul", "x w", "product"),
        node("QuantizeLinear", "product s z", "q"),
        node("DequantizeLinear", "q s z"),
    ]
    feeds = {"x": np.rint(normal(4, 6))}
    constants = {"w": np.rint(normal(6, 9)), "s": scales(9), "z": codes(np.int8, 9)}
    session = check(model(nodes, feeds, "y", constants), feeds, native=True)
    assert op_types(session) == ["MatMul+Quantize+Dequantize"]


@pytest.mark.parametrize(("shape", "axis"), [((), 0), ((50,), 0), ((12,), 1)])
@pytest.mark.parametrize("gather_axis", [0, -1])
def test_a_table_stays_quantized(shape, axis, gather_axis):
    nodes = [
        node("DequantizeLinear", "codes s z", "table", axis=axis),
        node("Gather", "table ids", axis=gather_axis),
    ]
    constants = {"codes": codes(np.int8, 50, 12), "s": scales(*shape), "z": codes(np.int8, *shape)}
    feeds = {"ids": np.array([[3, -1, 3], [0, 7, 11]])}
    session = check(model(nodes, feeds, "y", constants), feeds, native=True)
    assert [one.dtype for one in session.graph.constants.values() if one.size == 600] == [np.int8]
    check(model(nodes, feeds, "y table", constants), feeds)
