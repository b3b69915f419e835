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
from nodes.node import Node
from nodes.support.evaluation import evaluate, output_specs
from tensor_map.errors import DataflowError
from tensor_map.specs import TensorSpec

_MOST_GROWTH = 8  # times the inputs' bytes, which lets 4-bit weights become float32
_ALWAYS_FOLDED = 1 << 20  # bytes


def fold_constants(editor: Editor) -> bool:
    """Says whether it learned a value that the shape pass did not know."""
    learned = False
    for node in editor.nodes:
        specs = [editor.tensor(name) for name in node.outputs]
        values: Sequence[Any] = [None if spec is None else spec.value for spec in specs]
        if not _are_arrays(node, values):
            values = _evaluate(editor, node)
            if not _are_arrays(node, values):
                continue
            learned = True
            editor.folded_bytes += sum(getattr(value, "nbytes", 0) for value in values)
        editor.remove(node)
        for name, value in zip(node.outputs, values, strict=False):
            if name:
                editor.set_constant(name, value)
    return learned


def _are_arrays(node: Node, values: Sequence[Any]) -> bool:
    pairs = zip(node.outputs, values, strict=False)
    return bool(values) and all(isinstance(value, np.ndarray) for name, value in pairs if name)


def _evaluate(editor: Editor, node: Node) -> Sequence[Any]:
    if can_fold(node) and all(name in editor.constants for name in node.inputs if name):
        inputs = [editor.constants.get(name) for name in node.inputs]
        most = max(_ALWAYS_FOLDED, _MOST_GROWTH * sum(x.nbytes for x in inputs if x is not None))
        room = editor.memory_limit - editor.folded_bytes
        with suppress(DataflowError):
            specs = output_specs(node, [None if x is None else TensorSpec.of(x) for x in inputs])
            sized = [one for one in specs if isinstance(one, TensorSpec) and one.is_concrete]
            if sum(spec.nbytes for spec in sized) <= min(most, room):
                return evaluate(node, inputs, room)
    return ()
