"""A sequence that a Loop only appends to, and that is then concatenated, becomes a scan output.

Exporters write Python's `items.append(x)` and `torch.cat(items)` so. A list lives in Python, and a
scan output does not.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from dataflow.graph.graph import Graph
from dataflow.passes.builder import NodeBuilder
from dataflow.passes.editor import Editor
from nodes.control_flow.loop import Loop
from nodes.node import Node
from nodes.registry import make
from nodes.tensor.sequences import (
    ConcatFromSequence,
    SequenceConstruct,
    SequenceEmpty,
    SequenceInsert,
)
from tensor_map.dtypes import INT64
from tensor_map.sizes.specs import TensorSpec, UnknownSpec


class _Collection(NamedTuple):
    number: int  # among the carried values
    first_items: tuple[str, ...]
    insertion: Node
    item: TensorSpec
    joining: ConcatFromSequence


def collect_in_scan_outputs(editor: Editor) -> None:
    changed = False
    for loop in editor.each(Loop):
        while collection := _find(editor, loop):
            loop, changed = _rewrite(editor, loop, collection), True
    if changed:
        editor.determine_specs()


def _find(editor: Editor, loop: Loop) -> _Collection | None:
    body = loop.body
    assert isinstance(body, Graph)
    carried = zip(loop.parts(loop.inputs)[2], [*body.inputs][2:], loop.outputs, strict=False)
    for number, (initial, inside, final) in enumerate(carried):
        start, joining = editor.producer(initial), editor.only_reader(final)
        readers = [node for node in body.nodes if inside in node.inputs]
        if not isinstance(start, SequenceEmpty | SequenceConstruct) or len(readers) != 1:
            continue
        insertion, grown = readers[0], body.outputs[1 + number]
        if not isinstance(joining, ConcatFromSequence) or not isinstance(insertion, SequenceInsert):
            continue
        is_private = (
            inside not in body.outputs
            and body.outputs.count(grown) == 1
            and not any(grown in node.inputs for node in body.nodes)
        )
        item = body.specs.get(insertion.inputs[1])
        if not is_private or insertion.outputs != (grown,) or len(insertion.inputs) != 2:
            continue
        rank = item.rank + joining.new_axis if isinstance(item, TensorSpec) else 0
        if isinstance(item, TensorSpec) and -rank <= joining.axis < rank:
            return _Collection(number, start.inputs, insertion, item, joining)
    return None


def _rewrite(editor: Editor, loop: Loop, collection: _Collection) -> Loop:
    """The items are collected along their first axis, which is then moved to where it belongs."""
    number, first_items, _, item, joining = collection
    rank = item.rank + joining.new_axis
    axis = joining.axis % rank
    to_front = (
        None if joining.new_axis or not axis else (axis, *range(axis), *range(axis + 1, rank))
    )
    body = _body_that_scans(loop, collection, to_front)
    carried_count = len(loop.parts(loop.inputs)[2])
    outputs = [*loop.outputs, *[""] * (len(body.outputs) - 1 - len(loop.outputs))]
    collected = editor.new_name(outputs.pop(number))
    added = () if joining.new_axis else (len(outputs) + 1 - carried_count,)
    scanning = loop.copy(
        body=body,
        inputs=loop.inputs[: 2 + number] + loop.inputs[3 + number :],
        outputs=(*outputs, collected),
        _joined=loop.joined.union(added),
    )
    new, parts = NodeBuilder(editor, joining.outputs[0]), list(first_items)
    back = (*range(1, axis + 1), 0, *range(axis + 1, rank))
    moved = new.make("Transpose", collected, perm=back) if axis else collected
    if joining.new_axis:
        parts = [new.make("Unsqueeze", name, np.array([axis], INT64)) for name in parts]
    new.make("Concat", *parts, moved, output=joining.outputs[0], axis=axis)
    editor.replace([joining], *new.nodes)
    editor.replace([loop], scanning)
    return scanning


def _body_that_scans(loop: Loop, collection: _Collection, order: tuple[int, ...] | None) -> Graph:
    body, number, name = loop.body, collection.number, collection.insertion.inputs[1]
    assert isinstance(body, Graph)
    nodes, specs = [one for one in body.nodes if one is not collection.insertion], dict(body.specs)
    if order is not None:  # under the name that the sequence had, which is now free
        nodes.append(make("Transpose", [name], collection.insertion.outputs, perm=order))
        nodes[-1].originals = collection.insertion.originals or (collection.insertion,)
        name = collection.insertion.outputs[0]
        specs[name] = collection.item.with_shape([collection.item.shape[axis] for axis in order])
    inputs = [pair for place, pair in enumerate(body.inputs.items()) if place != 2 + number]
    declared = [*body.declared_outputs, UnknownSpec(collection.item.dtype)]
    return Graph(
        nodes,
        dict(inputs),
        [*body.outputs[: 1 + number], *body.outputs[2 + number :], name],
        body.constants,
        declared_outputs=declared[: 1 + number] + declared[2 + number :] if declared[1:] else (),
        specs=specs,
        assumptions=body.assumptions,
    )
