"""Networks at the sizes that people ship, with seeded random weights, and their quantised forms."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from bench.networks import Network

VOCABULARY, LAYERS, HEADS, SHARED_HEADS, HEAD_SIZE, CONTEXT = 16_000, 12, 8, 2, 64, 512
_BLOCK = 32  # weights that share a scale


def resnet50() -> bytes:
    net = Network(x=["batch", 3, 224, 224])
    x = net("Relu", net.convolution("x", 3, 64, 7, 2))
    x, width = net("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4), 64
    for narrow, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(blocks):
            stride = 2 if block == 0 and narrow > 64 else 1
            y = net("Relu", net.convolution(x, width, narrow, 1))
            y = net("Relu", net.convolution(y, narrow, narrow, 3, stride))
            y = net.convolution(y, narrow, 4 * narrow, 1, gain=0.3)
            x = x if block else net.convolution(x, width, 4 * narrow, 1, stride, gain=0.7)
            x, width = net("Relu", net("Add", x, y)), 4 * narrow
    return _classified(net, x, width)


def mobilenet_v2() -> bytes:
    net = Network(x=["batch", 3, 224, 224])

    def clipped(x: str) -> str:
        return net("Clip", x, 0.0, 6.0)

    x, width = clipped(net.convolution("x", 3, 32, 3, 2)), 32
    stages = [(1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1)]
    for expansion, outputs, blocks, first_stride in [*stages, (6, 160, 3, 2), (6, 320, 1, 1)]:
        for block in range(blocks):
            wide, stride = expansion * width, 1 if block else first_stride
            y = clipped(net.convolution(x, width, wide, 1)) if expansion > 1 else x
            window = {"pads": [1] * 4, "strides": [stride] * 2, "group": wide}
            filters = net.weights(wide, 1, 3, 3, fan_in=5)
            y = clipped(net("Conv", y, filters, net.weights(wide), **window))
            y = net.convolution(y, wide, outputs, 1, gain=0.7)
            x, width = net("Add", x, y) if block else y, outputs
    return _classified(net, clipped(net.convolution(x, width, 1280, 1)), 1280)


def _classified(net: Network, x: str, width: int) -> bytes:
    pooled = net("Flatten", net("GlobalAveragePool", x))
    weights = net.weights(1000, width, fan_in=width)
    return net.serialize(net("Gemm", pooled, weights, net.weights(1000), transB=1))


def quantized(model: bytes, example: dict[str, Any]) -> bytes:
    """As onnxruntime's static quantiser writes it: QDQ, with a scale for each channel."""
    from onnxruntime import quantization

    class Calibration(quantization.CalibrationDataReader):
        left = iter([example])

        def get_next(self) -> Any:
            return next(self.left, None)

    with tempfile.TemporaryDirectory() as folder:
        given, made = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        given.write_bytes(model)
        quantization.quantize_static(
            given,
            made,
            Calibration(),
            per_channel=True,
            reduce_range=True,  # or onnxruntime saturates without VNNI
            activation_type=quantization.QuantType.QUInt8,
        )
        return made.read_bytes()


def language_model(bits: int | None = None) -> bytes:
    """A Llama of 50 million weights, as onnxruntime-genai writes one. `bits` is 4, or None."""
    width = HEADS * HEAD_SIZE
    caches = {name: ["batch", SHARED_HEADS, "past", HEAD_SIZE] for name in cache_names()}
    net = Network(**caches)
    net.integer_inputs = {"input_ids": ["batch", "length"], "attention_mask": ["batch", "total"]}

    def project(x: str, inputs: int, outputs: int, **naming: Any) -> str:
        weights = net.weights(inputs, outputs, fan_in=inputs)
        if bits is None:
            return net("MatMul", x, weights, **naming)
        sizes = {"K": inputs, "N": outputs, "bits": bits, "block_size": _BLOCK, "accuracy_level": 4}
        return net(
            "MatMulNBits", x, *_in_blocks(weights), domain="com.microsoft", **sizes, **naming
        )

    def normalized(x: str) -> str:
        return net("SimplifiedLayerNormalization", x, 1 + net.weights(width), axis=-1)

    angles = np.arange(CONTEXT)[:, None] * 1e4 ** -np.linspace(0, 1, HEAD_SIZE // 2, False)
    tables = [net.constant(turn(angles).astype(np.float32)) for turn in (np.cos, np.sin)]
    lengths = net("ReduceSum", "attention_mask", [1], keepdims=0)
    last = net("Cast", net("Sub", lengths, 1), to=6)
    total = net("Cast", net("Gather", net("Shape", "attention_mask"), 1), to=6)
    heads = {"num_heads": HEADS, "kv_num_heads": SHARED_HEADS, "do_rotary": 1}
    x = net("Gather", net.weights(VOCABULARY, width, fan_in=1), "input_ids")
    for layer in range(LAYERS):
        past = cache_names()[2 * layer : 2 * layer + 2]
        packed = project(normalized(x), width, (HEADS + 2 * SHARED_HEADS) * HEAD_SIZE)
        given, names = (packed, "", "", *past, last, total, *tables), map(present_name, past)
        made = [f"mixed{layer}", *names]
        net("GroupQueryAttention", *given, names=made, domain="com.microsoft", **heads)
        x = net("Add", x, project(made[0], width, width))
        y = normalized(x)
        gate, up = project(y, width, 3 * width), project(y, width, 3 * width)
        gated = net("Mul", net("Mul", gate, net("Sigmoid", gate)), up)
        x = net("Add", x, project(gated, 3 * width, width))
    project(normalized(x), width, VOCABULARY, names=["logits"])
    return net.serialize("logits", *map(present_name, cache_names()))


def cache_names() -> list[str]:
    return [
        f"past_key_values.{layer}.{kind}" for layer in range(LAYERS) for kind in ("key", "value")
    ]


def present_name(past: str) -> str:
    return past.replace("past_key_values", "present")


def _in_blocks(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Four-bit codes around 8, two in a byte, and their scales."""
    blocks = weights.T.reshape(weights.shape[1], -1, _BLOCK)
    scales = np.abs(blocks).max(axis=2) / 7
    codes = (np.rint(blocks / scales[..., None]) + 8).astype(np.uint8)
    return codes[..., ::2] | codes[..., 1::2] << 4, scales.astype(np.float32)
