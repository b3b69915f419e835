"""An operator whose output sizes follow the data becomes a count, and the work that needs it.

Kernels can then do both, where the whole would run in Python.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from dataflow.passes.builder import NodeBuilder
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
from nodes.fused.text_rows import PaddedRows, RowMaker, TextRows
from nodes.node import Node
from nodes.tensor.generators import Range
from nodes.tensor.selection import Compress, NonZero, Unique
from nodes.text.strings import StringNormalizer, StringSplit
from nodes.text.tokenizer import Tokenizer
from nodes.vision.regions import NonMaxSuppression
from tensor_map.dtypes import INT64, Array, is_integer, is_narrow_float
from tensor_map.sizes.dimensions import depends_on_data


def split_at_counts(editor: Editor) -> None:
    """A node that does not fit its inputs is left whole, for the plan to report."""
    for kind, split in _SPLITS.items():
        for node in editor.each(kind):
            if any(map(editor.tensor, node.outputs)):
                new = NodeBuilder(editor, next(filter(None, node.outputs)))
                split(new, node)
                if new.nodes:
                    editor.replace([node], *new.nodes)


def _find_non_zero(new: NodeBuilder, x: str, output: str) -> str:
    count = new.add(CountNonZero("CountNonZero", [x], [new.name("count")]))
    return new.add(FindNonZero("NonZero", [x, count], [output]))


def _non_zero(new: NodeBuilder, node: NonZero) -> None:
    _find_non_zero(new, node.inputs[0], node.outputs[0])


def _take(new: NodeBuilder, node: Compress | Unique, positions: str | Array) -> None:
    """The node's first output: its input at these positions along its axis, or else flat."""
    x = node.inputs[0]
    if node.axis is None:
        x = new.make("Reshape", x, np.array([-1], INT64))
    new.make("Gather", x, positions, output=node.outputs[0], axis=node.axis or 0)


def _compress(new: NodeBuilder, node: Compress) -> None:
    condition = node.inputs[1]
    if condition in new.editor.constants:
        _take(new, node, np.flatnonzero(new.editor.constants[condition]).astype(INT64))
    else:
        found = _find_non_zero(new, condition, new.name("found"))
        _take(new, node, new.make("Squeeze", found, np.zeros(1, INT64)))


def _unique(new: NodeBuilder, node: Unique) -> None:
    values, indices, inverse, counts = (*node.outputs, "", "", "")[:4]
    all_indices, all_counts, count = map(new.name, ("all indices", "all counts", "count"))
    new.add(UniqueTables(node, [all_indices, inverse or new.name("inverse"), all_counts, count]))
    indices = indices or new.name("indices")
    new.add(FirstRows("FirstRows", [all_indices, count], [indices]))
    if counts:
        new.add(FirstRows("FirstRows", [all_counts, count], [counts]))
    if values:
        _take(new, node, indices)


def _suppression(new: NodeBuilder, node: NonMaxSuppression) -> None:
    parts = [new.name("table"), new.name("count")]
    new.add(SurvivingBoxes(node, parts))
    new.add(FirstRows("FirstRows", parts, node.outputs[:1]))


def _range(new: NodeBuilder, node: Range) -> None:
    """A plan reads integer bounds by itself, if the step is a constant."""
    (start, _, delta), out = node.inputs, new.editor.tensor(node.outputs[0])
    if out is None or out.is_concrete or is_narrow_float(out.dtype):
        return
    if is_integer(out.dtype) and out.dtype.itemsize >= 4 and delta in new.editor.constants:
        return
    count = new.add(RangeLength("RangeLength", node.inputs, [new.name("count")]))
    new.add(CountedRange("Range", [start, delta, count], node.outputs))


def _rows_of_text(new: NodeBuilder, node: RowMaker) -> None:
    out = new.editor.tensor(node.outputs[0])
    if out is None or not depends_on_data(out.shape[-1]):
        return
    rows, width = new.name("rows"), new.name("width")
    lengths = (*node.outputs, "")[1] or new.name("lengths")
    new.add(TextRows(node, [rows, lengths, width]))
    padding = node.pad_value if isinstance(node, Tokenizer) else ""
    new.add(PaddedRows("PaddedRows", [rows, width], node.outputs[:1], {"padding": padding}))


#: One that adds no node leaves the operator whole.
_SPLITS: dict[type[Node], Callable[[NodeBuilder, Any], None]] = {
    NonZero: _non_zero,
    Compress: _compress,
    Unique: _unique,
    NonMaxSuppression: _suppression,
    Range: _range,
    StringSplit: _rows_of_text,
    StringNormalizer: _rows_of_text,
    Tokenizer: _rows_of_text,
}
