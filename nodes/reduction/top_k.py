"""TopK."""

from __future__ import annotations

import numpy as np

from nodes.node import Node, Step
from nodes.registry import implements
from nodes.support.axes import normalize_axis, one_size
from nodes.support.steps import in_float32
from tensor_map.dtypes import INT64, Array
from tensor_map.errors import ShapeError
from tensor_map.sizes.dimensions import Size, is_number
from tensor_map.sizes.specs import TensorSpec

_LONGEST_SORTED = 256  # longer rows are partitioned before they are sorted


@implements("TopK")
class TopK(Node):
    """Always sorted. Of equal elements the earlier comes first, and NaN is the largest."""

    axis: int = -1
    largest: bool = True
    sorted: bool = True
    k: int | None = None  # an input from opset 10 on

    def determine_output_shape(
        self, x: TensorSpec, k: TensorSpec | None = None
    ) -> tuple[TensorSpec, TensorSpec]:
        axis = normalize_axis(self.axis, x.rank)
        count: Size | None = self.k if k is None else one_size(k, "k")
        if count is None:
            raise ShapeError("it is given no k")
        size = x.shape[axis]
        if is_number(count) and is_number(size) and not 0 <= count <= size:
            raise ShapeError(f"k is {count}, for an axis of size {size}")
        values = x.with_shape((*x.shape[:axis], count, *x.shape[axis + 1 :]))
        return values, values.with_dtype(INT64)

    @in_float32
    def bind(self, x: Array, k: Array | None = None, *, outputs: tuple[Array | None, ...]) -> Step:
        rows = np.moveaxis(x, self.axis, -1)
        places = [None if out is None else np.moveaxis(out, self.axis, -1) for out in outputs]
        count = next(place.shape[-1] for place in places if place is not None)

        def step() -> None:
            order = self._best(rows, count)
            if places[0] is not None:
                places[0][...] = np.take_along_axis(rows, order, -1)
            if places[1] is not None:
                places[1][...] = order

        return step

    def _best(self, rows: Array, count: int) -> Array:
        size = rows.shape[-1]
        if size <= max(_LONGEST_SORTED, 2 * count) or np.isnan(rows).any():
            return self._order(rows)[..., :count]
        rank = size - count if self.largest else count - 1
        limit = np.partition(rows, rank)[..., rank, None]
        chosen, tied = rows > limit if self.largest else rows < limit, rows == limit
        chosen |= tied & (tied.cumsum(-1) <= count - chosen.sum(-1, keepdims=True))
        candidates = chosen.nonzero()[-1].reshape(*rows.shape[:-1], count)
        return np.take_along_axis(
            candidates, self._order(rows[chosen].reshape(candidates.shape)), -1
        )

    def _order(self, rows: Array) -> Array:
        if not self.largest:
            return rows.argsort(kind="stable")
        order: Array = rows.shape[-1] - 1 - rows[..., ::-1].argsort(kind="stable")[..., ::-1]
        return order
