"""Finds the first node of the chain that runs whose result differs from a reference's."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

from dataflow.debug.compare.references import numpy_values, onnxruntime_values
from dataflow.debug.text import RED, Page, Report, count_of, name_of, names_of
from dataflow.debug.watching import Collector
from dataflow.execution.executor import Executor
from dataflow.graph.graph import Graph
from dataflow.loading.model import Model
from nodes.node import Node
from nodes.support.subgraphs import SubgraphNode
from tensor_map.dtypes import FLOAT16, FLOAT32, FLOAT64, STRING, Array, DType, is_float
from tensor_map.errors import FeedError
from tensor_map.specs import spec_of

_CHANNELS_LAST = ".last"  # how that pass names the twin that it makes of a value
_REFERENCES = {"numpy": "the NumPy engine", "onnxruntime": "onnxruntime"}
_USUAL_RTOL = {FLOAT64: 1e-7, FLOAT32: 1e-3, FLOAT16: 1e-2}
_NARROW_RTOL = 5e-2
_LEAST_SCALE, _MASK = 1e-2, 1e9  # larger numbers are taken for masks, and set no scale


@dataclass(frozen=True)
class Check:
    """One value. `error` is its largest absolute difference; `difference` is None if it agrees."""

    position: int | None
    op_type: str
    name: str
    value: str
    error: float
    difference: str | None


class Comparison(Report):
    """`checks` are in the order of the chain, and `first` is the first that differs, or None."""

    def __init__(self, against: str, checks: list[Check], node: Node | None) -> None:
        self.against = against
        self.checks = checks
        self.first = next((check for check in checks if check.difference), None)
        self._node = node

    def to_dict(self) -> dict[str, Any]:
        return {
            "against": self.against,
            "first": self.first and asdict(self.first),
            "checks": [asdict(check) for check in self.checks],
        }

    def format(self, page: Page) -> str:
        reference, first, node = _REFERENCES[self.against], self.first, self._node
        if first is None:
            text = f"No difference from {reference} in {count_of(len(self.checks), 'value')}."
            worst = max(self.checks, key=lambda check: check.error, default=None)
            if worst is not None and worst.error:
                text += f" The largest error is {worst.error:.2g}, in {worst.value!r}."
            return "\n".join(page.wrap(text))
        where = "a constant output" if node is None else f"#{first.position}, {node.op_type}"
        where += f" node {first.name!r}" if first.name else ""
        heading = page.wrap(f"The first difference from {reference}: {where}")
        lines = [page.paint(line, RED) for line in heading]
        if node is not None and len(node.originals) > 1:
            lines += page.wrap(names_of(node.originals), "  replaces ")
        lines += [*page.wrap(first.value, "  makes    "), *page.wrap(first.difference or "", "  ")]
        if node is not None and not node.deterministic and not isinstance(node, SubgraphNode):
            lines.append("  This operator may draw random numbers, which no two runtimes share.")
        differing = sum(check.difference is not None for check in self.checks)
        return "\n".join([*lines, f"Values that differ: {differing} of {len(self.checks)}."])


class Tolerance(NamedTuple):
    rtol: float | None
    atol: float | None

    def around(self, wanted: Array, dtype: DType) -> Any:
        """Rounding errors follow the size of a tensor's large elements, not of each one."""
        rtol, atol, sizes = self.rtol, self.atol, np.abs(wanted)
        usual = 0.0
        if is_float(dtype) or dtype.kind == "c":
            dtype = np.empty(0, dtype).real.dtype
            usual = _USUAL_RTOL.get(dtype, _NARROW_RTOL)
        rtol = usual if rtol is None else rtol
        if atol is None:
            atol = rtol * sizes.max(initial=_LEAST_SCALE, where=sizes < _MASK)
        return atol + rtol * np.where(np.isfinite(sizes), sizes, 0)


def compare(
    model: Model,
    executor: Executor,
    feeds: Mapping[str, Any],
    against: str,
    rtol: float | None,
    atol: float | None,
) -> Comparison:
    if against not in _REFERENCES:
        raise FeedError(f"cannot compare against {against!r}; expected 'numpy' or 'onnxruntime'")
    if not all(one is None or one >= 0 for one in (rtol, atol)):
        raise FeedError("a tolerance cannot be below zero")
    graph, ours = _our_values(model.graph, executor, list(feeds.values()))
    if against == "numpy":
        names = dict.fromkeys(name for _, name, _ in ours)
        theirs = numpy_values(model, executor, feeds, list(names))
    else:
        # onnxruntime cannot hand over the types that NumPy itself lacks.
        names = dict.fromkeys(
            n for _, n, one in ours if getattr(one, "dtype", STRING).isbuiltin != 2
        )
        theirs = onnxruntime_values(model, feeds, list(names))
    checks, first = [], None
    for node, name, value in ours:
        if name in theirs:
            error, difference = _difference(value, theirs[name], Tolerance(rtol, atol))
            op_type, maker = (node.op_type, name_of(node)) if node else ("", "")
            position = graph.positions[node] if node else None
            checks.append(Check(position, op_type, maker, name, error, difference))
            first = first or (node if difference else None)
    return Comparison(against, checks, first)


def _our_values(
    raw: Graph, executor: Executor, feeds: list[Any]
) -> tuple[Graph, list[tuple[Node | None, str, Any]]]:
    """The chain that ran, and each of the model's own values that it made, with its node."""
    collector = Collector(executor.request)
    collector.run(feeds)
    graph, values = collector.stages[0].graph, collector.values
    values |= zip(graph.outputs, executor.run(feeds), strict=True)  # as `run` really gives them
    found: list[tuple[Node | None, str, Any]] = []
    for node in graph:
        for name in filter(values.__contains__, node.outputs):
            planar = name.removesuffix(_CHANNELS_LAST)
            if name in raw.producers:
                found.append((node, name, values[name]))
            elif planar in raw.producers and np.ndim(values[name]) > 2:
                found.append((node, planar, np.moveaxis(values[name], -1, 1)))
    return graph, found + [(None, n, values[n]) for n in graph.outputs if n not in graph.producers]


def _difference(got: Any, wanted: Any, tolerance: Tolerance) -> tuple[float, str | None]:
    if isinstance(got, dict) and isinstance(wanted, dict):
        if got.keys() != wanted.keys():
            return 0, f"its keys are {list(got)}; the reference's are {list(wanted)}"
        got, wanted = (_as_array([one[key] for key in got]) for one in (got, wanted))
    if isinstance(got, list) and isinstance(wanted, list):
        if len(got) != len(wanted):
            return 0, f"it has {count_of(len(got), 'item')}; the reference has {len(wanted)}"
        found = [_difference(*pair, tolerance) for pair in zip(got, wanted, strict=True)]
        texts = (f"in item {index}, {text}" for index, (_, text) in enumerate(found) if text)
        return max((error for error, _ in found), default=0), next(texts, None)
    if spec_of(got) != spec_of(wanted):
        return 0, f"it is {spec_of(got)}; the reference is {spec_of(wanted)}"
    return (0, None) if got is None else _array_difference(got, wanted, tolerance)


def _as_array(items: list[Any]) -> Array:
    return np.array(items, STRING if any(isinstance(item, str) for item in items) else FLOAT32)


def _array_difference(got: Array, wanted: Array, tolerance: Tolerance) -> tuple[float, str | None]:
    wrong = np.asarray(got != wanted)
    errors = wrong.astype(float)
    if got.dtype != STRING:
        wide = np.complex128 if got.dtype.kind == "c" else np.float64
        left, right = got.astype(wide), wanted.astype(wide)
        with np.errstate(all="ignore"):
            wrong &= ~(np.isnan(left) & np.isnan(right))
            errors = np.where(wrong, np.abs(left - right), 0)
            # Unequal integers are at least 1 apart, even where float64 cannot tell.
            errors = np.where(wrong & (errors == 0), 1, np.where(np.isnan(errors), np.inf, errors))
            wrong = errors > tolerance.around(right, got.dtype)
    largest = float(errors.max(initial=0))
    if not wrong.any():
        return largest, None
    worst = np.unravel_index(np.where(wrong, errors, 0).argmax(), got.shape)
    return largest, (
        f"{np.count_nonzero(wrong):,} of {count_of(got.size, 'element')} differ, most at "
        f"{list(map(int, worst))}: {got[worst]!s} here, {wanted[worst]!s} in the reference"
    )
