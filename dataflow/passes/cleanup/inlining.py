"""Replaces an If whose condition is known, or a function, by the nodes that it would run."""

from __future__ import annotations

from dataflow.graph.graph import Graph
from dataflow.passes.editor import Editor
from nodes.node import Node
from nodes.registry import make
from nodes.support.subgraphs import SubgraphNode
from tensor_map.errors import DataflowError


def inline_subgraphs(editor: Editor) -> bool:
    changed = False
    for node in editor.each(SubgraphNode):
        try:
            inlined = node.inlined_graph(editor.input_specs(node))
        except DataflowError:  # the plan reports it, with the node's name
            continue
        if inlined is not None:
            graph, taken = inlined
            assert isinstance(graph, Graph)
            editor.replace([node], *_nodes_for(editor, node, graph, taken))
            changed = True
    return changed


def _nodes_for(editor: Editor, node: SubgraphNode, graph: Graph, taken: list[int]) -> list[Node]:
    names = {"": ""} | {name: node.inputs[i] for name, i in zip(graph.inputs, taken, strict=True)}
    for name, value in graph.constants.items():
        names[name] = editor.new_constant(name, value)
    aliases = []
    for inner, outer in zip(graph.outputs, node.outputs, strict=False):
        if outer and names.setdefault(inner, outer) != outer:
            aliases.append(make("Identity", [names[inner]], [outer]))
    made = [name for inner in graph.nodes for name in inner.outputs]
    names |= {name: editor.new_name(name) for name in made if name not in names}
    is_function = not node.subgraphs  # whose nodes the user never wrote
    return [
        inner.copy(
            inputs=tuple(names[name] for name in inner.inputs),
            outputs=tuple(names[name] for name in inner.outputs),
            originals=() if is_function else inner.originals or (inner,),
        )
        for inner in graph.nodes
    ] + aliases
