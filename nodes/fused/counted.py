"""Operators whose sizes follow the data, each in two parts.

The first part has outputs of known size, among them a count. A plan reads that count as a size,
so the second part's are known too, and kernels can do both.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nodes.node import Node, Step
from nodes.support.axes import normalize_axis, one_size
from nodes.tensor.generators import range_length, require_range_inputs
from nodes.tensor.selection import Unique
from tensor_map.dtypes import INT64, Array
from tensor_map.sizes.dimensions import Size, maximum, minimum
from tensor_map.sizes.specs import TensorSpec

_COUNT = TensorSpec(INT64, ())


def _count_in(count: TensorSpec) -> Size:
    return one_size(count, "the count")


class FirstRows(Node):
    """As many of a table's rows as the count says."""

    def determine_output_shape(self, table: TensorSpec, count: TensorSpec) -> TensorSpec:
        rows = _count_in(count)
        if count.elements is not None:  # whatever it is, no row past the table's end is read
            rows = minimum(maximum(rows, 0), table.shape[0])
        return table.with_shape((rows, *table.shape[1:]))

    def view_starts(self, table: TensorSpec, count: TensorSpec) -> Sequence[int]:
        return (0,)


class CountNonZero(Node):
    def determine_output_shape(self, x: TensorSpec) -> TensorSpec:
        return _COUNT

    def bind(self, x: Array, *, out: Array) -> Step:
        return lambda: out.fill(np.count_nonzero(x.astype(bool)))


class FindNonZero(Node):
    """NonZero, given its count."""

    def determine_output_shape(self, x: TensorSpec, count: TensorSpec) -> TensorSpec:
        return TensorSpec(INT64, (x.rank, _count_in(count)))

    def bind(self, x: Array, count: Array, *, out: Array) -> Step:
        return lambda: np.copyto(out, np.argwhere(x).T)


class UniqueTables(Node):
    """Unique's indices, inverse and counts, and how many values there are.

    The indices and the counts have room for every element to differ.
    """

    def __init__(self, unique: Unique, outputs: Sequence[str]) -> None:
        super().__init__("UniqueTables", unique.inputs, outputs)
        self.unique = unique.copy()

    def determine_output_shape(self, x: TensorSpec) -> tuple[TensorSpec, ...]:
        axis = self.unique.axis
        length = x.size if axis is None else x.shape[normalize_axis(axis, x.rank)]
        return (*[TensorSpec(INT64, (length,))] * 3, _COUNT)

    def bind(self, x: Array, *, outputs: tuple[Array, Array, Array, Array]) -> Step:
        *tables, count = outputs

        def step() -> None:
            values, *made = self.unique.compute(x)
            for table, rows in zip(tables, made, strict=True):
                table[: len(rows)], table[len(rows) :] = rows, 0
            count.fill(values.shape[self.unique.axis or 0])

        return step


class RangeLength(Node):
    def determine_output_shape(
        self, start: TensorSpec, limit: TensorSpec, delta: TensorSpec
    ) -> TensorSpec:
        require_range_inputs(start, limit, delta)
        return _COUNT

    def bind(self, start: Array, limit: Array, delta: Array, *, out: Array) -> Step:
        return lambda: out.fill(range_length(start.dtype, start.item(), limit.item(), delta.item()))


class CountedRange(Node):
    """Range, given its length."""

    def determine_output_shape(
        self, start: TensorSpec, delta: TensorSpec, count: TensorSpec
    ) -> TensorSpec:
        return start.with_shape((_count_in(count),))

    def bind(self, start: Array, delta: Array, count: Array, *, out: Array) -> Step:
        positions = np.arange(len(out), dtype=out.dtype)
        return lambda: np.add(positions * delta.reshape(()), start.reshape(()), out)
