"""Joins elementwise nodes of one shape, of which only the last is read elsewhere, into one loop."""

from __future__ import annotations

from dataflow.passes.editor import Editor
from dataflow.passes.patterns import is_closed
from nodes.elementwise.arithmetic import Elementwise
from nodes.fused.members import ElementwiseRun
from nodes.node import Node
from tensor_map.dtypes import BOOL, FLOAT32, FLOAT64, is_integer
from tensor_map.narrow_dtypes import HALVES

_MOST_MEMBERS = 16
_MOST_OPERANDS = 24


def fuse_elementwise(editor: Editor) -> None:
    for node in editor.each(Elementwise):
        if is_fusable(editor, node) and len(run := run_from(editor, node)) > 1:
            editor.replace(run, ElementwiseRun(run))


def is_fusable(editor: Editor, node: Node) -> bool:
    if not isinstance(node, Elementwise) or len(node.outputs) != 1 or node.domain:
        return False
    if len(node.inputs) > _MOST_OPERANDS:
        return False
    specs = [editor.tensor(name) for name in (*node.inputs, *node.outputs) if name]
    dtypes = (FLOAT32, FLOAT64, BOOL, *(HALVES if node.op_type == "Cast" else ()))
    return all(spec and (spec.dtype in dtypes or is_integer(spec.dtype)) for spec in specs)


def run_from(editor: Editor, head: Node) -> list[Node]:
    """`head`, and as many of the elementwise nodes after it as can join it."""
    spec = editor.tensor(head.outputs[0])
    if (
        spec is None
        or any(head.outputs[1:])
        or not all(map(editor.tensor, filter(None, head.inputs)))
    ):
        return [head]
    run, best = [head], 1
    waiting: set[Node] = set()
    while len(run) < _MOST_MEMBERS and editor.reader_count(run[-1].outputs[0]) < _MOST_MEMBERS:
        waiting.update(editor.readers(run[-1].outputs[0]))
        if not waiting or editor.is_output(run[-1].outputs[0]):
            break
        node = min(waiting, key=editor.place)
        waiting.remove(node)
        made = editor.tensor(node.outputs[0]) if is_fusable(editor, node) else None
        if made is None or made.shape != spec.shape:
            break
        operands = {name for member in (*run, node) for name in member.inputs}
        if len(operands) > _MOST_OPERANDS + len(run):
            break
        run.append(node)
        if not waiting and is_closed(editor, run):
            best = len(run)
    return run[:best]
