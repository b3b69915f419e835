"""Cuts a language model's graph down to what generation needs: the last position's logits."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from dataflow.generation.interface import LOGITS
from dataflow.graph.graph import Graph
from dataflow.passes.editor import Editor
from nodes.node import Node
from nodes.registry import make
from tensor_map.sizes.assumptions import Assumptions

_PRODUCTS = frozenset(
    {"MatMul", "MatMulNBits", "MatMulBnb4", "FusedMatMul"}
    | {"MatMulInteger", "MatMulIntegerToFloat", "DynamicQuantizeMatMul"}
)
#: With constants for their other inputs, these treat each position by itself.
_BY_POSITION = _PRODUCTS | {
    *("Add", "Mul", "Div", "Tanh", "Cast", "Identity"),
    *("DynamicQuantizeLinear", "QuantizeLinear", "DequantizeLinear"),
}


def with_last_logits(graph: Graph, presents: Sequence[str], memory_limit: int) -> Graph:
    """Other outputs than `presents` go. A head that it cannot tell apart is left whole."""
    if graph.arms:  # the head lies inside an If
        return graph
    editor = Editor(graph, graph.inputs, [LOGITS, *presents], memory_limit)
    editor.remove_dead_nodes()
    editor.specs = dict(graph.specs)
    assumptions = Assumptions()
    assumptions.equal |= graph.assumptions.equal
    assumptions.not_negative |= graph.assumptions.not_negative
    if found := _head(editor):
        hidden, head = found
        last = editor.new_name(f"{hidden}.last")
        bounds = [editor.new_constant("bound", np.array([n])) for n in (-1, 2**63 - 1, 1)]
        nodes = [
            node.copy(inputs=tuple(last if name == hidden else name for name in node.inputs))
            for node in head
        ]
        for node, old in zip(nodes, head, strict=True):
            node.originals = old.originals or (old,)
        editor.replace(head, make("Slice", [hidden, *bounds], [last]), *nodes)
        with assumptions.recording():
            editor.determine_specs()
    return editor.graph(assumptions)


def _head(editor: Editor) -> tuple[str, list[Node]] | None:
    """The hidden states, and the nodes that make logits of them alone, in order."""
    head: list[Node] = []
    needed, has_product = {LOGITS}, False
    for node in reversed(editor.nodes):
        if needed.isdisjoint(node.outputs):
            continue
        op_types = {one.op_type for one in node.originals or (node,)}
        readers = {reader for name in node.outputs if name for reader in editor.readers(name)}
        if not op_types <= _BY_POSITION or not readers <= set(head):
            return None
        head.insert(0, node)
        has_product |= not op_types.isdisjoint(_PRODUCTS)
        needed -= set(node.outputs)
        needed |= {name for name in node.inputs if name and name not in editor.constants}
        spec = editor.tensor(min(needed)) if len(needed) == 1 else None
        logits = editor.tensor(LOGITS)
        if (
            has_product
            and spec
            and logits
            and spec.rank == 3
            and spec.shape[:2] == logits.shape[:2]
        ):
            return min(needed), head
    return None
