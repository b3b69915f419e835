"""DepthToSpace and SpaceToDepth: transposes of a tensor seen with six axes."""

from __future__ import annotations

from typing import Literal

from nodes.node import Node, Step
from nodes.registry import implements
from nodes.support.axes import require_rank
from nodes.support.steps import copy
from tensor_map.dtypes import Array
from tensor_map.errors import ModelError, ShapeError
from tensor_map.sizes.dimensions import Size, is_number
from tensor_map.sizes.specs import TensorSpec


class BlockShuffle(Node):
    blocksize: int
    mode: Literal["DCR", "CRD"] = "DCR"

    def prepare(self) -> None:
        if self.blocksize < 1:
            raise ModelError(f"blocksize must be positive, not {self.blocksize}")

    def transposition(self, shape: tuple[int, ...]) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The input's shape with its blocks split out, and those axes' order in the output."""
        raise NotImplementedError

    def bind(self, x: Array, *, out: Array) -> Step:
        shape, order = self.transposition(x.shape)
        moved = x.reshape(shape).transpose(order)
        return copy(moved, out.reshape(moved.shape))


@implements("DepthToSpace")
class DepthToSpace(BlockShuffle):
    def determine_output_shape(self, x: TensorSpec) -> TensorSpec:
        require_rank(x, "its input", 4)
        (batch, channels, height, width), side = x.shape, self.blocksize
        return x.with_shape((batch, _divided(channels, side * side), height * side, width * side))

    def transposition(self, shape: tuple[int, ...]) -> tuple[tuple[int, ...], tuple[int, ...]]:
        (batch, channels, height, width), side = shape, self.blocksize
        depth = channels // side**2
        if self.mode == "DCR":
            return (batch, side, side, depth, height, width), (0, 3, 4, 1, 5, 2)
        return (batch, depth, side, side, height, width), (0, 1, 4, 2, 5, 3)


@implements("SpaceToDepth")
class SpaceToDepth(BlockShuffle):
    def determine_output_shape(self, x: TensorSpec) -> TensorSpec:
        require_rank(x, "its input", 4)
        side = self.blocksize
        sizes = (_divided(size, side) for size in x.shape[2:])
        return x.with_shape((x.shape[0], x.shape[1] * side * side, *sizes))

    def transposition(self, shape: tuple[int, ...]) -> tuple[tuple[int, ...], tuple[int, ...]]:
        (batch, channels, height, width), side = shape, self.blocksize
        order = (0, 3, 5, 1, 2, 4) if self.mode == "DCR" else (0, 1, 3, 5, 2, 4)
        return (batch, channels, height // side, side, width // side, side), order


def _divided(size: Size, block: int) -> Size:
    if is_number(size) and size % block:
        raise ShapeError(f"a size of {size} does not divide into blocks of {block}")
    return size // block
