"""Einsum."""

from __future__ import annotations

import math
import re
import string
from collections.abc import Sequence

import numpy as np

from nodes.node import Node, Step
from nodes.registry import implements
from nodes.support.steps import assign, call, in_float32
from tensor_map.dtypes import Array
from tensor_map.errors import ModelError, ShapeError
from tensor_map.sizes.assumptions import broadcast_shapes, same_size
from tensor_map.sizes.dimensions import Size
from tensor_map.sizes.specs import TensorSpec

_TERM = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")
_LEAST_PLANNED_WORK = 1 << 14  # multiply-adds; below this, NumPy's plain loop beats its BLAS route


@implements("Einsum")
class Einsum(Node):
    equation: str

    def prepare(self) -> None:
        left, arrow, right = self.equation.replace(" ", "").partition("->")
        self.terms = left.split(",")
        if not all(map(_TERM.fullmatch, [*self.terms, right])):
            raise ModelError(f"{self.equation!r} is not an einsum equation")
        if len(self.terms) != len(self.inputs) or "" in self.inputs:
            raise ModelError(f"{self.equation!r} does not fit {len(self.inputs)} inputs")
        letters = right.replace(".", "")
        if len(set(letters)) != len(letters) or not set(letters) <= set(left):
            raise ModelError(f"the output of {self.equation!r} repeats a letter or has a new one")
        once = sorted(one for one in string.ascii_letters if left.count(one) == 1)
        self.result = right if arrow else "..." + "".join(once)

    def labels(self, ranks: Sequence[int]) -> tuple[list[str], str]:
        """A letter for each axis of the inputs and of the output, with ellipses spelled out."""
        spans = [rank - len(t.replace(".", "")) for t, rank in zip(self.terms, ranks, strict=True)]
        for term, rank, span in zip(self.terms, ranks, spans, strict=True):
            if span < 0 or (span and "." not in term):
                raise ShapeError(f"the term {term!r} does not fit rank {rank}")
        spare = "".join(one for one in string.ascii_letters if one not in self.equation)
        if max(spans) > len(spare):
            raise ShapeError(f"it has more than {len(string.ascii_letters)} distinct axes")
        spare = spare[: max(spans)]
        terms = [
            term.replace("...", spare[len(spare) - span :])
            for term, span in zip(self.terms, spans, strict=True)
        ]
        return terms, self.result.replace("...", spare)

    def determine_output_shape(self, first: TensorSpec, *others: TensorSpec) -> TensorSpec:
        terms, result = self.labels([spec.rank for spec in (first, *others)])
        sizes: dict[str, Size] = {}
        for term, spec in zip(terms, (first, *others), strict=True):
            for label, size in zip(term, spec.shape, strict=True):
                same_size(size, spec.shape[term.index(label)], "the sizes along a diagonal")
                (sizes[label],) = broadcast_shapes((sizes.get(label, 1),), (size,))
        return first.with_shape([sizes[label] for label in result])

    @in_float32
    def bind(self, *operands: Array, out: Array) -> Step:
        terms, result = self.labels([operand.ndim for operand in operands])
        equation = f"{','.join(terms)}->{result}"
        sizes: dict[str, int] = {}
        for term, operand in zip(terms, operands, strict=True):
            sizes |= {label: n for label, n in zip(term, operand.shape, strict=True) if n != 1}
        if len(operands) == 1 or math.prod(sizes.values()) < _LEAST_PLANNED_WORK:
            return call(np.einsum, equation, *operands, out=out)
        path, _ = np.einsum_path(equation, *operands, optimize="greedy")
        return assign(out, call(np.einsum, equation, *operands, optimize=path))
