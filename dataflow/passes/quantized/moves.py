"""Lets nodes that only move or pick elements work on codes, between Dequantize and Quantize.

Each step leaves every result as it was, bit for bit.
"""

from __future__ import annotations

from dataflow.passes.editor import Editor
from dataflow.passes.patterns import is_standard
from nodes.node import Node
from nodes.quantized.linear import Dequantize, Quantize
from nodes.registry import make
from nodes.support.input_types import BYTES
from tensor_map.dtypes import DType
from tensor_map.values import are_equal

_MOVES = (
    *("DepthToSpace", "Flatten", "Gather", "MaxPool", "Pad", "Reshape", "Resize", "Slice"),
    *("SpaceToDepth", "Split", "Squeeze", "Transpose", "Unsqueeze"),
)
_FARTHEST = 8  # moves between the two
_LEAST_SCALE, _GREATEST_SCALE = 1e-30, 1e30  # between which a code survives the round trip


def move_codes(editor: Editor) -> None:
    if not (editor.has(Quantize) and editor.has(Dequantize)):
        return
    for node in editor.each(Node, *_MOVES):
        before = editor.producer(node.inputs[0])
        if not isinstance(before, Dequantize) or before.outputs[0] in node.inputs[1:]:
            continue
        if has_one_step(editor, before) and _ends_in_codes(editor, node, _FARTHEST):
            _dequantize_after(editor, node, before)
    for node in editor.each(Quantize):
        joined = editor.producer(node.inputs[0])
        if joined and is_standard(joined, "Concat") and editor.only_reader(node.inputs[0]) is node:
            _quantize_before(editor, node, joined)
    for name in [node.outputs[0] for node in editor.each(Quantize)]:
        _skip_round_trip(editor, name)


def has_one_step(editor: Editor, node: Quantize | Dequantize) -> bool:
    """Whether its codes are bytes, with one zero point and one positive scale, both constant."""
    scale, zero_point = (editor.constants.get(name) for name in node.inputs[1:])
    if scale is None or zero_point is None or scale.ndim or zero_point.ndim:
        return False
    return zero_point.dtype in BYTES and bool(_LEAST_SCALE < scale < _GREATEST_SCALE)


def _ends_in_codes(editor: Editor, node: Node, farthest: int) -> bool:
    if isinstance(node, Quantize) or is_standard(node, "Shape"):
        return True
    if not farthest or not (_only_moves(node) or is_standard(node, "Concat")):
        return False
    return all(
        editor.tensor(name) is not None
        and not editor.is_output(name)
        and all(_ends_in_codes(editor, reader, farthest - 1) for reader in editor.readers(name))
        for name in filter(None, node.outputs)
    )


def _only_moves(node: Node) -> bool:
    if not is_standard(node, *_MOVES):
        return False
    if node.op_type == "Resize":
        crops = node.attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize"
        return node.attributes.get("mode", "nearest") == "nearest" and not crops
    if node.op_type == "Pad":  # with zeros, and not in the old form that has attributes
        return len(node.inputs) > 1 and not any(node.inputs[2:3])
    return node.op_type != "MaxPool" or not any(node.outputs[1:])


def _dequantize_after(editor: Editor, node: Node, before: Dequantize) -> None:
    codes, scale, zero_point = before.inputs
    inputs, dtype = [codes, *node.inputs[1:]], editor.constants[zero_point].dtype
    if node.op_type == "Pad":
        inputs[2:3] = [zero_point]
    moved = tuple(name and _new_codes(editor, name, dtype) for name in node.outputs)
    after = [
        Dequantize("Dequantize", [source, scale, zero_point], [name])
        for source, name in zip(moved, node.outputs, strict=True)
        if name
    ]
    editor.replace([node], node.copy(inputs=tuple(inputs), outputs=moved), *after)


def _quantize_before(editor: Editor, node: Quantize, joined: Node) -> None:
    if not has_one_step(editor, node) or not all(map(editor.tensor, joined.inputs)):
        return
    dtype = editor.constants[node.inputs[2]].dtype
    parts = [
        Quantize("Quantize", [name, *node.inputs[1:]], [_new_codes(editor, name, dtype)])
        for name in joined.inputs
    ]
    inputs = tuple(part.outputs[0] for part in parts)
    editor.replace([joined, node], *parts, joined.copy(inputs=inputs, outputs=node.outputs))


def _skip_round_trip(editor: Editor, name: str) -> None:
    node = editor.producer(name)
    assert isinstance(node, Quantize)
    before = editor.producer(node.inputs[0])
    if not isinstance(before, Dequantize):
        return
    if not has_one_step(editor, before) or not has_one_step(editor, node):
        return
    if all(map(are_equal_constants, [editor] * 2, before.inputs[1:], node.inputs[1:])):
        editor.replace([node], make("Identity", before.inputs[:1], [name]))
        editor.redirect(name, before.inputs[0])


def are_equal_constants(editor: Editor, first: str, second: str) -> bool:
    a, b = editor.constants.get(first), editor.constants.get(second)
    return a is not None and b is not None and a.dtype == b.dtype and are_equal(a, b)


def _new_codes(editor: Editor, real: str, dtype: DType) -> str:
    spec = editor.tensor(real)
    assert spec is not None
    return editor.new_value(f"{real}.codes", spec.with_dtype(dtype))
