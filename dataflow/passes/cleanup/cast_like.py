"""CastLike becomes Cast, which has a kernel, folds, and does not keep a second input alive."""

from __future__ import annotations

from dataflow.passes.cleanup.constants import fold_constants
from dataflow.passes.editor import Editor
from nodes.elementwise.cast import CastLike
from nodes.registry import make
from tensor_map.dtypes import dtype_code


def replace_cast_like(editor: Editor) -> None:
    of_constants = False
    for node in editor.each(CastLike):
        if (like := editor.tensor(node.inputs[1])) is not None:
            attributes = {"to": dtype_code(like.dtype), **node.attributes}
            editor.replace([node], make("Cast", node.inputs[:1], node.outputs, **attributes))
            of_constants |= node.inputs[0] in editor.constants
    if of_constants and fold_constants(editor):
        editor.determine_specs()
