"""Joins MatMulInteger with the elementwise nodes after it, and with the product of its scales."""

from __future__ import annotations

from dataflow.passes.editor import Editor
from dataflow.passes.fusions.elementwise import is_fusable, run_from
from dataflow.passes.patterns import is_private, made_by
from nodes.quantized.products import MatMulInteger, ScaledProduct


def fuse(editor: Editor) -> None:
    # Of two products that meet in a sum, the later takes it.
    for node in reversed(list(editor.each(MatMulInteger))):
        run = run_from(editor, node)
        if len(run) == 1:
            continue
        scales = [
            maker
            for name in dict.fromkeys(name for member in run[1:] for name in member.inputs)
            if name not in node.inputs
            and (maker := made_by(editor, name, "Mul"))
            and maker not in run
            and is_fusable(editor, maker)
            and is_private(editor, maker, run)
            and _is_row(editor, name)
        ]
        members = [node, *scales, *run[1:]]
        editor.replace(members, ScaledProduct(members))


def _is_row(editor: Editor, name: str) -> bool:
    spec = editor.tensor(name)
    return spec is not None and spec.rank <= 1
