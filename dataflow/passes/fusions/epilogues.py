"""Joins a product or convolution with the elementwise nodes after it: activations, residuals."""

from __future__ import annotations

from dataflow.passes.editor import Editor
from dataflow.passes.fusions.elementwise import run_from
from dataflow.passes.patterns import floats, is_standard, same_spec
from nodes.fused.members import WithEpilogue


def fuse_epilogues(editor: Editor) -> None:
    for node in reversed(editor.nodes):  # of two products that meet in a sum, the later takes it
        is_head = is_standard(node, "MatMul", "Gemm", "Dense", "Conv")
        if (is_head or getattr(node, "takes_epilogue", False)) and floats(editor, node.outputs[0]):
            run = run_from(editor, node)
            if len(run) > 1 and same_spec(editor, node.outputs[0], run[-1].outputs[0]):
                editor.replace(run, WithEpilogue(run))
