"""The layout of weights that are codes of a few bits, scaled block by block.

A panel is a run of 32-bit words, which a product reads in one stream. Each block of it has rows of
words with one word of codes for each column, lowest bits first. Then come the columns' scales, and
perhaps their zero points, in 16 bits if those hold them all exactly.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.halves import convert
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.kernels.matmul.panels import fits_exactly, panel_width
from dataflow.native.kernels.tiling.tile import load_vectors
from tensor_map.dtypes import FLOAT16, FLOAT32, INT32, Array, DType
from tensor_map.memory.slabs import zeros_for_weights
from tensor_map.memory.weights import WeightStore
from tensor_map.narrow_dtypes import BFLOAT16, HALVES
from tensor_map.sizes.dimensions import ceiling_divide

_WORD_BITS = 32
_TWO_TO_23 = 0x4B000000  # the float32 whose low bits count in ones


class Blocks(NamedTuple):
    """A weight is `(code - zero point) * scale`, or with `levels`, `levels[code] * scale`."""

    bits: int
    size: int  # codes in a block
    has_zeros: bool = False  # otherwise the zero point is `middle`
    levels: tuple[float, ...] = ()
    parameters: DType = FLOAT32  # of the scales and zero points

    @property
    def middle(self) -> int:
        return 1 << self.bits - 1

    @property
    def codes_per_word(self) -> int:
        return _WORD_BITS // self.bits

    @property
    def code_words(self) -> int:
        """In one block of one column."""
        return self.size // self.codes_per_word

    def words(self, width: int) -> int:
        """In one block of a panel of `width` columns."""
        parameter_bytes = (1 + self.has_zeros) * width * self.parameters.itemsize
        return self.code_words * width + parameter_bytes // INT32.itemsize

    def words_for(self, depth: Value, width: int) -> Value:
        """The words that hold a panel's first `depth` rows."""
        return ceiling_divide(depth, self.size) * self.words(width)


def pack_blocks(
    store: WeightStore, blocks: Blocks, codes: Array, scales: Array, zeros: Array | None
) -> tuple[Array, Blocks]:
    """Panels, and their layout. Scales and zero points have shape [columns, count of blocks]."""
    (columns, count), width = scales.shape, panel_width(INT32)
    parameters = [scales] if zeros is None else [scales, zeros]
    blocks = blocks._replace(has_zeros=zeros is not None, parameters=_narrowest(parameters))
    shape = (ceiling_divide(columns, width), count, blocks.words(width))
    panels = zeros_for_weights(store, shape, INT32)
    code_part, rest = np.split(panels, [blocks.code_words * width], -1)
    words = np.ascontiguousarray(codes).reshape(columns, count, -1).view(INT32)
    _deal(words, code_part.reshape(*shape[:2], -1, width))
    places = np.split(rest.view(blocks.parameters), len(parameters), -1)
    for parameter, place in zip(parameters, places, strict=True):
        _deal(parameter, place)
    return panels, blocks


def _deal(by_column: Array, panels: Array) -> None:
    """From [columns, ...] into [panels, ..., width], with no temporary."""
    by_panel, width = np.moveaxis(panels, -1, 1), panels.shape[-1]
    whole, rest = divmod(len(by_column), width)
    by_panel[:whole] = by_column[: whole * width].reshape(whole, *by_panel.shape[1:])
    by_panel[whole:, :rest] = by_column[whole * width :]


def _narrowest(parameters: list[Array]) -> DType:
    for half in (BFLOAT16, FLOAT16):
        samples = [one[0] for one in parameters]  # which soon rule most out
        if all(fits_exactly(one, half) for one in (*samples, *parameters)):
            return half
    return FLOAT32


class QuantizedBlock:
    """Inside a kernel: one block of a panel. Each method gives the panel's two vectors."""

    def __init__(self, k: Builder, first_word: Pointer, blocks: Blocks) -> None:
        self._k, self._first_word, self._blocks = k, first_word, blocks
        self._width = panel_width(INT32, k.target)
        self._scales = (first_word + blocks.code_words * self._width).view(blocks.parameters)

    def words(self, row: Value | int) -> list[Value]:
        return self._vectors_at(self._first_word + row * self._width)

    def scales(self) -> list[Value]:
        return self._vectors_at(self._scales)

    def zeros(self) -> list[Value]:
        if self._blocks.has_zeros:
            return self._vectors_at(self._scales + self._width)
        return [self._k.constant(self._blocks.middle, FLOAT32, self._width // 2)] * 2

    def _vectors_at(self, row: Pointer) -> list[Value]:
        lanes = self._width // 2
        vectors = load_vectors(row, 2, lanes)
        return [convert(one, FLOAT32) for one in vectors] if row.dtype in HALVES else vectors


def decode(k: Builder, blocks: Blocks, word: Value, field: int, scale: Value, zero: Value) -> Value:
    """The weights whose codes are number `field` in each lane of `word`."""
    code = word >> field * blocks.bits & (1 << blocks.bits) - 1
    if blocks.levels:
        return _look_up(k, blocks.levels, code) * scale
    if blocks.has_zeros:
        return (code.astype(FLOAT32) - zero) * scale
    return ((code | _TWO_TO_23).view(FLOAT32) - ((1 << 23) + blocks.middle)) * scale


def _look_up(k: Builder, levels: tuple[float, ...], code: Value) -> Value:
    """A tree of selections, one storey for each bit of the code."""
    choices = [k.constant(level, FLOAT32, code.lanes) for level in levels]
    for bit in range(len(levels).bit_length() - 1):
        is_set = code << _WORD_BITS - 1 - bit < 0
        pairs = zip(choices[::2], choices[1::2], strict=True)
        choices = [is_set.where(odd, even) for even, odd in pairs]
    return choices[0]
