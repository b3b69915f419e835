import math

import numpy as np
import onnx
import pytest

import dataflow
from dataflow.native.codegen.formulas import RULES
from tests.support import ENGINES, assert_same, check, check_node, model, node, normal

SPECIAL = np.float32([np.nan, np.inf, -np.inf, 0, -0.0, 1, -1, 0.5, 2.5, 88, -88, 100, -100, 1e-30])
BINARY = "Add Sub Mul Div Mod Pow Max Min Sum Mean PRelu"
BINARY += " Equal Greater GreaterOrEqual Less LessOrEqual"
NOT_ON_FLOATS = "And Or Xor Not BitwiseAnd BitwiseOr BitwiseXor BitwiseNot Cast Where BitShift"


@pytest.mark.parametrize(
    "op_type", sorted(set(filter(onnx.defs.has, RULES)) - set(NOT_ON_FLOATS.split()))
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_kernels_agree_with_numpy_on_special_values(op_type, dtype):
    x = np.concatenate([SPECIAL, [-2, 3, -3], 3 * normal(20)]).astype(dtype)
    feeds = (
        {"a": np.tile(x, (len(x), 1)), "b": x[:, None]} if op_type in BINARY.split() else {"a": x}
    )
    proto = model(node(op_type, " ".join(feeds)), feeds, opset=24)
    got, want = (dataflow.InferenceSession(proto, engine=e).run(None, feeds) for e in ENGINES)
    assert_same(got, want)


@pytest.mark.parametrize(
    ("op_type", "exact", "limit"),
    [
        ("Exp", math.exp, 86),
        ("Tanh", math.tanh, 12),
        ("Erf", math.erf, 6),
        ("Sigmoid", lambda x: 1 / (1 + math.exp(-x)), 80),
    ],
)
def test_the_relative_error_is_bounded(op_type, exact, limit, engine):
    x = np.float32([*np.linspace(-limit, limit, 50_001), *np.geomspace(1e-20, 1, 1000)])
    session = dataflow.InferenceSession(model(node(op_type, "x"), {"x": x}), engine=engine)
    np.testing.assert_allclose(session.run(None, {"x": x})[0], [*map(exact, x.tolist())], 6e-7)


def test_a_product_stays_native_whatever_function_follows_it():
    nodes = [node("MatMul", "x w", "a"), node("Atan", "a", "b"), node("Shrink", "b")]
    check(
        model(nodes, {"x": [3, 5]}, constants={"w": normal(5, 9)}), {"x": normal(3, 5)}, native=True
    )


@pytest.mark.parametrize("exponent", [-1, 1, 2, 3, 4, 0.5, -0.5, 0.3])
def test_powers_with_a_constant_exponent(exponent):
    check_node("Pow", {"x": 3 * normal(19)}, {"p": np.float32(exponent)}, native=True)


def test_whole_powers_of_integers():
    check_node("Pow", {"x": np.arange(-9, 9)}, {"p": np.int64(3)}, native=True)


def test_erf_in_float64():
    x = np.linspace(-7, 7, 10_001)
    (got,) = dataflow.InferenceSession(model(node("Erf", "x"), {"x": x})).run(None, {"x": x})
    np.testing.assert_allclose(got, [*map(math.erf, x)], 1e-14, 1e-16)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64])
@pytest.mark.parametrize(
    ("left", "right"),
    [((), ()), ((19,), ()), ((3, 1), (1, 21)), ((2, 1, 5, 1), (3, 1, 9)), ((2, 3, 1), (3, 1))],
)
def test_broadcasting(left, right, dtype):
    feeds = {"a": np.array(9 * normal(*left), dtype), "b": np.array(9 * normal(*right), dtype)}
    check_node("Sub", feeds, native=True)


@pytest.mark.parametrize("to", [1, 2, 3, 5, 6, 7, 9, 11, 13])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.uint8, np.int64, bool])
def test_casts(dtype, to):
    check_node("Cast", {"x": (np.abs(normal(37)) * 3).astype(dtype)}, to=to, native=True)


def test_where():
    check_node("Where", {"c": normal(3, 1) > 0, "a": normal(3, 11), "b": normal(11)}, native=True)


def test_log_is_accurate_from_the_least_float_to_the_greatest():
    x = np.float32([*np.geomspace(1e-45, 3e38, 20_001), *np.linspace(0.5, 2, 20_001)])
    (got,) = dataflow.InferenceSession(model(node("Log", "x"), {"x": x})).run(None, {"x": x})
    np.testing.assert_allclose(got, np.log(x, dtype=float), 2e-7)


@pytest.mark.parametrize("dtype", [np.int64, np.int8, np.uint32])
@pytest.mark.parametrize(
    ("op_type", "attributes"),
    [
        ("Div", {}),
        ("Mod", {}),
        ("Mod", {"fmod": 1}),
        ("BitShift", {"direction": "LEFT"}),
        ("BitShift", {"direction": "RIGHT"}),
    ],
)
def test_integer_kernels_agree_with_numpy_at_the_edges(op_type, attributes, dtype):
    if op_type == "BitShift":
        dtype = np.dtype(f"u{np.dtype(dtype).itemsize}")
    limits = np.iinfo(dtype)
    a = np.append(np.arange(-9, 70, 2).astype(dtype), np.array([limits.min, limits.max], dtype))
    feeds = {"a": a, "b": a[a != 0, None]}
    proto = model(node(op_type, "a b", **attributes), feeds)
    want = dataflow.InferenceSession(proto, engine="numpy").run(None, feeds)
    check(proto, feeds, want=want, native=True)


@pytest.mark.parametrize("op_type", ["Div", "Mod"])
def test_an_integer_divisor_of_zero_is_refused(op_type, engine):
    feeds = {"a": np.array([4, 5]), "b": np.array([2, 0])}
    nodes = [node(op_type, "a b", "c"), node("Add", "c a")]
    with pytest.raises(dataflow.ExecutionError, match="divided by zero"):
        dataflow.InferenceSession(model(nodes, feeds), engine=engine).run(None, feeds)


@pytest.mark.parametrize(("op_type", "exact"), [("Sin", np.sin), ("Cos", np.cos)])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 3e-7), (np.float64, 5e-16)])
def test_sines_are_accurate_near_their_zeros_and_far_away(op_type, exact, dtype, tolerance):
    quarter_turns = np.concatenate([np.arange(-9000, 9000), np.arange(9000, 660_000, 7)])
    near_zeros = quarter_turns * np.pi / 2 * np.array([[1], [1 + 4e-15]])
    x = dtype([-0.0, *np.linspace(-7, 7, 9001), *near_zeros.flat, *np.geomspace(1e-30, 1e38, 9001)])
    (got,) = dataflow.InferenceSession(model(node(op_type, "x"), {"x": x})).run(None, {"x": x})
    np.testing.assert_allclose(got, exact(x, dtype=float), tolerance)
    assert np.signbit(got[0]) == (op_type == "Sin")


def test_remainders_of_floats_are_exact():
    feeds = {"a": np.float32(np.geomspace(1e-3, 1e12, 999)), "b": normal(7, 1)}
    (got,) = dataflow.InferenceSession(model(node("Mod", "a b", fmod=1), feeds)).run(None, feeds)
    np.testing.assert_array_equal(got, np.fmod(*feeds.values()))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.uint16, np.int32])
def test_integers_that_are_divided_as_floats_come_out_exact(dtype):
    limits, draw = np.iinfo(dtype), np.random.default_rng(0)
    edges = [limits.min, limits.min + 1, limits.max - 1, limits.max, 1, 2, 3, 7]
    values = np.array([*edges, *draw.integers(limits.min, limits.max, 200)], dtype)
    feeds = {"a": values[:, None], "b": values[(values != 0) & (values != -1)]}
    a, b = (one.astype(np.int64) for one in feeds.values())
    want = [((a - np.fmod(a, b)) // b).astype(dtype), (a % b).astype(dtype)]
    nodes = [node("Div", "a b", "quotient"), node("Mod", "a b", "rest")]
    check(model(nodes, feeds, "quotient rest"), feeds, want=want, native=True)
