from dataclasses import replace

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import dataflow
from dataflow.native.codegen.target import AARCH64, Target
from dataflow.native.jit import compiler
from dataflow.native.kernels.quantized import methods
from dataflow.native.kernels.quantized.methods import Method
from dataflow.native.kernels.quantized.tiles import multiply_byte_tiles
from tensor_map.memory.weights import WeightStore
from tests.nodes.quantized.test_quantized import codes, scales
from tests.support import check, check_node, check_sizes, model, node, normal, op_types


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
@pytest.mark.parametrize(("a_type", "b_type"), [(np.uint8, np.int8), (np.int8, np.uint8)])
@pytest.mark.usefixtures("method")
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
def test_extremes_do_not_saturate(weight, dtype, middle, method):
    b = np.full((70, 19), weight + middle, dtype)
    check_product({"a": np.full((7, 70), 255, np.uint8)}, {"b": b})


def test_seven_bit_weights(method):
    left = {"a": codes(np.uint8, 15, 101), "az": codes(np.uint8)}
    check_product(left, {"b": codes(np.int8, 101, 45) // 2, "bz": codes(np.int8, 45)})


def test_shared_weights_with_different_zero_points():
    nodes = [node("MatMulInteger", "a b - one", "p"), node("MatMulInteger", "a b - two", "q")]
    feeds = {"a": codes(np.uint8, 3, 8)}
    constants = {"b": codes(np.uint8, 8, 5), "one": np.uint8(1), "two": np.uint8(2)}
    check(model(nodes, feeds, "p q", constants), feeds, native=True)


_X86 = Target("x86_64-unknown-linux-gnu", "x86-64", "", 16, 16)


@pytest.mark.parametrize(
    ("target", "method", "instruction"),
    [
        (_X86, Method.PAIRED, "pmaddwd"),
        (replace(_X86, features="+avx2,+ssse3", vector_bytes=32), Method.SEVEN_BIT, "vpmaddubsw"),
        (replace(_X86, features="+avx2,+avxvnni", vector_bytes=32), Method.DOT, "vpdpbusd"),
        (Target(_X86.triple, "x86-64", "+avx512bw,+avx512vnni", 64, 32), Method.DOT, "vpdpbusd"),
        (AARCH64, Method.PAIRED, "smull"),
        (replace(AARCH64, features="+neon,+dotprod"), Method.SIGNED_DOT, "sdot"),
    ],
)
def test_instructions_of_other_processors(target, method, instruction):
    assert methods.choose_method(target, np.full(4, 64, np.int8), WeightStore()) is method
    variant = {"method": method, "vectors": 1}

    def generate(k):
        multiply_byte_tiles.generate(
            k, **multiply_byte_tiles.signature.receive(k, variant, ()), **variant
        )

    assert instruction in compiler.assembly(generate, target)


@pytest.mark.parametrize(("b_shape", "columns"), [((40, 21), (21,)), ((2, 40, 21), ())])
def test_linear_product(b_shape, columns):
    constants = {"as": scales(), "az": np.uint8(120), "b": codes(np.uint8, *b_shape)}
    constants |= {"bs": scales(*columns), "bz": np.full(columns, 130, np.uint8)}
    constants |= {"s": np.float32(0.3), "z": np.uint8(100)}
    check_node("QLinearMatMul", {"a": codes(np.uint8, 2, 7, 40)}, constants, native=True)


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


def test_new_lengths_plan_nothing():
    feeds = [{"x": normal(2, length, 37)} for length in (70, 69, 68, 41, 66)]
    check_sizes(layer(node("Add", "biased x")), feeds[:3], feeds[3:])


@pytest.mark.parametrize(("dtype", "columns"), [(np.uint8, 64), (np.int8, 32)])
def test_requantizing_rounds_to_even_and_saturates(dtype, columns):
    nodes = [
        node("MatMulInteger", "a b", "sums"),
        node("Cast", "sums", "real", to=1),
        node("Mul", "real factors", "scaled"),
        node("QuantizeLinear", "scaled one zero"),
    ]
    factors = np.resize(np.float32([0.5, -0.5, 1e3, -1e3, 1e30, -1e30, np.nan]), columns)
    a, limits = np.uint8([[1], [3], [5], [255]]), np.iinfo(dtype)
    constants = {"b": np.ones((1, columns), np.int8), "factors": factors}
    constants |= {"one": np.float32(1), "zero": dtype(9)}
    want = np.nan_to_num(np.rint(a * factors) + 9, nan=limits.min).clip(limits.min, limits.max)
    check(model(nodes, {"a": a}, "y", constants), {"a": a}, want=[want.astype(dtype)], native=True)
