"""What a language model's rotary tables tell of the lengths that it takes."""

from __future__ import annotations

from dataflow.graph.graph import Graph
from dataflow.passes.patterns import is_standard
from nodes.microsoft.group_query_attention import GroupQueryAttention, GroupQueryInputs
from nodes.microsoft.rotary import RotaryEmbedding
from nodes.node import Node


def positions_in_tables(graph: Graph) -> int | None:
    """How many positions the graph's own rotary tables hold, if it has such."""
    tables = [graph.constants.get(_table_of(node)) for node in graph]
    return min((len(table) for table in tables if table is not None), default=None)


def short_context(graph: Graph) -> int | None:
    """The most tokens that get the first tables, where an If chooses others for longer texts.

    That is how onnxruntime-genai writes long RoPE.
    """
    for node in graph:
        choice = graph.producers.get(_table_of(node))
        if choice is None or not is_standard(choice, "If"):
            continue
        test = graph.producers.get(choice.inputs[0])
        if test is not None and is_standard(test, "Greater", "GreaterOrEqual"):
            bound = graph.constants.get(test.inputs[1])
            if bound is not None and bound.size == 1:
                return int(bound.item()) - (test.op_type == "GreaterOrEqual")
    return None


def _table_of(node: Node) -> str:
    """The name of the cosines that the node turns by, or an empty one."""
    if isinstance(node, GroupQueryAttention) and node.do_rotary:
        return str(GroupQueryInputs(*node.inputs).cos_cache)
    return node.inputs[2] if isinstance(node, RotaryEmbedding) else ""
