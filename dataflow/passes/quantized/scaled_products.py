"""Joins an integer product or convolution with the elementwise nodes after it.

It also takes in the product of its scales, and the Dequantize of a residual, which stays in bytes.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from dataflow.passes.editor import Editor
from dataflow.passes.fusions.elementwise import is_fusable, run_from
from dataflow.passes.patterns import is_private, is_standard
from dataflow.passes.quantized.moves import are_equal_constants
from nodes.fused.quantized import ChannelsLastCodes, Encode, RoundSteps, ScaledProduct
from nodes.node import Node
from nodes.quantized.linear import Dequantize
from nodes.quantized.products import MatMulInteger
from nodes.registry import make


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
            members = [node, *makers, *_without_round_trips(editor, run[1:])]
            editor.replace([*private, *run], ScaledProduct(members))


def _cheap_makers(editor: Editor, run: Sequence[Node]) -> Iterator[Node]:
    for name in dict.fromkeys(name for member in run[1:] for name in member.inputs):
        maker, spec = editor.producer(name), editor.tensor(name)
        if maker is None or spec is None or maker in run or name in run[0].inputs:
            continue
        is_scale = is_standard(maker, "Mul") and spec.rank <= 1 and is_private(editor, maker, run)
        if (is_scale or isinstance(maker, Dequantize)) and is_fusable(editor, maker):
            yield maker


def _without_round_trips(editor: Editor, run: Sequence[Node]) -> list[Node]:
    """Codes that are only dequantised again stay floats."""
    members = {node: node for node in run}
    for node in run:
        reader = editor.only_reader(node.outputs[0])
        if not (isinstance(node, Encode) and isinstance(reader, Dequantize) and reader in members):
            continue
        if are_equal_constants(editor, node.inputs[1], reader.inputs[2]):
            members[node] = RoundSteps("RoundSteps", node.inputs, node.outputs)
            members[reader] = make("Mul", reader.inputs[:2], reader.outputs)
    return list(members.values())
