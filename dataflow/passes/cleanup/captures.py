"""A node stops capturing the outer values that its subgraphs no longer read.

Constants have moved into the subgraphs by now, and would still be copied in on every run.
"""

from __future__ import annotations

from dataflow.graph.graph import Graph
from dataflow.passes.editor import Editor
from nodes.support.subgraphs import Subgraph, SubgraphNode


def drop_unread_captures(editor: Editor) -> None:
    for node in editor.each(SubgraphNode):
        places = range(-node.captured, 0)
        unread = set(places)
        for graph in node.subgraphs.values():
            assert isinstance(graph, Graph)
            names = list(graph.inputs)
            unread -= {place for place in places if names[place] in graph.last_reads}
        if unread:
            own, captures = node.split_captures(node.inputs)
            graphs = {name: _without(graph, unread) for name, graph in node.subgraphs.items()}
            kept = [captures[place] for place in places if place not in unread]
            editor.replace([node], node.copy(inputs=tuple(own), **graphs).capturing(kept))


def _without(graph: Subgraph, places: set[int]) -> Graph:
    """`places` count from the end of the inputs."""
    assert isinstance(graph, Graph)
    inputs = enumerate(graph.inputs.items(), -len(graph.inputs))
    return Graph(
        graph.nodes,
        dict(pair for place, pair in inputs if place not in places),
        graph.outputs,
        graph.constants,
        declared_outputs=graph.declared_outputs,
        specs=graph.specs,
        assumptions=graph.assumptions,
    )
