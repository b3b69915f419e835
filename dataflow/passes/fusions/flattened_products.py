"""A Gemm between a Reshape to rows and a Reshape back, as GPT-2's layers are written.

Without the reshapes, the nodes that follow can join the product.
"""

from __future__ import annotations

from dataflow.passes.editor import Editor
from dataflow.passes.patterns import floats, made_by, read_by
from nodes.dense import Dense
from nodes.products import Gemm

ORDER = 34


def fuse(editor: Editor) -> None:
    for gemm in editor.each(Gemm):
        before, after = made_by(editor, gemm.inputs[0], "Reshape"), read_by(editor, gemm, "Reshape")
        is_plain = not gemm.transA and not gemm.transB and gemm.alpha == gemm.beta == 1
        if not (before and after and is_plain and len(gemm.inputs) == 3):
            continue
        x, out = floats(editor, before.inputs[0]), floats(editor, after.outputs[0])
        weights, bias = (editor.constants.get(name) for name in gemm.inputs[1:])
        if x is None or out is None or weights is None or bias is None:
            continue
        fits = weights.shape == (*x.shape[-1:], *out.shape[-1:]) and x.shape[:-1] == out.shape[:-1]
        if fits and weights.ndim == 2 and weights.size and bias.shape == weights.shape[1:]:
            inputs = [before.inputs[0], *gemm.inputs[1:]]
            editor.replace([gemm, after], Dense("Dense", inputs, after.outputs))
