import numpy as np
import pytest

import dataflow
from dataflow.native.jit import compiler
from tests.support import assert_same, check, check_node, model, node, normal

SAME = {"pads": [1, 1, 1, 1]}
CONVOLUTIONS = [
    *(((2, 5, 7, 6), (filters, 5, 3, 3), SAME) for filters in (1, 3, 8, 13, 16, 24, 40, 70)),
    ((1, 3, 70, 61), (8, 3, 3, 3), {"strides": [2, 2], **SAME}),
    ((2, 17, 40, 23), (16, 17, 3, 2), {"dilations": [2, 3], "pads": [3, 0, 1, 4]}),
    ((2, 20, 30, 21), (19, 20, 1, 1), {}),
    ((1, 16, 9, 9), (16, 16, 1, 1), {"strides": [2, 2]}),
    ((1, 16, 3, 3), (16, 16, 1, 1), {"pads": [2, 0, 0, 3]}),
    ((1, 4, 2, 1), (8, 4, 7, 5), {"pads": [3, 2, 3, 2]}),
    ((1, 4, 2, 3), (8, 4, 2, 2), {"dilations": [5, 4], "pads": [2, 3, 2, 4]}),
    ((1, 4, 1, 1), (8, 4, 1, 1), {"strides": [3, 3], "pads": [2, 2, 2, 2]}),
    ((3, 64, 1, 1), (72, 64, 1, 1), {}),
    ((2, 12, 6, 7), (27, 4, 3, 3), {"group": 3, **SAME}),
    ((1, 6, 6, 7), (12, 1, 3, 3), {"group": 6}),
    ((2, 19, 20, 17), (19, 1, 3, 3), {"group": 19, **SAME}),
    ((1, 3, 9, 9), (3, 1, 5, 5), {"group": 3, "strides": [2, 2], "auto_pad": "SAME_LOWER"}),
    ((1, 1, 640), (66, 1, 256), {"strides": [128]}),
    ((2, 2, 3000), (8, 2, 5), {"pads": [4, 2]}),
    ((1, 33, 4), (64, 33, 3), {"pads": [1, 1], "strides": [2]}),
    ((2, 32, 1), (40, 32, 3), {"pads": [1, 1]}),
    ((2, 24, 50), (24, 1, 4), {"group": 24, "pads": [3, 0]}),
    ((1, 40, 5, 9), (40, 1, 2, 3), {"group": 40, "dilations": [7, 2], "pads": [4, 3, 4, 6]}),
    ((2, 3, 5, 6, 7), (16, 3, 3, 2, 3), {"pads": [1, 0, 1, 2, 1, 0], "strides": [2, 1, 1]}),
    ((1, 16, 4, 3, 9), (16, 1, 3, 3, 3), {"group": 16, "pads": [2] * 6, "dilations": [2, 1, 1]}),
    ((2, 16, 3, 4, 5), (16, 16, 1, 1, 1), {}),
    ((2, 32, 90), (1, 32, 7), {"pads": [3, 3]}),
    ((2, 16, 333), (32, 16, 5), {"pads": [6, 6], "dilations": [3]}),
    ((1, 32, 1, 90), (32, 32, 1, 7), {"pads": [0, 3, 0, 3]}),
    ((2, 32, 21, 17), (40, 32, 3, 3), SAME),
    ((1, 35, 12, 14), (33, 35, 3, 3), {}),
    ((1, 32, 1, 70), (32, 32, 3, 3), {"pads": [0, 4, 2, 1]}),
]


def with_channels_last(nodes, shape, constants, inputs=()):
    """`nodes` read `x`, which is fed with its channels last."""
    rank = len(shape)
    feeds = {"fed": normal(shape[0], *shape[2:], shape[1]), **dict(inputs)}
    first = node("Transpose", "fed", "x", perm=[0, rank - 1, *range(1, rank - 1)])
    return model([first, *nodes], feeds, "y", constants), feeds


@pytest.mark.parametrize(("x", "weights", "attributes"), CONVOLUTIONS)
def test_conv(x, weights, attributes):
    constants = {"w": normal(*weights) / 16, "b": normal(weights[0])}
    check_node("Conv", {"x": normal(*x)}, constants, native=True, **attributes)
    conv = node("Conv", "x w", **attributes)
    check(*with_channels_last([conv], x, constants), native=True)


@pytest.mark.parametrize(("x", "weights", "attributes"), CONVOLUTIONS[3::3])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_conv_without_passes(x, weights, attributes, dtype):
    feeds, constants = {"x": normal(*x, dtype=dtype)}, {"w": normal(*weights, dtype=dtype) / 16}
    proto = model(node("Conv", "x w", **attributes), feeds, "y", constants)
    got, want = (
        dataflow.InferenceSession(proto, engine=engine, optimize=False).run(None, feeds)
        for engine in ("native", "numpy")
    )
    assert_same(got, want, 1e-5 if dtype is np.float32 else 1e-12)


@pytest.mark.parametrize(("filters", "group"), [(1, 1), (12, 1), (33, 1), (32, 32)])
@pytest.mark.parametrize(
    "shape", [(), (2, -1, 40, 30), (1, -1, 1, 1), (2, -1, 1, 1), (2, 1, 40, 30), (1, 1, 40, 1)]
)
def test_epilogue(shape, filters, group):
    conv = node("Conv", "x w", "c", group=group, **SAME)
    nodes = [conv, node("Add", "c other", "s"), node("Tanh", "s")]
    other = {"other": normal(*(filters if size < 0 else size for size in shape))}
    constants = {"w": normal(filters, 32 // group, 3, 3) / 16}
    check(*with_channels_last(nodes, (2, 32, 40, 30), constants, other), native=True)


@pytest.mark.parametrize(
    ("op_type", "extra"),
    [("MaxPool", {}), ("AveragePool", {}), ("AveragePool", {"count_include_pad": 1})],
)
@pytest.mark.parametrize(
    ("shape", "window"),
    [
        ((2, 16, 40, 38), {"kernel_shape": [2, 2], "strides": [2, 2]}),
        ((1, 21, 5, 5), {"kernel_shape": [5, 5], "pads": [2, 2, 2, 2]}),
        ((2, 3, 8, 9), {"kernel_shape": [3, 2], "strides": [2, 2], "ceil_mode": 1}),
        ((1, 16, 5, 4, 6), {"kernel_shape": [3, 2, 2], "strides": [2, 2, 1], "pads": [1] * 6}),
        ((2, 1, 30), {"kernel_shape": [3], "dilations": [2], "pads": [2, 1]}),
    ],
)
def test_pools(op_type, extra, shape, window):
    check_node(op_type, {"x": normal(*shape)}, native=True, **window, **extra)
    nodes = [node(op_type, "x", "p", **window, **extra), node("Neg", "p")]
    check(*with_channels_last(nodes, shape, {}), native=True)


def test_a_nan_reaches_only_its_own_windows():
    x = np.ones((1, 2, 4, 4), np.float32)
    x[0, 1, 0, 0] = np.nan
    nodes = [node("Conv", "x w", "c", **SAME), node("MaxPool", "c", kernel_shape=[2, 2])]
    want = np.full((1, 8, 3, 3), 18, np.float32)
    want[..., :2, :2] = np.nan
    proto = model(nodes, {"x": x}, "y", {"w": np.ones((8, 2, 3, 3), np.float32)})
    check(proto, {"x": x}, want=[want], native=True)


@pytest.mark.parametrize("rank", [1, 2])
@pytest.mark.parametrize("optimize", [True, False])
def test_a_new_size_compiles_nothing(rank, optimize):
    nodes = [
        node("Conv", "x w", "c", pads=[1] * 2 * rank),
        node("Relu", "c", "r"),
        node("AveragePool", "r", kernel_shape=[1] * rank),
    ]
    inputs, constants = {"x": ["n", 16, *"hw"[:rank]]}, {"w": normal(112, 16, *[3] * rank)}
    session = dataflow.InferenceSession(model(nodes, inputs, "y", constants), optimize=optimize)
    session.run(None, {"x": normal(1, 16, *[9] * rank)})
    count = len(compiler.compiled)
    for size in (1, 2, 4, 30):
        session.run(None, {"x": normal(2, 16, *[size] * rank)})
    assert len(compiler.compiled) == count


@pytest.mark.parametrize(
    ("x", "weights", "attributes"), [*CONVOLUTIONS[8:11], CONVOLUTIONS[18], CONVOLUTIONS[-3]]
)
def test_threads_share_the_rows(x, weights, attributes):
    feeds = {"x": normal(3, x[1], 101, 67)}
    nodes = [node("Conv", "x w", "c", **attributes), node("Relu", "c")]
    proto = model(nodes, feeds, "y", {"w": normal(*weights)})
    alone, shared = (dataflow.InferenceSession(proto, threads=n).run(None, feeds) for n in (1, 2))
    assert_same(shared, alone, 0)


@pytest.mark.parametrize(("taps", "stride"), [(7, 1), (9, 2), (13, 1), (15, 1), (17, 1)])
def test_large_depthwise_windows(taps, stride):
    constants = {"w": normal(20, 1, taps, taps) / taps}
    geometry = {"group": 20, "pads": [taps // 2] * 4, "strides": [stride] * 2}
    check_node("Conv", {"x": normal(1, 20, 33, 45)}, constants, native=True, **geometry)
