"""A convolution whose output is pooled before it leaves the cache."""

from __future__ import annotations

from collections.abc import Sequence

from nodes.fused.members import Fused, joined_op_types
from nodes.node import Node

POOL_SIDE = 2  # pixels


class PooledConv(Fused):
    """A channels-last Conv of images, any elementwise nodes, and the maximum of each square.

    The elementwise nodes treat all pixels alike. Squares start at the first pixel and do not
    overlap. One that passes the last row or column is either cut short or left out.
    """

    def __init__(self, members: Sequence[Node]) -> None:
        super().__init__(joined_op_types(members), members)
