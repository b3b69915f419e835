"""Weights of 16 bits that a model casts to float32 stay narrow, where folding would widen them.

A product reads them as they are. A Gather takes its rows first, and those are cast.
"""

from __future__ import annotations

from dataflow.passes.editor import Editor
from dataflow.passes.patterns import is_standard, made_by
from dataflow.passes.precision.products import LEAST_NARROW, as_product, known_value
from nodes.node import Node
from tensor_map.dtypes import FLOAT32
from tensor_map.narrow_dtypes import HALVES


def keep_cast_weights_narrow(editor: Editor) -> None:
    for node in editor.each(Node, "MatMul", "Gemm", "Gather"):
        if product := as_product(editor, node):
            if cast := _widening_cast(editor, product.weights):
                editor.replace([node], product.with_narrow(cast.inputs[0]))
        elif is_standard(node, "Gather") and (cast := _widening_cast(editor, node.inputs[0])):
            _gather_first(editor, node, cast)
    editor.remove_dead_nodes()


def _widening_cast(editor: Editor, name: str) -> Node | None:
    """The Cast that makes this float32 value from a large constant of 16 bits."""
    cast, wide = made_by(editor, name, "Cast"), editor.tensor(name)
    narrow = None if cast is None else known_value(editor, cast.inputs[0])
    if narrow is None or wide is None or narrow.size < LEAST_NARROW:
        return None
    return cast if narrow.dtype in HALVES and wide.dtype == FLOAT32 else None


def _gather_first(editor: Editor, gather: Node, cast: Node) -> None:
    table, result = editor.tensor(cast.inputs[0]), editor.tensor(gather.outputs[0])
    if table is not None and result is not None:
        rows = editor.new_value(gather.outputs[0], result.with_dtype(table.dtype))
        editor.replace(
            [gather],
            gather.copy(inputs=(cast.inputs[0], gather.inputs[1]), outputs=(rows,)),
            cast.copy(inputs=(rows,), outputs=gather.outputs),
        )
