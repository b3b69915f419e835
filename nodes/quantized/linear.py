"""Between real numbers and their codes, where `real = (code - zero_point) * scale`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from nodes.elementwise.arithmetic import Elementwise
from nodes.elementwise.conversion import POWER_OF_TWO, bit_width, convert, finite_range
from nodes.node import Node, Step
from nodes.registry import implements
from nodes.support.axes import normalize_axis
from nodes.support.steps import call, copy, in_order
from tensor_map.dtypes import (
    FLOAT32,
    FLOAT64,
    INT32,
    UINT8,
    Array,
    DType,
    dtype_from_code,
    dtype_name,
    is_float,
    is_integer,
)
from tensor_map.errors import ModelError, ShapeError
from tensor_map.memory.scratch import Scratch
from tensor_map.sizes.assumptions import same_size
from tensor_map.sizes.specs import TensorSpec

_Piece: TypeAlias = tuple[Array, Array, Array | None, Array]

_WHOLE_BYTES = frozenset(map(np.dtype, ("i1", "u1", "i2", "u2", "i4")))


def encode(steps: Array, zero_point: Any, out: Array, scratch: Scratch, saturate: bool) -> Step:
    """Rounds, shifts and saturates `steps`, overwriting them. NaN gives the least integer."""
    shift = [] if zero_point is None else [call(np.add, steps, zero_point, steps)]
    if is_float(out.dtype):
        return in_order(*shift, convert(steps, out, scratch, saturate))
    least, most = finite_range(out.dtype)
    return in_order(
        call(np.rint, steps, steps),
        *shift,
        call(np.fmax, steps, least, steps),
        call(np.minimum, steps, most, out=steps),
        copy(steps, out),
    )


def quantize(
    x: Array,
    scale: Array,
    zero_point: Array | None,
    out: Array,
    scratch: Scratch,
    precision: DType = FLOAT32,
    saturate: bool = True,
) -> Step:
    steps = scratch(x.shape, precision)
    divide = call(np.divide, x, scale, steps, dtype=precision, casting="unsafe")
    if precision.itemsize >= 4:
        return in_order(divide, encode(steps, zero_point, out, scratch, saturate))
    wide = scratch(x.shape, FLOAT32)
    return in_order(divide, copy(steps, wide), encode(wide, zero_point, out, scratch, saturate))


def centre(codes: Array, zero_point: Array | None, out: Array) -> Step:
    """`codes - zero_point`, computed in the type of `out`."""
    if zero_point is None:
        return copy(codes, out)
    return call(np.subtract, codes, zero_point, out, dtype=out.dtype, casting="unsafe")


def dequantize(
    x: Array, scale: Array, zero_point: Array | None, out: Array, scratch: Scratch
) -> Step:
    wide = out if out.dtype in (FLOAT32, FLOAT64) else scratch(out.shape, FLOAT32)
    multiply = call(np.multiply, wide, scale, out, dtype=wide.dtype, casting="unsafe")
    return in_order(centre(x, zero_point, wide), multiply)


def is_code(dtype: DType) -> bool:
    if is_integer(dtype):
        return bit_width(dtype) <= 16
    return is_float(dtype) and bit_width(dtype) <= 8 and dtype != POWER_OF_TWO


class Linear(Node):
    """One scale serves the tensor, each index of `axis`, or each block along that axis."""

    axis: int = 1
    block_size: int = 0
    output_dtype: int = 0

    def prepare(self) -> None:
        if self.block_size < 0:
            raise ModelError(f"block_size is {self.block_size}; it cannot be negative")
        self.dtype = dtype_from_code(self.output_dtype) if self.output_dtype else None

    def check_parameters(
        self, x: TensorSpec, scale: TensorSpec, zero_point: TensorSpec | None
    ) -> None:
        for what, given in (("scale", scale), ("zero point", zero_point)):
            if given is None or given.shape in ((), (1,)):
                continue
            if given.rank == 1 and not given.is_concrete:  # it may yet have one element
                continue
            axis = normalize_axis(self.axis, x.rank)
            wanted = [x.shape[axis]]
            if self.block_size:
                wanted = list(x.shape)
                wanted[axis] = (wanted[axis] + self.block_size - 1) // self.block_size
            if given.rank != len(wanted):
                raise ShapeError(f"its {what} has shape {list(given.shape)}; expected {wanted}")
            for size, needed in zip(given.shape, wanted, strict=True):
                same_size(size, needed, f"the {what}'s size and the one that its input needs")

    def is_elementwise(self, x: TensorSpec, scale: TensorSpec, out: TensorSpec) -> bool:
        """Whether `elementwise` means the same, once the parameters have `broadcast_shape`."""
        raise NotImplementedError

    def elementwise(self, inputs: Sequence[str], outputs: Sequence[str]) -> Elementwise:
        raise NotImplementedError

    def broadcast_shape(self, parameter: tuple[int, ...], rank: int) -> tuple[int, ...]:
        """The shape under which a scale or zero point without blocks meets the input."""
        if parameter in ((), (1,)):
            return ()
        return (*parameter, *[1] * (rank - 1 - self.axis % rank))

    def pieces(self, x: Array, scale: Array, zero: Array | None, out: Array) -> Iterator[_Piece]:
        """Views of the arrays that broadcast together: the whole blocks, then a short one."""

        def spread(array: Any) -> Any:
            if array is None:
                return None
            return array.reshape(self.broadcast_shape(array.shape, x.ndim))

        if not self.block_size or not x.ndim:
            yield x, spread(scale), spread(zero), out
            return
        axis = normalize_axis(self.axis, x.ndim)
        whole, rest = divmod(x.shape[axis], self.block_size)

        def blocks(array: Any, start: int, count: int, length: int) -> Any:
            if array is None or array.size == 1:
                return array if array is None else array.reshape((1,) * (x.ndim + 1))
            run = array[(*[slice(None)] * axis, slice(start, start + count * length))]
            return run.reshape(*array.shape[:axis], count, length, *array.shape[axis + 1 :])

        for first, count, length in ((0, whole, self.block_size), (whole, 1, rest)):
            if count and length:
                elements, shared = (first * self.block_size, count, length), (first, count, 1)
                parameters = blocks(scale, *shared), blocks(zero, *shared)
                yield blocks(x, *elements), *parameters, blocks(out, *elements)


@implements("QuantizeLinear")
class QuantizeLinear(Linear):
    saturate: bool = True
    precision: int = 0

    def prepare(self) -> None:
        super().prepare()
        if self.precision and not _is_real(dtype_from_code(self.precision)):
            raise ModelError("precision must be a floating-point type of at least 16 bits")

    def determine_output_shape(
        self, x: TensorSpec, scale: TensorSpec, zero_point: TensorSpec | None = None
    ) -> TensorSpec:
        self.check_parameters(x, scale, zero_point)
        dtype = self.dtype
        if dtype is None:
            dtype = UINT8 if zero_point is None else zero_point.dtype
        if zero_point is not None and zero_point.dtype != dtype:
            raise ShapeError(f"output_dtype is {dtype_name(dtype)}, but its zero point is not")
        if not is_code(dtype):
            raise ShapeError(f"{dtype_name(dtype)} is not a quantised type")
        return x.with_dtype(dtype)

    def is_elementwise(self, x: TensorSpec, scale: TensorSpec, out: TensorSpec) -> bool:
        in_float32 = x.dtype == scale.dtype == self.division_type(scale.dtype) == FLOAT32
        return in_float32 and out.dtype in _WHOLE_BYTES and not self.block_size

    def elementwise(self, inputs: Sequence[str], outputs: Sequence[str]) -> Elementwise:
        return Quantize("Quantize", inputs, outputs)

    def division_type(self, scale: DType) -> DType:
        if self.precision:
            return dtype_from_code(self.precision)
        return scale if _is_real(scale) else FLOAT64

    def bind(
        self,
        x: Array,
        scale: Array,
        zero_point: Array | None = None,
        *,
        out: Array,
        scratch: Scratch,
    ) -> Step:
        settings = (scratch, self.division_type(scale.dtype), self.saturate)
        pieces = self.pieces(x, scale, zero_point, out)
        return in_order(*[quantize(*piece, *settings) for piece in pieces])


@implements("DequantizeLinear")
class DequantizeLinear(Linear):
    def determine_output_shape(
        self, x: TensorSpec, scale: TensorSpec, zero_point: TensorSpec | None = None
    ) -> TensorSpec:
        self.check_parameters(x, scale, zero_point)
        if not is_code(x.dtype) and x.dtype != INT32:
            raise ShapeError(f"{dtype_name(x.dtype)} is not a quantised type")
        dtype = scale.dtype if self.dtype is None else self.dtype
        if not _is_real(dtype):
            raise ShapeError(f"it cannot make {dtype_name(dtype)}; set output_dtype to a float")
        return x.with_dtype(dtype)

    def is_elementwise(self, x: TensorSpec, scale: TensorSpec, out: TensorSpec) -> bool:
        in_float32 = scale.dtype == out.dtype == FLOAT32
        return in_float32 and x.dtype in _WHOLE_BYTES and not self.block_size

    def elementwise(self, inputs: Sequence[str], outputs: Sequence[str]) -> Elementwise:
        return Dequantize("Dequantize", inputs, outputs)

    def bind(
        self,
        x: Array,
        scale: Array,
        zero_point: Array | None = None,
        *,
        out: Array,
        scratch: Scratch,
    ) -> Step:
        pieces = self.pieces(x, scale, zero_point, out)
        return in_order(*[dequantize(*piece, scratch) for piece in pieces])


class Quantize(Elementwise):
    """QuantizeLinear from float32 to integers, with a scale and a zero point that broadcast."""

    def determine_output_shape(
        self, x: TensorSpec, scale: TensorSpec, zero_point: TensorSpec
    ) -> TensorSpec:
        return self.result(zero_point, x, scale)

    def bind(
        self, x: Array, scale: Array, zero_point: Array, *, out: Array, scratch: Scratch
    ) -> Step:
        return quantize(x, scale, zero_point, out, scratch)


class Dequantize(Elementwise):
    """The reverse of `Quantize`."""

    overwritable = ()

    def determine_output_shape(
        self, x: TensorSpec, scale: TensorSpec, zero_point: TensorSpec
    ) -> TensorSpec:
        return self.result(scale, x, zero_point)

    def bind(
        self, x: Array, scale: Array, zero_point: Array, *, out: Array, scratch: Scratch
    ) -> Step:
        return dequantize(x, scale, zero_point, out, scratch)


@implements("DynamicQuantizeLinear")
class DynamicQuantizeLinear(Node):
    def determine_output_shape(self, x: TensorSpec) -> tuple[TensorSpec, ...]:
        if x.dtype != FLOAT32:
            raise ShapeError("its input must be float32")
        return x.with_dtype(UINT8), TensorSpec(FLOAT32, ()), TensorSpec(UINT8, ())

    def bind(self, x: Array, *, outputs: Sequence[Array | None], scratch: Scratch) -> Step:
        out, scale, zero_point = (
            scratch(shape, dtype) if given is None else given
            for given, shape, dtype in zip(
                outputs, (x.shape, (), ()), (UINT8, FLOAT32, UINT8), strict=True
            )
        )

        def choose() -> None:
            least, most = (end.reduce(x, None, initial=0) for end in (np.fmin, np.fmax))
            scale[...] = 1 if most == least else (most - least) / 255
            zero_point[...] = min(np.fmax(np.rint(-least / scale), 0), 255)

        return in_order(choose, quantize(x, scale, zero_point, out, scratch))


def _is_real(dtype: DType) -> bool:
    return is_float(dtype) and bit_width(dtype) >= 16
