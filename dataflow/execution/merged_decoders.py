"""What a growing step needs to know of a merged decoder.

That is one If, which an input switches: one arm reads the prompt, and the other continues from
caches. With an encoder, the first arm also makes the keys and values of cross-attention. The second
only reads those, and gives placeholders in their stead.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from dataflow.graph.graph import Arm, Graph
from dataflow.passes.cleanup.inlining import inline_subgraphs
from dataflow.passes.editor import Editor
from nodes.control_flow.conditional import If
from tensor_map.sizes.assumptions import Assumptions


def with_arm_taken(graph: Graph, arm: Arm, memory_limit: int) -> Graph:
    """The graph for the calls that take this arm. It still has the input, and ignores it."""
    editor = Editor(graph, graph.inputs, graph.outputs, memory_limit)
    editor.specs = dict(graph.specs)
    condition = editor.new_constant(arm.condition, np.array(arm.taken_if))
    for node in editor.each(If):
        if node.inputs[0] == arm.condition:
            editor.rewire(node, [condition, *node.inputs[1:]])
    inline_subgraphs(editor)
    editor.remove_dead_nodes()
    editor.arms = {one: own for one, own in graph.arms.items() if one.condition != arm.condition}
    assumptions = Assumptions()
    for part in (graph.assumptions, graph.arms[arm]):
        assumptions.equal |= part.equal
        assumptions.not_negative |= part.not_negative
    with assumptions.recording():
        editor.determine_specs()
    return editor.graph(assumptions)


def is_placeholder(made: Any, before: Any) -> bool:
    """Whether an output stands for the state before it: it has positions, but none of its items."""
    shape: tuple[int, ...] = getattr(made, "shape", ())
    earlier: tuple[int, ...] = getattr(before, "shape", ())
    return len(shape) == len(earlier) == 4 and shape[0] == 0 < min(shape[2], earlier[0])


def is_made_anew(graph: Graph, output: str, past: str) -> bool:
    """Whether an If makes the output without the past in either arm, so that it cannot grow."""
    node = next((one for one in graph.nodes if output in one.outputs), None)
    if not isinstance(node, If):
        return False
    position = node.outputs.index(output)
    for arm in (node.then_branch, node.else_branch):
        assert isinstance(arm, Graph)
        read = _sources(arm, {arm.outputs[position]})
        captures = zip(arm.inputs, node.inputs[1:], strict=True)
        if past in _sources(graph, {outer for inner, outer in captures if inner in read}):
            return False
    return True


def _sources(graph: Graph, names: set[str]) -> set[str]:
    """These values, and all that they are computed from."""
    found = set(names)
    for node in reversed(graph.nodes):
        if not found.isdisjoint(node.outputs):
            found.update(filter(None, node.inputs))
    return found
