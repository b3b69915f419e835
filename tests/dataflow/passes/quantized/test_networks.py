"""Networks in which every layer stands between DequantizeLinear and QuantizeLinear."""

import numpy as np
import pytest

import dataflow
from tests.nodes.quantized.test_quantized import codes
from tests.support import ENGINES, check_sizes, model, node, normal, op_types, reference_session

SAME = {"pads": [1, 1, 1, 1]}


class Network:
    """Scales are powers of two, so that floats are exact and no order of operations matters."""

    def __init__(self, shape, dtype=np.uint8):
        self.shape, self.dtype = shape, dtype
        self.nodes, self.constants = [], {}
        self.x = self.rounded("x", 2**-5)

    def constant(self, value):
        self.constants[name := f"c{len(self.constants)}"] = value
        return name

    def add(self, op_type, *inputs, **attributes):
        self.nodes.append(node(op_type, " ".join(inputs), f"v{len(self.nodes)}", **attributes))
        return self.nodes[-1].output[0]

    def rounded(self, name, scale=2**-4, zero_point=101):
        zero_point = self.dtype(zero_point + np.iinfo(self.dtype).min)
        parameters = self.constant(np.float32(scale)), self.constant(zero_point)
        return self.add(
            "DequantizeLinear", self.add("QuantizeLinear", name, *parameters), *parameters
        )

    def weights(self, *shape, axis=0):
        scale = 2.0 ** -(9 + np.arange(shape[axis], dtype=np.float32) % 2)
        parts = (codes(np.int8, *shape), scale.astype(np.float32))
        return self.add("DequantizeLinear", *map(self.constant, parts), axis=axis)

    def bias(self, count):
        parts = (codes(np.int8, count).astype(np.int32), np.float32(2**-8))
        return self.add("DequantizeLinear", *map(self.constant, parts))

    def conv(self, x, *shape, **attributes):
        return self.add("Conv", x, self.weights(*shape), self.bias(shape[0]), **attributes)

    def model(self, y, shape=None):
        nodes = [*self.nodes, node("Identity", y)]
        return model(nodes, {"x": shape or list(self.shape)}, "y", self.constants)

    def check(self, y):
        proto, feeds = self.model(y), {"x": normal(*self.shape)}
        (want,) = reference_session(proto).run(None, feeds)
        assert len(np.unique(want)) > 4
        for engine in ENGINES:
            session = dataflow.InferenceSession(proto, engine=engine)
            np.testing.assert_array_equal(session.run(None, feeds)[0], want, strict=True)
        return [one for one in op_types(session) if not one.endswith(("Identity", "Transpose"))]


def residual_block(net):
    first = net.rounded(net.add("Relu", net.conv(net.x, 16, 3, 3, 3, **SAME)))
    pooled = net.rounded(net.add("MaxPool", first, kernel_shape=[2, 2], strides=[2, 2]))
    middle = net.rounded(net.conv(pooled, 16, 1, 3, 3, group=16, **SAME), 2**-6)
    last = net.rounded(net.conv(middle, 16, 16, 1, 1), 2**-6)
    return net.rounded(net.add("Add", last, pooled), 2**-3, 30)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_a_residual_block_stays_in_bytes(dtype):
    net = Network((2, 3, 8, 10), dtype)
    layers = ["Quantize", "ScaledConv", "ChannelsLastMaxPool", "ScaledConv", "ScaledConv"]
    assert net.check(residual_block(net)) == layers


def test_new_image_sizes_plan_nothing():
    net = Network((2, 3, 8, 10))
    proto = net.model(residual_block(net), ["n", 3, "height", "width"])
    sizes = [(2, 40, 44), (3, 38, 42), (2, 30, 36), (2, 33, 35), (3, 31, 29)]
    feeds = [{"x": normal(count, 3, *image)} for count, *image in sizes]
    check_sizes(proto, feeds[:3], feeds[3:])


def test_concat_and_average_pool_stay_in_bytes():
    net = Network((1, 8, 6, 6))
    branches = [net.rounded(net.conv(net.x, n, 8, 1, 1), 2**-n) for n in (4, 5)]
    joined = net.rounded(net.add("Concat", *branches, axis=1))
    pooled = net.rounded(net.add("AveragePool", joined, kernel_shape=[2, 2]))
    layers = ["Quantize", "ScaledConv", "ScaledConv", "Concat", "ScaledConv"]
    assert net.check(pooled) == layers


def test_an_average_of_fewer_taps_at_the_edge_is_left_to_floats():
    net = Network((1, 8, 6, 6))
    pooled = net.add("AveragePool", net.x, kernel_shape=[2, 2], **SAME)
    assert "ScaledConv" not in net.check(net.rounded(pooled))


def test_padding_and_moves_work_on_codes():
    net = Network((1, 8, 6, 6))
    padded = net.add("Pad", net.x, net.constant(np.array([0, 0, 1, 0, 0, 0, 0, 2])))
    flat = net.rounded(net.add("Flatten", padded), 2**-5)
    product = net.add("MatMul", flat, net.weights(8 * 7 * 8, 20, axis=1))
    assert net.check(product) == ["Quantize", "Pad", "Flatten", "ScaledProduct"]


def test_gemm_with_its_options():
    net = Network((5, 24))
    y = net.add("Gemm", net.x, net.weights(9, 24), net.bias(9), transB=1, alpha=0.5, beta=2.0)
    assert net.check(net.rounded(y)) == ["Quantize", "ScaledProduct"]


def test_float_weights_that_training_left():
    net = Network((5, 24))
    weights = net.add("Transpose", net.rounded(net.constant(normal(9, 24))))
    assert net.check(net.add("MatMul", net.x, weights)) == ["Quantize", "ScaledProduct"]


def test_scales_along_the_depth_are_left_to_floats():
    net = Network((5, 24))
    assert "ScaledProduct" not in net.check(net.add("MatMul", net.x, net.weights(24, 9, axis=0)))


def test_a_gate_for_each_image_and_channel():
    net = Network((2, 8, 4, 4))
    gate = net.rounded(net.add("GlobalMaxPool", net.x))
    assert "ScaledConv" in net.check(net.rounded(net.add("Mul", net.conv(net.x, 8, 8, 1, 1), gate)))


def test_a_residual_that_the_convolution_also_reads_is_not_written_over():
    net = Network((1, 16, 12, 12))
    first = net.rounded(net.conv(net.x, 80, 16, 1, 1))
    second = net.rounded(net.conv(first, 80, 80, 1, 1))
    total = net.rounded(net.add("Add", second, first))
    assert net.check(net.conv(total, 16, 80, 1, 1)) == ["Quantize", *["ScaledConv"] * 3]
