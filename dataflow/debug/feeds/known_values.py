"""The values that a model expects of an input, as far as its nodes tell."""

from __future__ import annotations

from collections.abc import Iterator, Set
from typing import Any

import numpy as np

from dataflow.graph.graph import Graph
from nodes.node import Node
from tensor_map.dtypes import BOOL, STRING, Array, DType, is_integer

_SAMPLE_RATES = ("sr", "sample_rate", "sampling_rate")
_USUAL_SAMPLE_RATE = 16_000
_PASSES_VALUES_ON = {"Cast", "Concat", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"}
_PICKS_VALUES = {"ArrayFeatureExtractor", "Gather", "Slice", "Split"}
_TABLES = ("cats", "keys", "pool")  # how the attributes that list known values begin
_WORDS = np.array(["red", "green", "blue", "small", "large"], STRING)


def known_setting(graph: Graph, name: str, dtype: DType) -> int | None:
    """For an input of one element that chooses what a model does: a choice that it knows."""
    if dtype == BOOL:
        return 1 if name == "use_cache_branch" else None  # a merged decoder's, with a past fed
    if not is_integer(dtype):
        return None
    if name in _SAMPLE_RATES and dtype.itemsize > 1:
        return _USUAL_SAMPLE_RATE
    stated = {node.outputs[0]: node for node in graph.nodes if node.op_type == "Constant"}
    for node, _ in _readers(graph, name):
        for other in node.inputs if node.op_type == "Equal" else ():
            value = graph.constants.get(other, getattr(stated.get(other), "value", None))
            if value is not None and value.size == 1 and is_integer(value.dtype):
                return int(value.item())
    return None


def known_values(graph: Graph, name: str, dtype: DType) -> Array | None:
    """The rows of the tables that the input indexes, or the categories that it is looked up in."""
    rows = []
    for node, value in _readers(graph, name):
        table = graph.constants.get(node.inputs[0])
        if node.op_type == "Gather" and node.inputs[1] == value and table is not None:
            rows.append(table.shape[getattr(node, "axis", 0)])
        for attribute, known in node.attributes.items():
            listed = np.asarray(known) if attribute.startswith(_TABLES) else np.empty(0)
            if listed.size and (listed.dtype.kind in "OU") == (dtype == STRING):
                return listed.ravel()
    if dtype == STRING:
        return _WORDS
    return np.arange(min(*rows, 1 << (8 * dtype.itemsize - 1))) if rows and min(rows) else None


def categories_of(graph: Graph, name: str) -> set[str]:
    """The texts that encoders look the input's elements up in. Free text has none."""
    return {
        text
        for node, _ in _readers(graph, name, _PASSES_VALUES_ON | _PICKS_VALUES)
        for attribute, known in node.attributes.items()
        if attribute in ("cats_strings", "keys_strings")
        for text in np.asarray(known).ravel().tolist()
    }


def known_words(graph: Graph, name: str) -> list[Any]:
    for node, _ in _readers(graph, name):
        for attribute, keys in node.attributes.items():
            if attribute.endswith("vocabulary"):
                return list(np.asarray(keys).tolist())
    return []


def _readers(
    graph: Graph, name: str, through: Set[str] = _PASSES_VALUES_ON
) -> Iterator[tuple[Node, str]]:
    """Each node that reads the input's elements, with the name that they reach it by."""
    names = {name}
    for node in graph:
        for value in names.intersection(node.inputs):
            yield node, value
            if node.op_type in through:
                names.update(filter(None, node.outputs))
