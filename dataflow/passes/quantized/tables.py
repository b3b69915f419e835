"""Replaces a costly function from one tensor of bytes to another by a table of its 256 values."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from dataflow.passes.editor import Editor
from nodes.elementwise.arithmetic import Elementwise
from nodes.fused.quantized import ByteTable
from nodes.quantized.linear import Dequantize, Quantize
from nodes.support.evaluation import evaluate
from nodes.support.input_types import BYTES
from tensor_map.dtypes import UINT8, Array
from tensor_map.errors import DataflowError

#: These cost less in the epilogue of the layer before them than a table does.
_CHEAP = frozenset({"Add", "Clip", "Dequantize", "Max", "Min", "Mul", "Quantize", "Relu", "Sub"})


class _Function(NamedTuple):
    codes: str
    table: Array
    is_costly: bool


def tabulate_activations(editor: Editor) -> None:
    if not (editor.has(Quantize) and editor.has(Dequantize)):
        return
    functions: dict[str, _Function] = {}
    for node in editor.each(Elementwise):
        if (function := _function_of(editor, node, functions)) is not None:
            functions[node.outputs[0]] = function
    for quantize in editor.each(Quantize):  # one that only feeds a later table is then dead
        (name,), function = quantize.outputs, functions.get(quantize.outputs[0])
        if function and function.is_costly and function.table.dtype in BYTES:
            table = editor.new_constant(f"{name}.table", function.table)
            editor.replace([quantize], ByteTable("ByteTable", [function.codes, table], [name]))


def _function_of(
    editor: Editor, node: Elementwise, known: dict[str, _Function]
) -> _Function | None:
    """The node's output as a function of one tensor of bytes, if it is one."""
    source, out = editor.tensor(node.inputs[0]), editor.tensor(node.outputs[0])
    given = {name: known[name] for name in node.inputs if name in known}
    if isinstance(node, Dequantize) and not given and source and source.dtype in BYTES:
        every_code = np.arange(256, dtype=UINT8).view(source.dtype)
        given[node.inputs[0]] = _Function(node.inputs[0], every_code, False)
    roots = {function.codes for function in given.values()}
    if len(roots) != 1 or out is None or not node.deterministic:
        return None
    codes = roots.pop()
    if (spec := editor.tensor(codes)) is None or spec.rank != out.rank:
        return None
    values: list[Array | None] = []
    for name in node.inputs:
        if not name or name in given:
            values.append(given[name].table if name else None)
        elif name in editor.constants and editor.constants[name].size == 1:
            values.append(editor.constants[name].reshape(()))
        else:
            return None
    try:
        table = evaluate(node, values, editor.memory_limit)[0]
    except DataflowError:  # perhaps for a code that never comes
        return None
    is_costly = node.op_type not in _CHEAP or any(one.is_costly for one in given.values())
    return _Function(codes, table, is_costly) if table.shape == (256,) else None
