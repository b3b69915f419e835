import numpy as np
import pytest

import dataflow
from dataflow.native.kernels.matmul.panels import pack_narrowest
from tensor_map.memory.weights import WeightStore
from tests.support import check, check_node, check_sizes, model, node, normal


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("depth", "columns"), [(1, 1), (3, 5), (16, 16), (7, 64), (33, 150)])
def test_packed_weights_at_every_count_of_rows(dtype, depth, columns):
    constants = {"w": normal(depth, columns, dtype=dtype), "b": normal(columns, dtype=dtype)}
    proto = model(node("Gemm", "x w b"), {"x": (dtype, ["n", depth])}, constants=constants)
    feeds = [{"x": normal(rows, depth, dtype=dtype)} for rows in (*range(1, 14), 100)]
    check(proto, *feeds, native=True)


@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((5,), (5,)),
        ((5,), (2, 5, 3)),
        ((2, 3, 5), (5,)),
        ((2, 3, 5), (5, 19)),
        ((2, 1, 7, 5), (3, 5, 17)),
        ((7, 5), (2, 3, 5, 33)),
    ],
)
def test_matmul_broadcasts(left, right, constant):
    a, b = {"a": normal(*left)}, {"b": normal(*right, seed=1)}
    check_node("MatMul", *((a, b) if constant else (a | b,)), native=True)


@pytest.mark.parametrize("c", [(), (9,), (4, 1), (4, 9)])
@pytest.mark.parametrize(("turn_a", "turn_b"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_gemm_with_every_option(turn_a, turn_b, c):
    feeds = {
        "a": normal(*((6, 4) if turn_a else (4, 6))),
        "b": normal(*((9, 6) if turn_b else (6, 9))),
        "c": normal(*c),
    }
    check_node("Gemm", feeds, transA=turn_a, transB=turn_b, alpha=0.5, beta=2.0, native=True)


@pytest.mark.parametrize("activation", ["Relu", "Tanh"])
def test_an_activation_keeps_nan(activation):
    nodes = [node("MatMul", "x w", "p"), node(activation, "p")]
    x = normal(8, 5)
    x[3, 0] = np.nan
    check(model(nodes, {"x": x}, constants={"w": normal(5, 21)}), {"x": x}, native=True)


def test_a_deep_product_adds_its_bias_once_and_rectifies_at_the_end():
    constants = {"w": normal(2100, 21) / 16, "b": normal(21)}
    nodes = [node("Gemm", "x w b", "p"), node("Relu", "p")]
    proto = model(nodes, {"x": ["n", 2100]}, constants=constants)
    check(proto, *[{"x": normal(rows, 2100)} for rows in (1, 9)], native=True)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("fitting", ["bfloat16", "float16", "float32", "all but one"])
def test_weights_are_stored_in_16_bits_only_if_all_fit(fitting, transposed):
    depth, columns = 1101, 75
    weights = normal(depth, columns) / 16
    weights = weights.astype("bfloat16" if fitting == "all but one" else fitting).astype(np.float32)
    if fitting == "all but one":
        weights[-1, -1] = 1 + 2**-20
    panels = pack_narrowest(WeightStore(), np.asfortranarray(weights) if transposed else weights)
    assert panels.dtype == ("float32" if fitting == "all but one" else fitting)
    unpacked = panels.swapaxes(0, 1).reshape(depth, -1).astype(np.float32)
    np.testing.assert_array_equal(unpacked[:, :columns], weights)
    assert not unpacked[:, columns:].any()
    constants = {"w": weights.T if transposed else weights, "b": normal(columns)}
    proto = model(node("Gemm", "x w b", transB=transposed), {"x": ["n", depth]}, "y", constants)
    check(proto, *[{"x": normal(rows, depth)} for rows in (1, 3, 11, 50)], native=True)


@pytest.mark.parametrize("rows", [1, 5])
def test_a_very_long_sum_does_not_drift(rows):
    feeds = {"a": np.full((rows, 300_000), 0.1, np.float32), "b": np.ones(300_000, np.float32)}
    want = [np.full(rows, 30_000, np.float32)]
    check(model(node("MatMul", "a b"), feeds), feeds, want=want, tolerance=1e-4)


def test_new_sizes_need_no_new_plan():
    nodes = [
        node("MatMul", "x w", "p"),
        node("Transpose", "p", "t", perm=[0, 2, 1]),
        node("MatMul", "p t", "s"),
        node("MatMul", "s x"),
    ]
    proto = model(nodes, {"x": ["batch", "n", 5]}, constants={"w": normal(5, 40) / 8})
    feeds = [{"x": normal(*sizes, 5)} for sizes in ((2, 3), (3, 4), (2, 7), (4, 33), (5, 2))]
    check_sizes(proto, feeds[:2], feeds[2:], tolerance=1e-4)


def test_constants_with_no_depth_give_zeros():
    proto = model(node("MatMul", "a b"), constants={"a": normal(2, 0), "b": normal(0, 3)})
    assert not dataflow.InferenceSession(proto, optimize=False).run(None, {})[0].any()
