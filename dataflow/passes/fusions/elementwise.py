"""Joins elementwise nodes of one shape, of which only the last is read elsewhere, into one loop."""

from __future__ import annotations

from dataflow.passes.editor import Editor
from dataflow.passes.patterns import is_closed, is_private
from nodes.elementwise.arithmetic import Elementwise
from nodes.fused.members import ElementwiseRun, operands_of
from nodes.node import Node
from tensor_map.dtypes import BOOL, FLOAT32, FLOAT64, is_integer
from tensor_map.narrow_dtypes import HALVES

_MOST_MEMBERS = 16
_MOST_OPERANDS = 24


def fuse_elementwise(editor: Editor) -> None:
    for node in editor.each(Elementwise):
        if is_fusable(editor, node) and len(run := run_from(editor, node)) > 1:
            run = _with_tributaries(editor, run)
            editor.replace(run, ElementwiseRun(run))


def _with_tributaries(editor: Editor, run: list[Node]) -> list[Node]:
    """With the nodes of its shape that only it reads, such as the second product of a*b + c*d."""
    members, made = list(run), editor.tensor(run[-1].outputs[0])
    for member in members:  # which grow
        for source in filter(None, map(editor.producer, member.inputs)):
            if source in members or len(members) == _MOST_MEMBERS or not is_fusable(editor, source):
                continue
            spec = editor.tensor(source.outputs[0])
            is_alike = spec is not None and made is not None and spec.shape == made.shape
            has_room = len(operands_of([*members, source])) <= _MOST_OPERANDS
            if is_alike and has_room and is_private(editor, source, members):
                members.append(source)
    return sorted(members, key=editor.place)


def is_fusable(editor: Editor, node: Node) -> bool:
    """Only what every kernel can compute, or one such node would send the others to NumPy."""
    if not isinstance(node, Elementwise) or len(node.outputs) != 1 or node.domain:
        return False
    if len(node.inputs) > _MOST_OPERANDS:
        return False
    specs = [editor.tensor(name) for name in (*node.inputs, *node.outputs) if name]
    if node.op_type == "Pow" and specs[0] and is_integer(specs[0].dtype):
        return False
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
