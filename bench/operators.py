"""Races single operators against onnxruntime, at usual and at awkward shapes, on one thread.

python -m bench.operators    rewrites their figures and their plot in docs/performance.md
"""

from __future__ import annotations

import statistics
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from onnx import ModelProto, ValueInfoProto, helper, numpy_helper

import dataflow
from bench.report import DOCS, replace_block, table_of

SECONDS = 0.2  # for each row
WORST = 8  # rows that are listed

_random = np.random.default_rng(0)


class Row(NamedTuple):
    family: str
    title: str
    model: ModelProto
    feeds: dict[str, Any]


class Weight(NamedTuple):
    """An input that is a constant of the model. All others are fed."""

    value: Any


def values(*shape: int, dtype: Any = np.float32) -> Any:
    """Between a tenth and one, where every function is defined."""
    return _random.uniform(0.1, 1, shape).astype(dtype)


def weight(*shape: int, dtype: Any = np.float32) -> Weight:
    return Weight((_random.normal(size=shape) / 16).astype(dtype))


def integers(*items: Any) -> Weight:
    return Weight(np.array(items, np.int64))


def row(family: str, op_type: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> Row:
    names = ["" if one is None else f"input{number}" for number, one in enumerate(inputs)]
    given = {name: one for name, one in zip(names, inputs, strict=True) if name}
    weights = {name: one.value for name, one in given.items() if isinstance(one, Weight)}
    feeds = {name: one for name, one in given.items() if name not in weights}
    results = [f"output{number}" for number in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op_type, names, results, **attributes)],
        op_type,
        [_declared(name, value) for name, value in feeds.items()],
        [ValueInfoProto(name=name) for name in results],
        [numpy_helper.from_array(value, name) for name, value in weights.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    constants = (_spelled(one, "constant ") for one in weights.values())
    operands = ", ".join([*map(_spelled, feeds.values()), *constants])
    settings = "".join(f", {name}={value}" for name, value in attributes.items())
    return Row(family, f"{op_type}({operands}{settings})", model, feeds)


def _declared(name: str, value: Any) -> ValueInfoProto:
    code = helper.np_dtype_to_tensor_dtype(value.dtype)
    return helper.make_tensor_value_info(name, code, value.shape)


def _spelled(value: Any, prefix: str = "") -> str:
    if value.size <= 4 and value.ndim <= 1:
        return str(value.tolist())
    shape = "x".join(map(str, value.shape))
    return prefix + (shape if value.dtype == np.float32 else f"{value.dtype} {shape}")


def elementwise() -> Iterator[Row]:
    for dtype in (np.float32, np.float64):
        for op_type in ("Tanh", "Exp", "Log", "Sigmoid", "Sqrt", "Sin", "Relu"):
            yield row("Elementwise", op_type, values(64, 1024, dtype=dtype))
        yield row("Elementwise", "Pow", *(values(64, 1024, dtype=dtype) for _ in range(2)))
    for op_type in ("Erf", "Gelu", "Softplus", "HardSwish", "Atan"):
        yield row("Elementwise", op_type, values(64, 1024))
    for other in ((1, 64, 56, 56), (64, 1, 1), (56,)):
        yield row("Elementwise", "Add", values(1, 64, 56, 56), values(*other))
    yield row("Elementwise", "Mul", values(20000, 3), values(20000, 1))
    yield row("Elementwise", "Where", values(256, 256) > 0.5, values(256, 256), values(256, 1))


def reductions() -> Iterator[Row]:
    for shape, axis in (((128, 1000), 1), ((20000, 3), 1), ((20000, 3), 0), ((8, 21, 1024), 1)):
        for op_type in ("ReduceSum", "ReduceMax"):
            yield row("Reductions", op_type, values(*shape), integers(axis))
        for op_type in ("Softmax", "ArgMax"):
            yield row("Reductions", op_type, values(*shape), axis=axis)
        yield row("Reductions", "CumSum", values(*shape), Weight(np.array(axis)))
    for shape, count in (((1, 50000), 40), ((256, 64), 4)):
        yield row("Reductions", "TopK", values(*shape), integers(count), outputs=2)
    yield row("Reductions", "LayerNormalization", values(128, 768), weight(768), weight(768))
    yield row("Reductions", "InstanceNormalization", values(1, 32, 64, 64), weight(32), weight(32))


def products() -> Iterator[Row]:
    sizes = [(1, 768, 768), (128, 384, 1536), (4096, 64, 2), (2, 4096, 64), (2000, 3, 64)]
    for rows, depth, columns in sizes:
        yield row("Products", "MatMul", values(rows, depth), weight(depth, columns))
        yield row("Products", "MatMul", values(rows, depth), values(depth, columns))
    yield row("Products", "MatMul", values(12, 128, 64), values(12, 64, 128))
    yield row("Products", "MatMul", values(2000, 4, 4), values(2000, 4, 4))
    wide = np.float64
    yield row("Products", "MatMul", values(64, 256, dtype=wide), weight(256, 256, dtype=wide))
    for op_type, gates in (("LSTM", 4), ("GRU", 3)):
        for batch in (1, 16):
            weights = weight(1, gates * 128, 64), weight(1, gates * 128, 128)
            yield row("Products", op_type, values(50, batch, 64), *weights, hidden_size=128)


def windows() -> Iterator[Row]:
    layers = [(64, 64, 3, 56), (256, 64, 1, 28), (3, 32, 3, 128), (32, 1, 3, 96), (1, 4, 7, 128)]
    for channels, filters, size, side in layers:
        image, pads = values(1, channels, side, side), [size // 2] * 4
        yield row("Windows", "Conv", image, weight(filters, channels, size, size), pads=pads)
    image = values(1, 96, 56, 56)
    yield row("Windows", "Conv", image, weight(96, 1, 3, 3), group=96, pads=[1] * 4)
    yield row("Windows", "Conv", values(1, 64, 2000), weight(64, 64, 7), dilations=[3])
    yield row("Windows", "Conv", values(1, 32, 32, 32), values(32, 32, 3, 3))
    for filters in (1, 32):
        small, kernel = values(1, 32, 48, 48), weight(32, filters, 4, 4)
        yield row("Windows", "ConvTranspose", small, kernel, strides=[2, 2])
    for op_type in ("MaxPool", "AveragePool"):
        yield row("Windows", op_type, image, kernel_shape=[3, 3], strides=[2, 2])
        yield row("Windows", op_type, values(1, 1, 256, 256), kernel_shape=[9, 9])
    yield row("Windows", "GlobalAveragePool", values(1, 1280, 7, 7))
    for mode in ("nearest", "linear", "cubic"):
        scales = Weight(np.float32([1, 1, 2, 2]))
        yield row("Windows", "Resize", values(1, 16, 64, 64), None, scales, mode=mode)


def movements() -> Iterator[Row]:
    image, table = values(1, 64, 56, 56), values(5000, 64)
    yield row("Moving data", "Transpose", image, perm=[0, 2, 3, 1])
    yield row("Moving data", "Transpose", values(1, 224, 224, 3), perm=[0, 3, 1, 2])
    yield row("Moving data", "Concat", values(8000, 2), values(8000, 2), axis=1)
    yield row("Moving data", "Split", image, outputs=2, axis=1, num_outputs=2)
    yield row("Moving data", "Slice", image, integers(0), integers(56), integers(3), integers(2))
    yield row("Moving data", "Pad", image, integers(0, 0, 1, 1, 0, 0, 1, 1), mode="reflect")
    yield row("Moving data", "Tile", values(64, 64), integers(4, 8))
    yield row("Moving data", "DepthToSpace", image, blocksize=2)
    yield row("Moving data", "Gather", table, _random.integers(0, 5000, 512))
    yield row("Moving data", "GatherElements", table, _random.integers(0, 64, (5000, 4)), axis=1)
    places = _random.permutation(5000)[:512, None]
    yield row("Moving data", "ScatterND", table, places, values(512, 64))


def lead_of(one: Row) -> float:
    benchmark = dataflow.InferenceSession(one.model, threads=1).bench(one.feeds, seconds=SECONDS)
    if not benchmark.agrees or benchmark.lead is None:
        raise AssertionError(f"{one.title}\n{benchmark}")
    return benchmark.lead


def draw(rows: list[Row], leads: list[float]) -> None:
    figure = Figure((8, 3), dpi=110, layout="constrained")
    axes = figure.subplots()
    families = list(dict.fromkeys(one.family for one in rows))
    heights = [families.index(one.family) + _random.uniform(-0.2, 0.2) for one in rows]
    colours = ["#1f6fb2" if lead >= 1 else "#c0392b" for lead in leads]
    axes.scatter(leads, heights, s=14, c=colours)
    axes.axvline(1, color="#444444", linewidth=1)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_yticks(range(len(families)), families)
    axes.set_xlabel("Times as fast as onnxruntime; a dot is one operator at one shape")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "operators.png")


def main() -> None:
    rows = [*elementwise(), *reductions(), *products(), *windows(), *movements()]
    leads = [lead_of(one) for one in rows]
    summary = (
        f"Of {len(rows)} rows, the median leads by {statistics.median(leads):.2f}x, and "
        f"{sum(lead < 1 for lead in leads)} lose. The worst are:"
    )
    worst = sorted(zip(leads, (one.title for one in rows), strict=True))[:WORST]
    lines = [["Operator", "lead"], *([f"`{title}`", f"{lead:.2f}x"] for lead, title in worst)]
    replace_block("operators", f"{summary}\n\n{table_of(lines)}")
    draw(rows, leads)


if __name__ == "__main__":
    main()
