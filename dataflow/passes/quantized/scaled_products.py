"""Joins an integer product or convolution with the elementwise nodes after it.

It also takes in the product of its scales, and the Dequantize of a residual, which stays in bytes.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from dataflow.passes.editor import Editor
from dataflow.passes.fusions.elementwise import is_fusable, run_from
from dataflow.passes.patterns import is_private, is_standard, other_input
from dataflow.passes.quantized.moves import are_equal_constants
from nodes.fused.quantized import ChannelsLastCodes, Encode, MultiplyAdd, RoundSteps, ScaledProduct
from nodes.node import Node
from nodes.quantized.linear import Dequantize
from nodes.quantized.products import MatMulInteger
from nodes.registry import make
from tensor_map.dtypes import FLOAT32


def fuse_scaled_products(editor: Editor) -> None:
    heads = [
        *editor.each(MatMulInteger),
        *editor.each(ChannelsLastCodes, "ChannelsLastConvInteger"),
    ]
    # Of two products that meet in a sum, the later takes it.
    for node in sorted(heads, key=editor.place, reverse=True):
        run = run_from(editor, node)
        if len(run) > 1:
            makers = list(_cheap_makers(editor, run))
            private = [maker for maker in makers if is_private(editor, maker, run)]
            members = [node, *makers, *_shortened(editor, run[1:])]
            editor.replace([*private, *run], ScaledProduct(members))


def _cheap_makers(editor: Editor, run: Sequence[Node]) -> Iterator[Node]:
    for name in dict.fromkeys(name for member in run[1:] for name in member.inputs):
        maker, spec = editor.producer(name), editor.tensor(name)
        if maker is None or spec is None or maker in run or name in run[0].inputs:
            continue
        is_scale = is_standard(maker, "Mul") and spec.rank <= 1 and is_private(editor, maker, run)
        if (is_scale or isinstance(maker, Dequantize)) and is_fusable(editor, maker):
            yield maker


def _shortened(editor: Editor, run: Sequence[Node]) -> list[Node]:
    """Fewer operations for a run that requantises. Any other keeps the model's own roundings."""
    members = {node: node for node in run}
    if any(isinstance(node, Encode) for node in run):
        _skip_round_trips(editor, members)
        _contract(editor, members)
    return list(members.values())


def _skip_round_trips(editor: Editor, members: dict[Node, Node]) -> None:
    """Codes that are only dequantised again stay floats. `members` maps old nodes to new ones."""
    for node in members:
        reader = editor.only_reader(node.outputs[0])
        if not (isinstance(node, Encode) and isinstance(reader, Dequantize) and reader in members):
            continue
        if are_equal_constants(editor, node.inputs[1], reader.inputs[2]):
            members[node] = RoundSteps("RoundSteps", node.inputs, node.outputs)
            members[reader] = make("Mul", reader.inputs[:2], reader.outputs)


def _contract(editor: Editor, members: dict[Node, Node]) -> None:
    for old, node in list(members.items()):
        (name,), reader = node.outputs, editor.only_reader(node.outputs[0])
        spec = editor.tensor(name)
        if reader not in members or reader is None or spec is None or spec.dtype != FLOAT32:
            continue
        is_sum = is_standard(members[reader], "Add") and reader.inputs.count(name) == 1
        if is_standard(node, "Mul") and is_sum:
            operands = [*node.inputs, other_input(reader, name)]
            members[reader] = MultiplyAdd("MultiplyAdd", operands, reader.outputs)
            del members[old]
