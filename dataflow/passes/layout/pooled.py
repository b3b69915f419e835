"""Joins a convolution with the 2x2 MaxPool after it, so that its whole output is never stored."""

from __future__ import annotations

from dataflow.passes.editor import Editor
from dataflow.passes.fusions.elementwise import run_from
from dataflow.passes.patterns import floats, same_spec
from nodes.fused.channels_last import ChannelsLast
from nodes.fused.members import operands_of
from nodes.fused.pooled import POOL_SIDE, PooledConv
from nodes.nn.convolution import Conv
from nodes.nn.pooling import MaxPool
from nodes.node import Node


def fuse_pools(editor: Editor) -> None:
    for node in editor.each(ChannelsLast):
        if type(node) is not ChannelsLast or type(node.planar) is not Conv or node.planar.group > 1:
            continue
        made = floats(editor, node.outputs[0])
        if made is None or made.rank != 4 or 1 in made.shape[1:3]:
            continue
        run = run_from(editor, node)
        pool = editor.only_reader(run[-1].outputs[0])
        others = [name for name in operands_of(run[1:]) if name != node.outputs[0]]
        if (
            pool is not None
            and _takes_squares(pool)
            and same_spec(editor, node.outputs[0], run[-1].outputs[0])
            and all(_is_for_all_pixels(editor, name) for name in others)
        ):
            editor.replace([*run, pool], PooledConv([*run, pool]))


def _takes_squares(node: Node) -> bool:
    if type(node) is not ChannelsLast or type(pool := node.planar) is not MaxPool:
        return False
    return (
        tuple(pool.kernel_shape) == tuple(pool.strides) == (POOL_SIDE, POOL_SIDE)
        and pool.auto_pad != "SAME_LOWER"
        and not any(pool.pads)
        and max(pool.dilations, default=1) == 1
    )


def _is_for_all_pixels(editor: Editor, name: str) -> bool:
    value = editor.constants.get(name)
    return value is not None and all(size == 1 for size in value.shape[:-1])
