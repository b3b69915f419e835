"""Computes once each node whose inputs are all constant, or whose outputs the shape pass knows.

A node that fails is left for the run, which may never reach it. So is one that would turn a few
bytes into very many.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from dataflow.graph.shapes import can_fold
from dataflow.passes.editor import Editor
from dataflow.passes.meaning import content_of, is_small, meaning_of
from nodes.node import Node
from nodes.support.evaluation import evaluate, output_specs
from nodes.tensor.generators import Constant
from tensor_map.dtypes import Array
from tensor_map.errors import DataflowError
from tensor_map.memory.paging import Pager, release
from tensor_map.memory.weights import owner_of
from tensor_map.sizes.specs import SMALL, TensorSpec, freeze

_MOST_GROWTH = 8  # times the inputs' bytes, which lets 4-bit weights become float32
_ALWAYS_FOLDED = 1 << 20  # bytes


def fold_constant_nodes(editor: Editor) -> None:
    """Needs no specs, and spares the shape pass a third of a typical export's nodes."""
    for node in editor.each(Constant):
        if len(node.outputs) == 1:
            editor.remove(node)
            editor.constants[node.outputs[0]] = node.tensor


def fold_constants(editor: Editor) -> bool:
    """Says whether it learned a value that the shape pass did not know."""
    learned = False
    for node in editor.nodes:
        values = _known_values(editor, node)
        if not _are_arrays(node, values):
            values = _evaluate(editor, node)
            if not _are_arrays(node, values):
                continue
            learned = True
        editor.remove(node)
        for name, value in zip(node.outputs, values, strict=False):
            if name:
                editor.set_constant(name, value)
    return learned


def page_constants(editor: Editor) -> None:
    """Moves what the passes computed to the session's pool, and gives back what they read."""
    release(editor.constants.values())
    inherited = {id(owner_of(value)) for value in editor.inherited_constants}
    paged: dict[int, tuple[Array, Array]] = {}  # by `id`: an array, and its copy
    with Pager(editor.pool.disk) as pager:
        for name, value in list(editor.constants.items()):
            if value.size <= SMALL or id(owner_of(value)) in inherited:
                continue
            if editor.is_used(name):
                if id(value) not in paged:
                    paged[id(value)] = value, editor.pool.shared(value, pager)
                editor.set_constant(name, paged[id(value)][1])
    for _, results in editor.folded.values():  # whoever folds the same again shares the copy
        results[:] = [paged[id(one)][1] if id(one) in paged else one for one in results]


def _known_values(editor: Editor, node: Node) -> Sequence[Any]:
    return [getattr(editor.specs.get(name), "value", None) for name in node.outputs]


def _are_arrays(node: Node, values: Sequence[Any]) -> bool:
    for name, value in zip(node.outputs, values, strict=False):
        if name and not isinstance(value, np.ndarray):
            return False
    return bool(values)


def _evaluate(editor: Editor, node: Node) -> Sequence[Any]:
    """Both arms of an If often fold the same weights. They get one result, which is packed once."""
    if not can_fold(node) or any(name and name not in editor.constants for name in node.inputs):
        return ()
    inputs = [editor.constants.get(name) for name in node.inputs]
    meaning = meaning_of(node)
    key = (meaning, *(content_of(x) if x is not None and is_small(x) else id(x) for x in inputs))
    if key in editor.folded:
        return editor.folded[key][1]
    values = _compute(node, inputs, editor.memory_limit - editor.folded_bytes)
    if _are_arrays(node, values):
        editor.folded_bytes += sum(getattr(value, "nbytes", 0) for value in values)
        if meaning is not None:
            values = [freeze(value) if isinstance(value, np.ndarray) else value for value in values]
            editor.folded[key] = inputs, values
    return values


def _compute(node: Node, inputs: Sequence[Array | None], room: int) -> list[Any]:
    most = max(_ALWAYS_FOLDED, _MOST_GROWTH * sum(x.nbytes for x in inputs if x is not None))
    with suppress(DataflowError):
        specs = output_specs(node, [None if x is None else TensorSpec.of(x) for x in inputs])
        sized = [one for one in specs if isinstance(one, TensorSpec) and one.is_concrete]
        if sum(spec.nbytes for spec in sized) <= min(most, room):
            return evaluate(node, inputs, room)
    return []
