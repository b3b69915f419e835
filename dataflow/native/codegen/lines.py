"""The lines x[outer, :, inner] of a tensor, for kernels that reduce or normalise them.

`each_line` chooses from the tensor's fixed sizes what fills a vector, and a kernel that is written
over a `Line` serves every choice. What is reduced from a line has a lane for each line in it.

| `inner` | `length` | A vector holds |
|---|---|---|
| is fixed and few | is fixed and few | one position of several `outer` |
| is fixed and few | any other | several positions, each with all of `inner`: `Lengthwise` |
| any other | any | one position of several `inner` |
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from dataflow.native.codegen.builder import Builder, Chunk, Span, Variable
from dataflow.native.codegen.loops import Combiner, each
from dataflow.native.codegen.tensors import AxisIndex, Tensor
from dataflow.native.codegen.values import Value
from dataflow.native.codegen.vector_math import across
from tensor_map.dtypes import FLOAT64, DType

_SIDE_BY_SIDE = 4  # vectors, to hide the latency of an addition
_BLOCK = 64  # terms that one lane adds up before its sum moves to a float64 total


class At(NamedTuple):
    """A place in a tensor of lines."""

    outer: Any
    position: Any
    inner: Any


#: What the elements at one place add to a result.
LineTerm: TypeAlias = Callable[[At], Value]


class Line:
    """Several lines abreast, one in each lane. Iterating over it visits every place."""

    def __init__(self, x: Tensor, outer: Any, inner: Any, lanes: int) -> None:
        self.k, self.dtype, self.length = x.k, x.dtype, x.shape[1]
        self.outer, self.inner, self.lanes = outer, inner, lanes
        self._whole = Span(self.k.constant(0), self.length)
        self._block = None if x.fixed[1] else _BLOCK

    def at(self, position: AxisIndex) -> At:
        return At(self.outer, position, self.inner)

    @property
    def result(self) -> At:
        """Its place in a tensor whose lines have been reduced to one element."""
        return self.at(0)

    def __iter__(self) -> Iterator[At]:
        with self.k.loop(self.length) as position:
            yield self.at(position)

    def fold(
        self, term: LineTerm, combine: Combiner, identity: float, dtype: DType | None = None
    ) -> Value:
        """The terms combined in any order. Give their `dtype` if it is not the tensor's."""
        dtype = self.dtype if dtype is None else dtype
        return self._folds(self._whole, [term], combine, identity, dtype)[0]

    def sums(self, *terms: LineTerm, dtype: DType | None = None) -> list[Value]:
        """The sum of each term, whose error does not grow with the length. Floats give float64."""
        k, dtype = self.k, self.dtype if dtype is None else dtype
        if dtype.kind != "f" or self._block is None:
            sums = self._folds(self._whole, terms, Value.__add__, 0, dtype)
            return [one.astype(FLOAT64) if dtype.kind == "f" else one for one in sums]
        totals = _variables(k, terms, 0, FLOAT64, self.lanes)
        with k.loop(0, self.length, self._block) as first:
            block = Span(first, (first + self._block).at_most(self.length))
            sums = self._folds(block, terms, Value.__add__, 0, dtype)
            for total, one in zip(totals, sums, strict=True):
                total.value += one.astype(FLOAT64)
        return [total.value for total in totals]

    def sum(self, term: LineTerm, dtype: DType | None = None) -> Value:
        return self.sums(term, dtype=dtype)[0]

    def _folds(
        self,
        span: Span,
        terms: Sequence[LineTerm],
        combine: Combiner,
        identity: float,
        dtype: DType,
    ) -> list[Value]:
        totals = _variables(self.k, terms, identity, dtype, self.lanes)
        with self.k.loop(*span) as position:
            for total, term in zip(totals, terms, strict=True):
                total.value = combine(total.value, term(self.at(position)))
        return [total.value for total in totals]


class Lengthwise(Line):
    """All the lines of one `outer`, which lie interleaved. Mostly that is one line."""

    def __init__(self, x: Tensor, outer: Value) -> None:
        assert x.fixed[2] is not None
        super().__init__(x, outer, slice(None), x.fixed[2])
        self._positions = x.lanes
        self._side_by_side = _SIDE_BY_SIDE if self.lanes == 1 else 1
        self._block = _BLOCK * self._side_by_side * self._positions

    def __iter__(self) -> Iterator[At]:
        return map(self.at, self.k.chunks(self.length, self._positions))

    def _folds(
        self,
        span: Span,
        terms: Sequence[LineTerm],
        combine: Combiner,
        identity: float,
        dtype: DType,
    ) -> list[Value]:
        k, (first, stop), lanes = self.k, span, self._positions * self.lanes

        def include(totals: Sequence[Variable], chunk: Chunk) -> None:
            for total, term in zip(totals, terms, strict=True):
                value = chunk.only(term(self.at(chunk)), identity)
                total.value = combine(total.value, _with_lanes(value, total.value.lanes))

        # LLVM would carry any other count of lanes than a power of two through a loop as scalars.
        totals = _variables(k, terms, identity, dtype, 1 << (lanes - 1).bit_length())
        if self._side_by_side > 1:
            wide = self._side_by_side * lanes
            whole = stop - (stop - first & wide - 1)
            with k.when(first < whole):
                wide_totals = _variables(k, terms, identity, dtype, wide)
                with k.loop(first, whole, wide) as start:
                    include(wide_totals, Chunk(start, wide, None))
                for total, wide_total in zip(totals, wide_totals, strict=True):
                    total.value = across(wide_total.value, combine, lanes)
            first = whole
        for chunk in k.chunks(stop, self._positions, first):
            include(totals, chunk)
        return [across(_with_lanes(total.value, lanes), combine, self.lanes) for total in totals]


def each_line(k: Builder, x: Tensor, side_by_side: int = _SIDE_BY_SIDE) -> Iterator[Line]:
    """This thread's share of the lines of `x`, which is [outer, length, inner]."""
    _, fixed_length, fixed_inner = x.fixed
    if fixed_inner is not None and fixed_length is None:
        with k.loop(*k.share(x.shape[0])) as outer:
            yield Lengthwise(x, outer)
        return
    for outer, inner in each(k, x, without=1, side_by_side=side_by_side):
        yield Line(x, outer, inner, (inner if isinstance(inner, Chunk) else outer).lanes)


def _variables(
    k: Builder, terms: Sequence[LineTerm], first: float, dtype: DType, lanes: int
) -> list[Variable]:
    return [k.variable(k.constant(first, dtype, lanes)) for _ in terms]


def _with_lanes(vector: Value, lanes: int) -> Value:
    """Its first so many, which start again if it has fewer."""
    if lanes == vector.lanes:
        return vector
    return vector.shuffle([lane % vector.lanes for lane in range(lanes)])
