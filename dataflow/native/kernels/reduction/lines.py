"""The elements along one axis, for kernels that reduce or normalise them.

A tensor is seen as [outer, length, inner]. Where `inner` is 1, a line is a `Row`, and what is
reduced from it is a scalar. Otherwise it is `Columns`: a vector of lines, side by side. A kernel
that is written over `each_line` serves both.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from dataflow.native.codegen.builder import Builder, Chunk, Variable
from dataflow.native.codegen.parameters import Int, Record
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.codegen.vector_math import across
from tensor_map.dtypes import FLOAT64, DType
from tensor_map.entries import Entry

#: What one chunk of a line adds to a result.
Term: TypeAlias = Callable[[Chunk], Value]
Combine: TypeAlias = Callable[[Value, Value], Value]

_SIDE_BY_SIDE = 4  # vectors, to hide the latency of an addition
_BLOCK = 64  # terms that one lane adds up before its sum moves to a float64 total


class Extents(Record):
    outer: Int
    length: Int
    inner: Int


def extents_of(shape: Sequence[int], axes: range) -> Extents:
    """The sizes before, of and after some adjacent axes."""
    return Extents(
        outer=math.prod(shape[: axes.start]),
        length=math.prod(shape[axes.start : axes.stop]),
        inner=math.prod(shape[axes.stop :]),
    )


def is_always_one(entry: Entry, axes: range) -> bool:
    """Whether these axes have size 1 for every input."""
    varies = entry.varies
    return all(not varies[axis] and entry.shape[axis] == 1 for axis in axes)


class Line:
    """Its chunks count from the start of the tensor. `result` is its place in a reduced one."""

    def __init__(self, k: Builder, first: Value, length: Value, result: Chunk, lanes: int) -> None:
        self.k = k
        self.first = first
        self.length = length
        self.result = result
        self.lanes = lanes

    def chunks(self) -> Iterator[Chunk]:
        raise NotImplementedError

    def fold(self, term: Term, dtype: DType, identity: float, combine: Combine) -> Value:
        """The terms, which have type `dtype`, combined in any order."""
        return self._fold_each([term], dtype, identity, combine)[0]

    def sums(self, dtype: DType, *terms: Term) -> list[Value]:
        """The sum of each term, whose error does not grow with the length. Floats give float64."""
        k = self.k
        if dtype.kind != "f":
            return [self.fold(term, dtype, 0, Value.__add__) for term in terms]
        totals = [k.variable(k.constant(0, FLOAT64, self.result.lanes)) for _ in terms]
        for block in self._blocks():
            sums = block._fold_each(terms, dtype, 0, Value.__add__)
            for total, one in zip(totals, sums, strict=True):
                total.value += one.astype(FLOAT64)
        return [total.value for total in totals]

    def sum(self, dtype: DType, term: Term) -> Value:
        return self.sums(dtype, term)[0]

    def _blocks(self) -> Iterator[Line]:
        raise NotImplementedError

    def _fold_each(
        self, terms: Sequence[Term], dtype: DType, identity: float, combine: Combine
    ) -> list[Value]:
        raise NotImplementedError


class Row(Line):
    def chunks(self) -> Iterator[Chunk]:
        return self.k.chunks(self.first + self.length, self.lanes, self.first)

    def _blocks(self) -> Iterator[Line]:
        size = _BLOCK * _SIDE_BY_SIDE * self.lanes
        with self.k.loop(0, self.length, size) as done:
            length = (self.length - done).at_most(size)
            yield Row(self.k, self.first + done, length, self.result, self.lanes)

    def _fold_each(
        self, terms: Sequence[Term], dtype: DType, identity: float, combine: Combine
    ) -> list[Value]:
        k, wide = self.k, _SIDE_BY_SIDE * self.lanes
        stop = self.first + self.length
        wide_stop = stop - (self.length & wide - 1)
        totals = [k.variable(k.constant(identity, dtype, self.lanes)) for _ in terms]
        with k.when(self.length >= wide):
            wide_totals = [k.variable(k.constant(identity, dtype, wide)) for _ in terms]
            with k.loop(self.first, wide_stop, wide) as start:
                _include(wide_totals, terms, Chunk(start, wide, None), identity, combine)
            for total, wide_total in zip(totals, wide_totals, strict=True):
                total.value = across(wide_total.value, combine, self.lanes)
        for chunk in k.chunks(stop, self.lanes, wide_stop):
            _include(totals, terms, chunk, identity, combine)
        return [across(total.value, combine) for total in totals]


class Columns(Line):
    def __init__(
        self, k: Builder, first: Value, length: Value, result: Chunk, stride: Value
    ) -> None:
        super().__init__(k, first, length, result, result.lanes)
        self.stride = stride

    def chunks(self) -> Iterator[Chunk]:
        with self.k.loop(self.length) as row:
            yield self.result._replace(start=self.first + row * self.stride)

    def _blocks(self) -> Iterator[Line]:
        with self.k.loop(0, self.length, _BLOCK) as done:
            first, length = self.first + done * self.stride, (self.length - done).at_most(_BLOCK)
            yield Columns(self.k, first, length, self.result, self.stride)

    def _fold_each(
        self, terms: Sequence[Term], dtype: DType, identity: float, combine: Combine
    ) -> list[Value]:
        totals = [self.k.variable(self.k.constant(identity, dtype, self.lanes)) for _ in terms]
        for chunk in self.chunks():
            _include(totals, terms, chunk, identity, combine)
        return [total.value for total in totals]


def _include(
    totals: Sequence[Variable],
    terms: Sequence[Term],
    chunk: Chunk,
    identity: float,
    combine: Combine,
) -> None:
    for total, term in zip(totals, terms, strict=True):
        total.value = combine(total.value, chunk.only(term(chunk), identity))


def row_of(k: Builder, x: Pointer, row: Value, length: Value) -> Row:
    """One row of a contiguous matrix."""
    return Row(k, row * length, length, Chunk(row, 1, None), _lanes_for(k, x))


def each_line(
    k: Builder, x: Pointer, extents: Extents, by_rows: bool, side_by_side: int = _SIDE_BY_SIDE
) -> Iterator[Line]:
    """This thread's share of the lines of `x`. It is `by_rows` only if `inner` is always 1."""
    outer, length, inner = extents.outer, extents.length, extents.inner
    if by_rows:
        with k.loop(*k.share(outer)) as row:
            yield row_of(k, x, row, length)
        return
    lanes = _lanes_for(k, x)
    wide = side_by_side * lanes
    blocks, (first, stop) = k.share_matrix(outer, inner, outer >= k.parts, column_unit=wide)
    wide_stop = stop - (stop - first & wide - 1)

    def chunks() -> Iterator[Chunk]:
        with k.loop(first, wide_stop, wide) as start:
            yield Chunk(start, wide, None)
        with k.loop(wide_stop, stop, lanes) as start:
            yield Chunk(start, lanes, k.first_lanes(stop - start, lanes))

    with k.loop(*blocks) as block:
        for chunk in chunks():
            result = chunk._replace(start=block * inner + chunk.start)
            yield Columns(k, block * length * inner + chunk.start, length, result, inner)


def _lanes_for(k: Builder, x: Pointer) -> int:
    return k.target.vector_bytes // max(x.dtype.itemsize, 4)
