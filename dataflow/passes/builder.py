"""Makes the nodes that a pass puts in place of others, with their values' names and specs.

    new = NodeBuilder(editor, old.outputs[0])
    scaled = new.make("Mul", old.inputs[0], np.array(2, FLOAT32))
    new.make("Relu", scaled, output=old.outputs[0])
    editor.replace([old], *new.nodes)

One node whose outputs all have names already needs no builder: `nodes.registry.make` gives it.
"""

from __future__ import annotations

from typing import Any

from dataflow.passes.editor import Editor
from nodes.node import Node
from nodes.registry import make
from tensor_map.dtypes import Array


class NodeBuilder:
    """`nodes` are in the order that they run. New values are named after `label`."""

    def __init__(self, editor: Editor, label: str) -> None:
        self.editor = editor
        self.label = label
        self.nodes: list[Node] = []

    def make(
        self, op_type: str, *operands: str | Array, output: str = "", **attributes: Any
    ) -> str:
        """Adds a standard node, and gives its output's name. An array becomes a constant."""
        inputs = [self.operand(one) for one in operands]
        return self.add(make(op_type, inputs, [output or self.name(op_type)], **attributes))

    def add(self, node: Node) -> str:
        """Adds any node, and gives its first output's name.

        Its shape rule gives the specs of those outputs that have none yet.
        """
        self.nodes.append(node)
        if not all(name in self.editor.specs for name in filter(None, node.outputs)):
            for name, spec in self.editor.output_specs(node).items():
                self.editor.specs.setdefault(name, spec)
        return node.outputs[0]

    def name(self, word: str) -> str:
        """For a value that a node is about to make."""
        return self.editor.new_name(f"{self.label}.{word}")

    def operand(self, value: str | Array) -> str:
        if isinstance(value, str):
            return value
        return self.editor.new_constant(f"{self.label}.constant", value)

    def ending_in(self, output: str) -> list[Node]:
        """The nodes, with the last making `output` in place of a new value that nothing reads."""
        return [*self.nodes[:-1], self.nodes[-1].copy(outputs=(output,))]
