"""Pack and Unpack: small codes as a stream of bits, the least significant first."""

from __future__ import annotations

from typing import Literal

import numpy as np

from nodes.node import Node
from nodes.registry import implements
from nodes.support.axes import normalize_axis, require_integers, require_one_element
from tensor_map.dtypes import UINT8, Array, DType, dtype_from_code
from tensor_map.errors import ModelError, ShapeError
from tensor_map.sizes.assumptions import same_size
from tensor_map.sizes.dimensions import Size, ceiling_divide, is_number, size_from_data
from tensor_map.sizes.specs import TensorSpec

_WORDS = (UINT8, np.dtype(np.uint32))


class Packing(Node):
    """Each group of codes is one number in base `radix`, and takes `width` bits."""

    axis: int = -1
    bits: int | None = None
    radix: int | None = None
    group_size: int | None = None

    def prepare(self) -> None:
        if self.bits is not None and self.radix is None and self.group_size is None:
            if not 1 <= self.bits <= 8:
                raise ModelError(f"bits is {self.bits}; expected 1 to 8")
            self.base, self.digits = 1 << self.bits, 1
        elif self.bits is None and self.radix is not None and self.group_size is not None:
            self.base, self.digits = self.radix, self.group_size
            if not 2 <= self.base <= 256:
                raise ModelError(f"radix is {self.base}; expected 2 to 256")
            if not 0 < self.digits < 63 or self.base**self.digits >> 63:
                raise ModelError("group_size must be positive, and a group must fit in an int64")
        else:
            raise ModelError("it needs either bits, or both radix and group_size")
        self.width = (self.base**self.digits - 1).bit_length()
        self.number = np.min_scalar_type(self.base**self.digits).newbyteorder("<")
        self.weights = np.array([self.base**digit for digit in range(self.digits)], self.number)

    def word_count(self, codes: Size, word: DType) -> Size:
        groups, word_bits = (codes + self.digits - 1) // self.digits, 8 * word.itemsize
        words: Size = (groups * self.width + word_bits - 1) // word_bits
        return words

    def resized(self, x: TensorSpec, size: Size, dtype: DType) -> TensorSpec:
        axis = normalize_axis(self.axis, x.rank)
        return TensorSpec(dtype, (*x.shape[:axis], size, *x.shape[axis + 1 :]))


@implements("Pack")
class Pack(Packing):
    output_type: Literal[2, 12] = 2

    def determine_output_shape(self, x: TensorSpec) -> TensorSpec:
        if x.dtype != UINT8:
            raise ShapeError("its codes must be uint8")
        word = dtype_from_code(self.output_type)
        count = x.shape[normalize_axis(self.axis, x.rank)]
        return self.resized(x, self.word_count(count, word), word)

    def compute(self, x: Array) -> Array:
        word, codes = dtype_from_code(self.output_type), np.moveaxis(x, self.axis, -1)
        *rows, count = codes.shape
        groups = ceiling_divide(count, self.digits)
        digits = _padded(codes, groups * self.digits).reshape(*rows, groups, self.digits)
        numbers = (digits @ self.weights).astype(self.number, order="C")[..., None]
        bits = np.unpackbits(numbers.view(UINT8), -1, self.width, "little")
        stream = np.packbits(bits.reshape(*rows, groups * self.width), -1, "little")
        words = _padded(stream, int(self.word_count(count, word)) * word.itemsize)
        packed = np.moveaxis(words.view(word.newbyteorder("<")), -1, self.axis)
        return np.ascontiguousarray(packed, word)


@implements("Unpack")
class Unpack(Packing):
    def determine_output_shape(self, x: TensorSpec, count: TensorSpec) -> TensorSpec:
        if x.dtype not in _WORDS:
            raise ShapeError("its words must be uint8 or uint32")
        require_integers(count, "the count")
        require_one_element(count, "the count")
        words, known = x.shape[normalize_axis(self.axis, x.rank)], count.sizes()
        if known is None:
            return self.resized(x, size_from_data(), UINT8)
        if is_number(known[0]) and known[0] < 0:
            raise ShapeError(f"the count is {known[0]}; it cannot be negative")
        needed = self.word_count(known[0], x.dtype)
        same_size(words, needed, f"the words that it has and those that {known[0]} codes take")
        return self.resized(x, known[0], UINT8)

    def compute(self, x: Array, count: Array) -> Array:
        self.determine_output_shape(TensorSpec.of(x), TensorSpec.of(count))
        words = np.ascontiguousarray(np.moveaxis(x, self.axis, -1), x.dtype.newbyteorder("<"))
        rows, groups = words.shape[:-1], ceiling_divide(count.item(), self.digits)
        bits = np.unpackbits(words.view(UINT8), -1, groups * self.width, "little")
        stream = np.packbits(bits.reshape(*rows, groups, self.width), -1, "little")
        digits = _padded(stream, self.number.itemsize).view(self.number) // self.weights % self.base
        codes = digits.reshape(*rows, groups * self.digits)[..., : count.item()]
        return np.ascontiguousarray(np.moveaxis(codes, -1, self.axis), UINT8)


def _padded(array: Array, length: int) -> Array:
    padded = np.zeros((*array.shape[:-1], length), array.dtype)
    padded[..., : array.shape[-1]] = array
    return padded
