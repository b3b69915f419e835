"""An operator whose output sizes follow the data becomes a count, and the work that needs it.

Kernels can then do both, where the whole would run in Python.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from dataflow.graph.shapes import determine_specs
from dataflow.passes.editor import Editor
from nodes.fused.counted import (
    CountedRange,
    CountNonZero,
    FindNonZero,
    FirstRows,
    RangeLength,
    UniqueTables,
)
from nodes.fused.suppression import SurvivingBoxes
from nodes.node import Node
from nodes.registry import make
from nodes.tensor.generators import Range
from nodes.tensor.selection import Compress, NonZero, Unique
from nodes.vision.regions import NonMaxSuppression
from tensor_map.dtypes import INT64, is_integer, is_narrow_float


def split_at_counts(editor: Editor) -> None:
    """A node that does not fit its inputs is left whole, for the plan to report."""
    for kind, split in _SPLITS.items():
        for node in editor.each(kind):
            if not any(map(editor.tensor, node.outputs)) or not (parts := split(editor, node)):
                continue
            known = {name: editor.specs[name] for name in node.outputs if name}
            editor.replace([node], *parts)
            for part in parts:
                given = {name: editor.specs[name] for name in part.inputs if name}
                editor.specs.update(determine_specs([part], given, {}, lenient=True) | known)


def _names(editor: Editor, node: Node, *words: str) -> list[str]:
    return [editor.new_name(f"{next(filter(None, node.outputs))}/{word}") for word in words]


def _non_zero(editor: Editor, node: Node, x: str = "", out: str = "") -> list[Node]:
    x, out, (count,) = x or node.inputs[0], out or node.outputs[0], _names(editor, node, "count")
    return [CountNonZero("CountNonZero", [x], [count]), FindNonZero("NonZero", [x, count], [out])]


def _taken(editor: Editor, node: Compress | Unique, positions: str) -> list[Node]:
    """The node's first output: its input at these positions along its axis, or else flat."""
    if node.axis is not None:
        return [make("Gather", [node.inputs[0], positions], node.outputs[:1], axis=node.axis)]
    (flat,), shape = (
        _names(editor, node, "flat"),
        editor.new_constant("flat", np.array([-1], INT64)),
    )
    return [
        make("Reshape", [node.inputs[0], shape], [flat]),
        make("Gather", [flat, positions], node.outputs[:1]),
    ]


def _compress(editor: Editor, node: Compress) -> list[Node]:
    condition = node.inputs[1]
    if condition in editor.constants:
        chosen = np.flatnonzero(editor.constants[condition]).astype(INT64)
        return _taken(editor, node, editor.new_constant("positions", chosen))
    found, positions = _names(editor, node, "found", "positions")
    squeezing = make(
        "Squeeze", [found, editor.new_constant("axes", np.zeros(1, INT64))], [positions]
    )
    return [*_non_zero(editor, node, condition, found), squeezing, *_taken(editor, node, positions)]


def _unique(editor: Editor, node: Unique) -> list[Node]:
    values, indices, inverse, counts = (*node.outputs, "", "", "")[:4]
    words = ("all indices", "indices", "inverse", "all counts", "count")
    all_indices, own_indices, own_inverse, all_counts, count = _names(editor, node, *words)
    indices = indices or own_indices
    parts = [
        UniqueTables(node, [all_indices, inverse or own_inverse, all_counts, count]),
        FirstRows("FirstRows", [all_indices, count], [indices]),
    ]
    if counts:
        parts.append(FirstRows("FirstRows", [all_counts, count], [counts]))
    return parts + (_taken(editor, node, indices) if values else [])


def _suppression(editor: Editor, node: NonMaxSuppression) -> list[Node]:
    parts = _names(editor, node, "table", "count")
    return [SurvivingBoxes(node, parts), FirstRows("FirstRows", parts, node.outputs[:1])]


def _range(editor: Editor, node: Range) -> list[Node]:
    """A plan reads integer bounds by itself, if the step is a constant."""
    (start, _, delta), out = node.inputs, editor.tensor(node.outputs[0])
    if out is None or out.is_concrete or is_narrow_float(out.dtype):
        return []
    if is_integer(out.dtype) and out.dtype.itemsize >= 4 and delta in editor.constants:
        return []
    count = _names(editor, node, "count")
    length = RangeLength("RangeLength", node.inputs, count)
    return [length, CountedRange("Range", [start, delta, *count], node.outputs)]


_SPLITS: dict[type[Node], Callable[[Editor, Any], list[Node]]] = {
    NonZero: _non_zero,
    Compress: _compress,
    Unique: _unique,
    NonMaxSuppression: _suppression,
    Range: _range,
}
