"""Gives a language model's sliding-window layers caches that grow like any other.

A sliding cache is copied whole for each token, and cannot go back to an earlier one. The window
alone decides what a query sees, so a cache that keeps every key gives the same results.
"""

from __future__ import annotations

from dataflow.graph.graph import Graph
from dataflow.passes.editor import Editor
from nodes.microsoft.group_query_attention import GroupQueryAttention
from tensor_map.sizes.assumptions import Assumptions


def with_whole_caches(graph: Graph, memory_limit: int) -> Graph:
    sliding = [
        node
        for node in graph.nodes
        if isinstance(node, GroupQueryAttention) and node.sliding_window_cache
    ]
    if not sliding:
        return graph
    editor = Editor(graph, graph.inputs, graph.outputs, memory_limit)
    editor.arms = dict(graph.arms)
    for node in sliding:
        editor.replace([node], node.copy(sliding_window_cache=False))
    assumptions = Assumptions()
    assumptions.equal |= graph.assumptions.equal
    assumptions.not_negative |= graph.assumptions.not_negative
    with assumptions.recording():
        editor.determine_specs()
    return editor.graph(assumptions)
