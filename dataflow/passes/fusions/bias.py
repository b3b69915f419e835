"""A MatMul by a matrix, or a Gemm without C, followed by adding a constant row."""

from __future__ import annotations

from dataflow.passes.editor import Editor
from dataflow.passes.patterns import floats, is_standard, other_input, read_by, same_spec
from nodes.fused.dense import Dense
from nodes.registry import make


def fuse(editor: Editor) -> None:
    for node in editor.nodes:
        if not is_standard(node, "MatMul", "Gemm") or len(node.inputs) != 2:
            continue
        add, weights = read_by(editor, node, "Add"), floats(editor, node.inputs[1])
        out = floats(editor, node.outputs[0])
        if add is None or weights is None or out is None or weights.rank != 2:
            continue
        name = other_input(add, node.outputs[0])
        bias = editor.constants.get(name)
        if bias is None or not bias.shape[-1:] == (bias.size,) == out.shape[-1:]:
            continue
        if same_spec(editor, node.outputs[0], add.outputs[0]):
            inputs = [*node.inputs, name]
            if node.op_type == "Gemm":
                fused = make("Gemm", inputs, add.outputs, **(node.attributes | {"beta": 1.0}))
            else:
                fused = Dense("Dense", inputs, add.outputs)
            editor.replace([node, add], fused)
