"""A Gemm between a Reshape to rows and a Reshape back, as GPT-2's layers are written.

Without the reshapes, the nodes that follow can join the product.
"""

from __future__ import annotations

from dataflow.passes.editor import Editor
from dataflow.passes.patterns import floats, made_by, read_by
from nodes.fused.dense import Dense
from nodes.linalg.products import Gemm
from nodes.registry import make


def fuse(editor: Editor) -> None:
    for gemm in editor.each(Gemm):
        before, after = made_by(editor, gemm.inputs[0], "Reshape"), read_by(editor, gemm, "Reshape")
        is_plain = not gemm.transA and not gemm.transB and gemm.alpha == gemm.beta == 1
        if not (before and after and is_plain):
            continue
        x, out = floats(editor, before.inputs[0]), floats(editor, after.outputs[0])
        weights, *bias = (editor.constants.get(name) for name in filter(None, gemm.inputs[1:]))
        if x is None or out is None or weights is None or weights.ndim != 2 or not weights.size:
            continue
        fits = weights.shape == (*x.shape[-1:], *out.shape[-1:]) and x.shape[:-1] == out.shape[:-1]
        if fits and all(one is not None and one.shape == weights.shape[1:] for one in bias):
            inputs, outputs = [before.inputs[0], *filter(None, gemm.inputs[1:])], after.outputs
            product = Dense("Dense", inputs, outputs) if bias else make("MatMul", inputs, outputs)
            editor.replace([gemm, after], product)
