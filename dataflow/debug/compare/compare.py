"""Finds the first node of the chain that runs whose result differs from another runtime's."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dataflow.debug.compare.differences import (
    ALL_NAN,
    Tolerance,
    difference,
    in_one_type,
    is_all_nan,
    signal_to_noise,
)
from dataflow.debug.compare.references import numpy_values, onnxruntime_values
from dataflow.debug.compare.report import Check, Comparison
from dataflow.debug.compare.rounding import RoundingNodes, dtypes_in, is_within_rounding
from dataflow.debug.text import name_of
from dataflow.debug.watching import Collector
from dataflow.execution.executor import Executor
from dataflow.graph.graph import Graph
from dataflow.loading.model import Model
from nodes.node import Node
from nodes.support.subgraphs import SubgraphNode
from tensor_map.dtypes import Array, is_float

#: How passes name the twins that they make of a value.
_CHANNELS_LAST, _WIDENED = ".last", "_float32"


class _Made(NamedTuple):
    """One of the model's own values, as the chain that runs has it."""

    node: Node | None
    name: str
    value: Any
    is_widened: bool = False

    def beside(self, wanted: Any) -> tuple[Any, Any]:
        return in_one_type(self.value, wanted) if self.is_widened else (self.value, wanted)


def compare_with_runtime(
    model: Model, executor: Executor, feeds: Mapping[str, Any], against: str, tolerance: Tolerance
) -> Comparison:
    """`against` is "numpy" or "onnxruntime"."""
    graph, ours = _our_values(model.graph, executor, list(feeds.values()))
    reference = functools.partial(onnxruntime_values, model, feeds)
    if against == "numpy":
        reference = functools.partial(numpy_values, model, executor, feeds)
    names = dict.fromkeys(made.name for made in ours)
    unfit = _unfit_for_onnxruntime(model.graph) if against == "onnxruntime" else set()
    theirs = reference([name for name in names if name not in unfit], {})
    skipped = _skipped(model.graph, set(names), theirs, against)
    ours = [made for made in ours if made.name in theirs]
    checks = []
    for made in ours:
        got, wanted = made.beside(theirs[made.name])
        error, text = difference(got, wanted, tolerance)
        if text is None and made.name in graph.outputs and is_all_nan(got):
            text = ALL_NAN
        snr = signal_to_noise(got, wanted)
        checks.append(check_of(graph, made.node, made.name, error, text, snr))
    if tolerance.is_usual and any(check.difference for check in checks):
        checks = _apart_from_rounding(model.graph, ours, theirs, checks, reference)
    pairs = zip(reversed(ours), reversed(checks), strict=True)
    nodes = {made.name: made.node for made, check in pairs if made.node and check.difference}
    return Comparison(against, checks, nodes, skipped)


def check_of(
    graph: Graph, node: Node | None, value: str, error: float, text: str | None, snr: float | None
) -> Check:
    if node is None:
        return Check(None, "", "", value, error, text, snr)
    return Check(graph.positions[node], node.op_type, name_of(node), value, error, text, snr)


def _apart_from_rounding(
    raw: Graph,
    ours: Sequence[_Made],
    theirs: Mapping[str, Any],
    checks: list[Check],
    reference: Callable[[Sequence[str], Mapping[str, Array]], dict[str, Any]],
) -> list[Check]:
    """Judges again the values that the model's own rounding reaches.

    A last bit can become a whole step there, and steps add up from layer to layer. So the reference
    runs once more with each node reading our values, which leaves only that node's own error.
    """
    rounding = RoundingNodes(raw)
    reached = rounding.reaches()
    if not any(check.difference and check.value in reached for check in checks):
        return checks
    fed = {}
    for made in ours:
        got, wanted = made.beside(theirs[made.name])
        if made.name in reached and _can_stand_in(got, wanted):
            fed[made.name] = got
    local, rounds_locally = reference(list(theirs), fed), rounding.reaches(exact=fed)
    judged = []
    for made, check in zip(ours, checks, strict=True):
        if check.difference not in (None, ALL_NAN) and made.name in reached:
            got, wanted = made.beside(local[made.name])
            _, text = difference(got, wanted, Tolerance())
            if text is None or (made.name in rounds_locally and is_within_rounding(got, wanted)):
                check = replace(check, difference=None, rounding=True)
            else:
                check = replace(check, difference=f"from the same inputs, {text}")
        judged.append(check)
    return judged


def _can_stand_in(got: Any, wanted: Any) -> bool:
    """Wide integers do not: a runtime may need to know them beforehand, as sizes."""
    if not (isinstance(got, np.ndarray) and isinstance(wanted, np.ndarray)):
        return False
    is_data = is_float(got.dtype) or got.dtype.itemsize <= 4
    return is_data and (got.dtype, got.shape) == (wanted.dtype, wanted.shape)


def _unfit_for_onnxruntime(graph: Graph) -> set[str]:
    """It cannot hand over the types that NumPy itself lacks."""
    return {name for name, dtype in dtypes_in(graph).items() if dtype.isbuiltin == 2}


def _our_values(raw: Graph, executor: Executor, feeds: list[Any]) -> tuple[Graph, list[_Made]]:
    """The chain that ran, and each of the model's own values that it made."""
    collector = Collector(executor.request)
    collector.run(feeds)
    graph, values = collector.stages[0].graph, collector.values
    values |= zip(graph.outputs, executor.run(feeds), strict=True)  # as `run` really gives them
    found: list[_Made] = []
    for node in graph:
        for name in filter(values.__contains__, node.outputs):
            value = values[name]
            if name not in raw.producers and name.endswith(_CHANNELS_LAST) and np.ndim(value) > 2:
                name, value = name.removesuffix(_CHANNELS_LAST), np.moveaxis(value, -1, 1)
            if name in raw.producers:
                found.append(_Made(node, name, value))
            elif name.removesuffix(_WIDENED) in raw.producers:
                found.append(_Made(node, name.removesuffix(_WIDENED), value, is_widened=True))
    unmade = [name for name in graph.outputs if name not in graph.producers]
    return graph, found + [_Made(None, name, values[name]) for name in unmade]


def _skipped(
    raw: Graph, ours: set[str], theirs: Mapping[str, Any], against: str
) -> dict[str, list[str]]:
    return {
        "that the passes fuse or fold away (--no-optimize keeps them)": [
            name for name in computed_values(raw) if name not in ours
        ],
        f"that {against} cannot hand over": sorted(ours - theirs.keys()),
        "inside subgraphs": values_in_subgraphs(raw),
    }


def computed_values(graph: Graph) -> list[str]:
    nodes = [node for node in graph.nodes if node.op_type != "Constant"]
    return [name for node in nodes for name in node.outputs if name]


def values_in_subgraphs(graph: Graph) -> list[str]:
    names = []
    for node in graph.nodes:
        for inner in node.subgraphs.values() if isinstance(node, SubgraphNode) else ():
            assert isinstance(inner, Graph)
            names += [*computed_values(inner), *values_in_subgraphs(inner)]
    return names
