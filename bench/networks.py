"""Neural networks with seeded random weights, laid out as exporters write them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


class Network:
    """Call it with an operator and its inputs, names or constants, to add a node."""

    def __init__(self, dtype: Any = np.float32, **inputs: Sequence[int | str]) -> None:
        self.dtype = np.dtype(dtype)
        self.inputs = inputs
        self.integer_inputs: dict[str, Sequence[int | str]] = {}
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.random = np.random.default_rng(0)

    def __call__(
        self,
        op_type: str,
        *inputs: Any,
        outputs: int = 1,
        names: Sequence[str] = (),
        **attributes: Any,
    ) -> Any:
        given = [one if isinstance(one, str) else self.constant(one) for one in inputs]
        made = names or [f"{op_type}{len(self.nodes)}_{index}" for index in range(outputs)]
        self.nodes.append(helper.make_node(op_type, given, made, **attributes))
        return made[0] if len(made) == 1 else made

    def weights(self, *shape: int, fan_in: int = 100) -> np.ndarray:
        return (self.random.normal(size=shape) / math.sqrt(fan_in)).astype(self.dtype)

    def dense(self, x: str, inputs: int, outputs: int) -> str:
        product = self("MatMul", x, self.weights(inputs, outputs, fan_in=inputs))
        return self("Add", product, self.weights(outputs))

    def convolution(
        self, x: str, inputs: int, outputs: int, size: int, stride: int = 1, gain: float = 1
    ) -> str:
        weights = gain * self.weights(outputs, inputs, size, size, fan_in=inputs * size * size // 2)
        window = {"kernel_shape": [size] * 2, "pads": [size // 2] * 4, "strides": [stride] * 2}
        return self("Conv", x, weights, self.weights(outputs), **window)

    def serialize(self, *outputs: str) -> bytes:
        def declare(name: str, shape: Sequence[int | str] | None) -> Any:
            code = helper.np_dtype_to_tensor_dtype(self.dtype)
            return helper.make_tensor_value_info(name, code, shape)

        inputs = [declare(name, shape) for name, shape in self.inputs.items()]
        for name, shape in self.integer_inputs.items():
            inputs.append(helper.make_tensor_value_info(name, TensorProto.INT64, shape))
        results = [declare(name, None) for name in outputs]
        graph = helper.make_graph(self.nodes, "bench", inputs, results, self.constants)
        opsets = [helper.make_opsetid("", 20), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=9).SerializeToString()

    def constant(self, value: Any) -> str:
        array = np.asarray(value, self.dtype if isinstance(value, float) else None)
        self.constants.append(numpy_helper.from_array(array, f"constant{len(self.constants)}"))
        return self.constants[-1].name


def perceptron(widths: Sequence[int], activation: str) -> bytes:
    net, x = Network(x=["batch", widths[0]]), "x"
    for layer, (inputs, outputs) in enumerate(itertools.pairwise(widths)):
        x = net(activation, x) if layer else x
        weights = net.weights(outputs, inputs, fan_in=inputs)
        x = net("Gemm", x, weights, net.weights(outputs), transB=1)
    return net.serialize(x)


def lstm(features: int, hidden: int) -> bytes:
    state = [1, "batch", hidden]
    net = Network(x=["steps", "batch", features], h=state, c=state)
    weights = [net.weights(1, 4 * hidden, size, fan_in=size) for size in (features, hidden)]
    given = ("x", *weights, net.weights(1, 8 * hidden), "", "h", "c")
    _, h, c = net("LSTM", *given, outputs=3, hidden_size=hidden)
    return net.serialize(net.dense(h, hidden, 8), h, c)


def classifier(side: int) -> bytes:
    net, x = Network(x=["batch", 1, side, side]), "x"
    for inputs, outputs in ((1, 8), (8, 16)):
        x = net("Relu", net.convolution(x, inputs, outputs, 3))
        x = net("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])
    return net.serialize(net("Softmax", net.dense(net("Flatten", x), side * side, 10)))


def detector(side: int) -> bytes:
    """Strided stages with split residual blocks and SiLU, then an upsampling head."""
    net, x, stages = Network(x=[1, 3, side, side]), "x", []

    def unit(x: str, *sizes: int) -> str:
        y = net.convolution(x, *sizes)
        return net("Mul", y, net("Sigmoid", y))

    x = unit(x, 3, 16, 3, 2)
    for width in (16, 32, 64):
        both = unit(unit(x, width, 2 * width, 3, 2), 2 * width, 2 * width, 1)
        kept, changed = net("Split", both, outputs=2, axis=1, num_outputs=2)
        block = net("Add", changed, unit(unit(changed, width, width, 3), width, width, 3))
        x = unit(net("Concat", kept, changed, block, axis=1), 3 * width, 2 * width, 1)
        stages.append(x)
    larger = net("Resize", x, "", np.float32([1, 1, 2, 2]), mode="nearest")
    head = unit(net("Concat", larger, stages[1], axis=1), 192, 64, 1)
    return net.serialize(net.convolution(head, 64, 24, 1))


def suppressing_detector(side: int, classes: int) -> bytes:
    """A small backbone, then SSD's ending: each class has its own threshold and suppression."""
    net, x = Network(x=[1, 3, side, side]), "x"
    for inputs, outputs in ((3, 16), (16, 32), (32, 32)):
        x = net("Relu", net.convolution(x, inputs, outputs, 3, 2))

    def head(width: int) -> str:
        """A row for each cell of the last feature map."""
        return net("Transpose", net("Reshape", net.convolution(x, 32, width, 3), [width, -1]))

    cells = np.indices((side // 8, side // 8)).reshape(2, -1).T
    anchors = np.float32(np.hstack([cells - 2, cells + 2]))
    boxes, chances = net("Add", head(4), anchors), net("Softmax", head(classes))
    found = []
    for label in range(classes):
        scores = net("Gather", chances, label, axis=1)
        likely = net("Reshape", net("NonZero", net("Greater", scores, 3 / classes)), [-1])
        candidates, scores = net("Gather", boxes, likely), net("Gather", scores, likely)
        batched = net("Unsqueeze", candidates, [0]), net("Unsqueeze", scores, [0, 1])
        kept = net(
            "Gather", net("NonMaxSuppression", *batched, [100], np.float32([0.5])), 2, axis=1
        )
        found.append((net("Gather", candidates, kept), net("Gather", scores, kept)))
    return net.serialize(*(net("Concat", *parts, axis=0) for parts in zip(*found, strict=True)))


def recurrence(width: int) -> bytes:
    """A Scan that carries a small state over a signal."""
    body = Network(state=[1, width], item=[1, width])
    state = body("Tanh", body("Add", body.dense("state", width, width), "item"))
    graph = onnx.load_from_string(body.serialize(state, body("Mul", state, "item"))).graph
    net = Network(h=[1, width], x=["steps", 1, width])
    return net.serialize(*net("Scan", "h", "x", outputs=2, body=graph, num_scan_inputs=1))


def transformer(width: int, heads: int, layers: int, dtype: Any = np.float32) -> bytes:
    net, x = Network(dtype, x=["batch", "sequence", width]), "x"

    def split(x: str, order: list[int]) -> str:
        shaped = net("Reshape", net.dense(x, width, width), [0, 0, heads, width // heads])
        return net("Transpose", shaped, perm=order)

    def add_and_normalize(x: str, y: str) -> str:
        scale, bias = 1 + net.weights(width), net.weights(width)
        return net("LayerNormalization", net("Add", x, y), scale, bias)

    for _ in range(layers):
        scores = net("MatMul", split(x, [0, 2, 1, 3]), split(x, [0, 2, 3, 1]))
        weights = net("Softmax", net("Div", scores, math.sqrt(width / heads)))
        mixed = net("Transpose", net("MatMul", weights, split(x, [0, 2, 1, 3])), perm=[0, 2, 1, 3])
        x = add_and_normalize(x, net.dense(net("Reshape", mixed, [0, 0, width]), width, width))
        hidden = net("Gelu", net.dense(x, width, 4 * width))
        x = add_and_normalize(x, net.dense(hidden, 4 * width, width))
    return net.serialize(x)
