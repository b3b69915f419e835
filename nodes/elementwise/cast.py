"""Cast, CastLike and BitCast."""

from __future__ import annotations

from collections.abc import Sequence

from onnx import TensorProto

from nodes.elementwise.arithmetic import Elementwise
from nodes.elementwise.conversion import RoundMode, bit_width, convert
from nodes.node import Node, Step
from nodes.registry import implements
from nodes.support.steps import copy
from tensor_map.dtypes import INT32, INT64, STRING, Array, DType, dtype_from_code, dtype_name
from tensor_map.errors import ModelError, ShapeError
from tensor_map.memory.scratch import Scratch
from tensor_map.sizes.assumptions import assume_at_least
from tensor_map.sizes.specs import TensorSpec

_CODES = dict(TensorProto.DataType.items())


def _cast_sizes(x: TensorSpec, dtype: DType) -> Array | None:
    if dtype == INT32:
        fits = all(assume_at_least((1 << 31) - 1, size) for size in x.sizes() or ())
        return x.elements if fits else None
    return x.elements if dtype == INT64 else None


@implements("Cast")
class Cast(Elementwise):
    to: int | str  # the type's name before opset 6
    saturate: bool = True
    round_mode: RoundMode = "up"

    def prepare(self) -> None:
        code = self.to if isinstance(self.to, int) else _CODES.get(self.to.upper())
        if code is None:
            raise ModelError(f"{self.to!r} is not an ONNX element type")
        self.dtype = dtype_from_code(code)

    def determine_output_shape(self, x: TensorSpec) -> TensorSpec:
        return x.with_dtype(self.dtype)

    def view_starts(self, x: TensorSpec) -> Sequence[int] | None:
        return (0,) if x.dtype == self.dtype else None

    def symbolic_value(self, x: TensorSpec) -> Array | None:
        return _cast_sizes(x, self.dtype)

    def bind(self, x: Array, *, out: Array, scratch: Scratch) -> Step:
        return convert(x, out, scratch, self.saturate, self.round_mode)


@implements("CastLike")
class CastLike(Node):
    saturate: bool = True
    round_mode: RoundMode = "up"

    def determine_output_shape(self, x: TensorSpec, like: TensorSpec) -> TensorSpec:
        return x if x.dtype == like.dtype else x.with_dtype(like.dtype)

    def view_starts(self, x: TensorSpec, like: TensorSpec) -> Sequence[int] | None:
        return (0,) if x.dtype == like.dtype else None

    def symbolic_value(self, x: TensorSpec, like: TensorSpec) -> Array | None:
        return _cast_sizes(x, like.dtype)

    def bind(self, x: Array, like: Array, *, out: Array, scratch: Scratch) -> Step:
        return convert(x, out, scratch, self.saturate, self.round_mode)


@implements("BitCast")
class BitCast(Node):
    to: int

    def prepare(self) -> None:
        self.dtype = dtype_from_code(self.to)

    def determine_output_shape(self, x: TensorSpec) -> TensorSpec:
        if STRING in (x.dtype, self.dtype):
            raise ShapeError("text has no bits to reinterpret")
        if bit_width(x.dtype) != bit_width(self.dtype):
            raise ShapeError(
                f"{dtype_name(x.dtype)} has {bit_width(x.dtype)} bits, "
                f"but {dtype_name(self.dtype)} has {bit_width(self.dtype)}"
            )
        return x.with_dtype(self.dtype)

    def bind(self, x: Array, *, out: Array) -> Step:
        return copy(x.view(out.dtype), out)
