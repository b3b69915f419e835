"""GatherBlockQuantized: looks up a table of codes, and decodes only what it takes."""

from __future__ import annotations

from typing import Literal

import numpy as np

from nodes.microsoft.block_products import SCALE_TYPES, check_block_size, unpack_codes
from nodes.node import Node, Step
from nodes.registry import MICROSOFT_DOMAIN, implements
from nodes.support.axes import normalize_axis, require_rank
from nodes.support.input_types import INDICES, taking
from nodes.support.partial_specs import require_shape
from nodes.support.steps import assign, copy
from tensor_map.dtypes import FLOAT32, UINT8, Array, DType, dtype_from_code, is_float
from tensor_map.errors import ShapeError
from tensor_map.narrow_dtypes import INT4, UINT4
from tensor_map.sizes.dimensions import Shape, ceiling_divide
from tensor_map.sizes.specs import TensorSpec

#: The four float8 types, and float4e2m1.
_FLOAT_CODES = tuple(map(dtype_from_code, (17, 18, 19, 20, 23)))


@implements("GatherBlockQuantized", domain=MICROSOFT_DOMAIN)
class GatherBlockQuantized(Node):
    """As in onnxruntime, an index that is out of range gives zeros.

    uint8 data and its zero points hold codes of `bits` bits, packed along the last axis.
    """

    bits: Literal[2, 4, 8] = 4
    block_size: int = 128
    gather_axis: int = 0
    quantize_axis: int = 1

    input_rules = taking(
        data=[INT4, UINT4, UINT8, *_FLOAT_CODES],
        indices=INDICES,
        scales=SCALE_TYPES,
        zero_points="data",
    )

    def prepare(self) -> None:
        if self.block_size:  # zero makes the whole axis one block
            check_block_size(self.block_size)

    def codes_per_element(self, dtype: DType) -> int:
        return 8 // self.bits if dtype == UINT8 else 1

    def usual_zero(self, dtype: DType) -> int:
        """The zero point where none is given."""
        return 1 << self.bits - 1 if dtype == UINT8 else 0

    def determine_output_shape(
        self,
        data: TensorSpec,
        indices: TensorSpec,
        scales: TensorSpec,
        zero_points: TensorSpec | None = None,
    ) -> TensorSpec:
        axis = normalize_axis(self.gather_axis, data.rank)
        each = self.codes_per_element(data.dtype)
        if each > 1 and axis == data.rank - 1:
            raise ShapeError("it cannot gather along the axis in which codes are packed")
        shape = (*data.shape[:-1], data.shape[-1] * each)
        blocks = self._shape_of_blocks(shape)
        require_rank(scales, "scales", data.rank)
        if is_float(data.dtype):
            if zero_points is not None:
                raise ShapeError("float codes have no zero points")
            pairs = zip(scales.shape, blocks, strict=True)
            blocks = tuple(1 if given == 1 else wanted for given, wanted in pairs)
        require_shape(scales, "scales", blocks)
        require_shape(zero_points, "zero_points", (*blocks[:-1], ceiling_divide(blocks[-1], each)))
        return TensorSpec(scales.dtype, (*shape[:axis], *indices.shape, *shape[axis + 1 :]))

    def _shape_of_blocks(self, shape: Shape) -> Shape:
        axis = normalize_axis(self.quantize_axis, len(shape))
        count = ceiling_divide(shape[axis], self.block_size) if self.block_size else 1
        return (*shape[:axis], count, *shape[axis + 1 :])

    def bind(
        self,
        data: Array,
        indices: Array,
        scales: Array,
        zero_points: Array | None = None,
        *,
        out: Array,
    ) -> Step:
        if not data.size:
            return copy(0, out)
        return assign(
            out, lambda: self._look_up(data, indices, scales, zero_points).reshape(out.shape)
        )

    def _look_up(
        self, data: Array, indices: Array, scales: Array, zero_points: Array | None
    ) -> Array:
        """The result, with one axis for all the indices."""
        axis, block_axis = self.gather_axis % data.ndim, self.quantize_axis % data.ndim
        size, wanted = data.shape[axis], indices.reshape(-1)
        positions = wanted % size
        values = self._unpacked(data.take(positions, axis)).astype(FLOAT32)
        along = positions if axis == block_axis else np.arange(values.shape[block_axis])
        block_of = along // self.block_size if self.block_size else np.zeros_like(along)

        def spread(parameter: Array) -> Array:
            """A value for each code taken. Clipping lets an axis of size one serve them all."""
            if axis != block_axis:
                parameter = parameter.take(positions, axis, mode="clip")
            parameter = self._unpacked(parameter).take(block_of, block_axis, mode="clip")
            return parameter.astype(FLOAT32)

        values -= self.usual_zero(data.dtype) if zero_points is None else spread(zero_points)
        values *= spread(scales)
        np.moveaxis(values, axis, 0)[(wanted < -size) | (wanted >= size)] = 0
        return values

    def _unpacked(self, array: Array) -> Array:
        return unpack_codes(array, self.bits) if array.dtype == UINT8 else array
