"""Makes QuantizeLinear and DequantizeLinear elementwise, so that they join loops and epilogues."""

from __future__ import annotations

import numpy as np

from dataflow.passes.builder import NodeBuilder
from dataflow.passes.editor import Editor
from dataflow.passes.patterns import is_standard
from nodes.node import Node
from nodes.quantized.linear import DequantizeLinear, DynamicQuantizeLinear, Linear
from nodes.tensor.gather import Gather
from tensor_map.dtypes import Array
from tensor_map.sizes.dimensions import is_number
from tensor_map.sizes.specs import TensorSpec


def make_elementwise(editor: Editor) -> None:
    for node in editor.each(Linear):
        if (parameters := _parameters(editor, node)) is not None:
            names = [
                one if isinstance(one, str) else editor.new_constant(node.outputs[0], one)
                for one in parameters
            ]
            editor.replace([node], node.elementwise([node.inputs[0], *names], node.outputs))


def share_dynamic_quantization(editor: Editor) -> None:
    """Products that each quantise the same value, as fused operators do, get one set of codes."""
    first: dict[str, Node] = {}
    for node in editor.each(DynamicQuantizeLinear):
        if len(node.outputs) < 3 or not all(node.outputs):
            continue
        earlier = first.setdefault(node.inputs[0], node)
        if earlier is not node:
            for name, shared in zip(node.outputs, earlier.outputs, strict=True):
                editor.redirect(name, shared)


def keep_tables_quantized(editor: Editor) -> None:
    """Gathers a constant table's codes and dequantises those, before folding can widen it all."""
    changed = False
    for node in editor.each(DequantizeLinear):
        table, readers = editor.tensor(node.inputs[0]), editor.readers(node.outputs[0])
        if table is None or table.value is None or editor.is_output(node.outputs[0]):
            continue
        parameters = _parameters(editor, node)
        arrays = [one for one in parameters or () if not isinstance(one, str)]
        if len(arrays) == 2 and all(_is_lookup(editor, reader) for reader in readers):
            for reader in readers:
                assert isinstance(reader, Gather)
                _gather_first(editor, node, reader, table, arrays)
            editor.remove(node)
            changed = True
    if changed:
        editor.determine_specs()


def _parameters(editor: Editor, node: Linear) -> list[str | Array] | None:
    """A scale and a zero point that broadcast: as arrays where known, and otherwise by name."""
    x, scale, *zero = map(editor.tensor, node.inputs)
    out = editor.tensor(node.outputs[0])
    if x is None or scale is None or out is None or not node.is_elementwise(x, scale, out):
        return None
    parameters: list[str | Array] = []
    for name, spec in zip(node.inputs[1:], (scale, *zero), strict=True):
        if spec is not None and spec.value is not None:
            if spec.value.size != 1 and not is_number(x.shape[node.axis]):
                return None  # the axis must still be checked: a size of one would broadcast
            parameters.append(spec.value.reshape(node.broadcast_shape(spec.value.shape, x.rank)))
        elif spec is not None and not spec.shape:
            parameters.append(name)
        else:
            return None
    codes = x if isinstance(node, DequantizeLinear) else out
    return parameters if zero else [*parameters, np.zeros((), codes.dtype)]


def _is_lookup(editor: Editor, node: Node) -> bool:
    return is_standard(node, "Gather") and editor.tensor(node.outputs[0]) is not None


def _gather_first(
    editor: Editor, node: Linear, gather: Gather, table: TensorSpec, parameters: list[Array]
) -> None:
    axis, (result,) = gather.axis % table.rank, gather.outputs
    indices = editor.tensor(gather.inputs[1])
    assert indices is not None
    new = NodeBuilder(editor, result)
    names = [new.make("Gather", node.inputs[0], gather.inputs[1], axis=axis)]
    for value in parameters:
        shape = (1,) * (table.rank - value.ndim) + value.shape
        if shape[axis] == 1:
            shape = (*shape[:axis], *[1] * indices.rank, *shape[axis + 1 :])
            names.append(new.operand(value.reshape(shape)))
        else:
            names.append(new.make("Gather", value.reshape(shape), gather.inputs[1], axis=axis))
    editor.replace([gather], *new.nodes, node.elementwise(names, gather.outputs))
