"""Each benchmark's model, and a pool of feeds that its calls rotate through."""

from __future__ import annotations

import importlib.metadata
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bench import full_size, networks
from tests.support import bert_feeds, download, normal

Feeds = dict[str, Any]


class Workload(NamedTuple):
    model: bytes
    pool: list[Feeds]
    bindable: bool = True  # its inputs and outputs are numeric tensors
    tolerance: float = 1e-3
    changes_shape: bool = False  # on every call, inside or out, so nothing is bound or fixed
    is_large: bool = False  # too slow for the runtimes that only serve as a yardstick
    is_rounded: bool = False  # its activations are, which turns a last bit into a whole step


def _random(model: bytes, count: int = 64, **shapes: tuple[int, ...]) -> Workload:
    feeds = [{n: normal(*shape, seed=i) for n, shape in shapes.items()} for i in range(count)]
    return Workload(model, feeds)


def _lstm(steps: int, batch: int) -> Workload:
    state = (1, batch, 128)
    return _random(networks.lstm(32, 128), x=(steps, batch, 32), h=state, c=state)


def _half_transformer() -> Workload:
    pool = [{"x": normal(1, 16, 64, seed=seed, dtype=np.float16)} for seed in range(64)]
    return Workload(networks.transformer(64, 4, 2, np.float16), pool, tolerance=2e-2)


@cache
def _classifier(kind: str) -> tuple[bytes, np.ndarray]:
    from lightgbm import LGBMClassifier
    from onnxmltools import convert_lightgbm
    from onnxmltools.convert.common.data_types import FloatTensorType
    from skl2onnx import to_onnx
    from sklearn.datasets import make_classification
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.linear_model import LogisticRegression

    rows, labels = make_classification(4096, 30, n_informative=20, random_state=0)
    rows = rows.astype(np.float32)
    if kind == "lightgbm":
        trained = LGBMClassifier(random_state=0, verbose=-1).fit(rows, labels)
        inputs = [("X", FloatTensorType([None, 30]))]
        proto = convert_lightgbm(trained, initial_types=inputs, zipmap=False)
        proto.graph.output[0].type.tensor_type.shape.dim[0].Clear()  # it declares one label
    else:
        forest = RandomForestClassifier(100, max_depth=8, random_state=0)
        trained = (forest if kind == "forest" else LogisticRegression()).fit(rows, labels)
        proto = to_onnx(trained, rows[:1], options={"zipmap": False})
    return proto.SerializeToString(), rows


def _tabular(kind: str, batch: int = 1) -> Workload:
    model, rows = _classifier(kind)
    return Workload(model, [{"X": part} for part in rows.reshape(-1, batch, 30)[:256]])


def _text() -> Workload:
    from skl2onnx import to_onnx
    from skl2onnx.common.data_types import StringTensorType
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    random = np.random.default_rng(0)
    words = [
        "".join(random.choice(list("etaoinshrdlu"), random.integers(3, 9))) for _ in range(800)
    ]
    texts = [" ".join(random.choice(words, 15)).capitalize() for _ in range(256)]
    pipeline = make_pipeline(TfidfVectorizer(), LogisticRegression())
    pipeline.fit(texts, random.integers(3, size=len(texts)))
    options = {LogisticRegression: {"zipmap": False}, TfidfVectorizer: {"locale": "C"}}
    proto = to_onnx(pipeline, initial_types=[("X", StringTensorType([None, 1]))], options=options)
    pool = [{"X": np.array([[text]], object)} for text in texts]
    return Workload(proto.SerializeToString(), pool, bindable=False)


def _silero() -> Workload:
    package = importlib.metadata.distribution("silero-vad")
    model = Path(str(package.locate_file("silero_vad/data/silero_vad.onnx"))).read_bytes()
    pool = _random(model, input=(1, 576), state=(2, 1, 128)).pool
    quiet = [{name: x / 10 for name, x in feeds.items()} for feeds in pool]
    return Workload(model, [feeds | {"sr": np.array(16000)} for feeds in quiet])


def _minilm(file: str, length: int | None) -> Workload:
    """Without a `length`, each call has another batch size and length."""
    model = Path(download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}.onnx")).read_bytes()
    pool = [bert_feeds(length, seed=seed) for seed in range(4)] if length else []
    pool = pool or [bert_feeds(*[4 + 7 * turn % 40] * (1 + turn % 2)) for turn in range(40)]
    rounded = "quantized" in file
    return Workload(model, pool, changes_shape=not length, is_large=True, is_rounded=rounded)


def _tabular_batches() -> Workload:
    model, rows = _classifier("lightgbm")
    counts = np.random.default_rng(0).permutation(np.arange(1, 200))
    return Workload(model, [{"X": rows[:count]} for count in counts], changes_shape=True)


def _server_batches() -> Workload:
    """As many rows as happen to be waiting: 1 to 32, and never the same twice running."""
    random = np.random.default_rng(0)
    counts = np.cumsum(random.integers(1, 32, 256)) % 32 + 1
    pool = [{"x": normal(int(count), 48, seed=turn)} for turn, count in enumerate(counts)]
    return Workload(networks.perceptron(_POLICY, "Tanh"), pool, changes_shape=True)


def _detections() -> Workload:
    """Each image leaves each class other numbers of candidates and of boxes."""
    model, pool, *_ = _random(networks.suppressing_detector(96, 20), 100, x=(1, 3, 96, 96))
    return Workload(model, pool, changes_shape=True, is_large=True)


def _image_classifier(build: Callable[[], bytes], quantize: bool = False) -> Workload:
    model, pool, *_ = _random(build(), 2, x=(1, 3, 224, 224))
    model = full_size.quantized(model, pool[0]) if quantize else model
    return Workload(model, pool, is_large=True, is_rounded=quantize)


def _decoder(bits: int | None) -> Workload:
    """One token, after a past that is one longer on each call."""
    pool = []
    for length in range(30, 70):
        past = normal(1, full_size.SHARED_HEADS, length, full_size.HEAD_SIZE)
        feeds = {"input_ids": np.array([[length]]), "attention_mask": np.ones((1, length + 1), int)}
        pool.append(feeds | dict.fromkeys(full_size.cache_names(), past))
    model = full_size.language_model(bits)
    return Workload(model, pool, changes_shape=True, is_large=True, is_rounded=bool(bits))


_POLICY = (48, 64, 64, 16)
_WIDE = (256, 512, 512, 16)

WORKLOADS: dict[str, Callable[[], Workload]] = {
    "Logistic regression": partial(_tabular, "linear"),
    "LightGBM, 100 trees": partial(_tabular, "lightgbm"),
    "LightGBM, 1024 rows": partial(_tabular, "lightgbm", 1024),
    "Random forest": partial(_tabular, "forest"),
    "TF-IDF classifier": _text,
    "MLP policy": lambda: _random(networks.perceptron(_POLICY, "Tanh"), x=(1, 48)),
    "Wide MLP": lambda: _random(networks.perceptron(_WIDE, "Relu"), x=(1, 256)),
    "Wide MLP, 256 rows": lambda: _random(networks.perceptron(_WIDE, "Relu"), 4, x=(256, 256)),
    "LSTM step": partial(_lstm, 1, 1),
    "LSTM, 50 steps of 32 rows": partial(_lstm, 50, 32),
    "Small CNN": lambda: _random(networks.classifier(28), x=(1, 1, 28, 28)),
    "Conv detector": lambda: _random(networks.detector(160), 4, x=(1, 3, 160, 160)),
    "Scan over 200 samples": lambda: _random(networks.recurrence(16), h=(1, 16), x=(200, 1, 16)),
    "Tiny transformer": lambda: _random(networks.transformer(64, 4, 2), x=(1, 16, 64)),
    "Tiny transformer, float16": _half_transformer,
    "Silero VAD": _silero,
    "MiniLM, 16 tokens": partial(_minilm, "model", 16),
    "MiniLM, 128 tokens": partial(_minilm, "model", 128),
    "MiniLM int8, 16 tokens": partial(_minilm, "model_quantized", 16),
    "ResNet-50": partial(_image_classifier, full_size.resnet50),
    "ResNet-50 int8": partial(_image_classifier, full_size.resnet50, quantize=True),
    "MobileNetV2": partial(_image_classifier, full_size.mobilenet_v2),
    "MobileNetV2 int8": partial(_image_classifier, full_size.mobilenet_v2, quantize=True),
    "MLP policy, 1 to 32 rows": _server_batches,
    "Detector, suppression by class": _detections,
    "LightGBM, new batch sizes": _tabular_batches,
    "MiniLM, new shapes": partial(_minilm, "model", None),
    "MiniLM int8, new shapes": partial(_minilm, "model_quantized", None),
    "Decoder, a token": partial(_decoder, None),
    "Decoder, 4 bits, a token": partial(_decoder, 4),
}
