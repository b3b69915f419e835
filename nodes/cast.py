"""Conversions between element types."""

from __future__ import annotations

from collections.abc import Sequence

from nodes.elementwise import Elementwise
from nodes.node import Step
from nodes.registry import register
from nodes.steps import copy
from tensor_map.assumptions import assume_at_least
from tensor_map.dtypes import INT32, INT64, Array, dtype_from_code
from tensor_map.specs import TensorSpec


@register("Cast")
class Cast(Elementwise):
    to: int

    def prepare(self) -> None:
        self.dtype = dtype_from_code(self.to)

    def determine_output_shape(self, x: TensorSpec) -> TensorSpec:
        return x.with_dtype(self.dtype)

    def view_starts(self, x: TensorSpec) -> Sequence[int] | None:
        return (0,) if x.dtype == self.dtype else None

    def symbolic_value(self, x: TensorSpec) -> Array | None:
        if self.dtype == INT32:
            fits = all(assume_at_least((1 << 31) - 1, size) for size in x.sizes() or ())
            return x.elements if fits else None
        return x.elements if self.dtype == INT64 else None

    def bind(self, x: Array, *, out: Array) -> Step:
        return copy(x, out)
