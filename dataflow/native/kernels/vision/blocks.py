"""DepthToSpace and SpaceToDepth."""

from __future__ import annotations

from dataflow.native.context import Lowered, LoweringContext, lowers
from dataflow.native.jit.calls import strides_of
from dataflow.native.kernels.tensor.copies import strided_copy
from nodes.vision.blocks import BlockShuffle, DepthToSpace, SpaceToDepth
from tensor_map.memory.entries import Entry


@lowers(DepthToSpace, SpaceToDepth)
def lower_block_shuffle(node: BlockShuffle, context: LoweringContext, x: Entry) -> Lowered:
    shape, order = node.transposition(x.shape)
    sizes, source = ([one[axis] for axis in order] for one in (shape, strides_of(shape)))
    target = strides_of(sizes)
    if isinstance(node, DepthToSpace):  # loop innermost over rows and columns, not over a block
        sizes, source, target = (
            [one[axis] for axis in (0, 1, 3, 5, 2, 4)] for one in (sizes, source, target)
        )
    return strided_copy(x.dtype, sizes, x, source, context.out, target)
