"""The node that stands for a Scan over points that measures their distances."""

from __future__ import annotations

import numpy as np

from nodes.node import Node, Step
from nodes.support.axes import require_rank
from tensor_map.dtypes import Array
from tensor_map.memory.scratch import Scratch
from tensor_map.sizes.assumptions import same_size
from tensor_map.sizes.specs import TensorSpec

_BLOCK = 1 << 16  # differences that are held at once


class SquaredDistances(Node):
    """From each of `rows` to each of `points`. Differences come first, so near ones stay exact."""

    def determine_output_shape(self, rows: TensorSpec, points: TensorSpec) -> TensorSpec:
        require_rank(rows, "the state", 2)
        require_rank(points, "the scan input", 2)
        same_size(rows.shape[1], points.shape[1], "the counts of features")
        return rows.with_shape((rows.shape[0], points.shape[0]))

    def bind(self, rows: Array, points: Array, *, out: Array, scratch: Scratch) -> Step:
        block = min(len(rows), max(1, _BLOCK // max(points.size, 1)))
        space = scratch((block, *points.shape), out.dtype)

        def step() -> None:
            for start in range(0, len(rows), block):
                some = rows[start : start + block, None]
                differences = np.subtract(some, points, space[: len(some)])
                np.einsum("rpf,rpf->rp", differences, differences, out=out[start : start + block])

        return step
