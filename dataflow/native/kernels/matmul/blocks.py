"""The layout of weights that are codes of a few bits, scaled block by block.

A column is a run of 32-bit words. Each block of it has the words of its codes, lowest bits first,
then its scale, and perhaps its zero point, both as float32. That matrix of words is packed in
panels like any other, so a product reads codes and scales in one stream.
"""

from __future__ import annotations

from typing import NamedTuple, TypeVar

import numpy as np

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.kernels.matmul.panels import pack_into, panel_width, zero_panels
from tensor_map.dimensions import ceiling_divide
from tensor_map.dtypes import FLOAT32, INT32, Array
from tensor_map.weights import WeightStore

Count = TypeVar("Count", int, Value)

_WORD_BITS = 32
_SLICE = 1024  # columns that are packed at once, so that no temporary is as large as the weights
_TWO_TO_23 = 0x4B000000  # the float32 whose low bits count in ones


class Blocks(NamedTuple):
    """A weight is `(code - zero point) * scale`, or with `levels`, `levels[code] * scale`."""

    bits: int
    size: int  # codes in a block
    has_zeros: bool = False  # otherwise the zero point is `middle`
    levels: tuple[float, ...] = ()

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

    @property
    def words(self) -> int:
        return self.code_words + 1 + self.has_zeros

    def words_for(self, depth: Count) -> Count:
        """The words that hold the first `depth` weights of a column."""
        return ceiling_divide(depth, self.size) * self.words


def pack_blocks(store: WeightStore, codes: Array, scales: Array, zeros: Array | None) -> Array:
    """Panels, from bytes of codes, and scales and zero points of shape [columns, blocks]."""
    (columns, count), width = scales.shape, panel_width(INT32)
    parts = [np.ascontiguousarray(codes).reshape(columns, count, -1).view(INT32)]
    for parameter in (scales, zeros):
        if parameter is not None:
            parts.append(np.asarray(parameter, FLOAT32)[..., None].view(INT32))
    words = count * sum(part.shape[-1] for part in parts)
    panels = zero_panels(store, (words, columns), INT32)
    for first in range(0, columns, _SLICE):
        some = np.concatenate([part[first : first + _SLICE] for part in parts], -1)
        pack_into(panels[first // width : (first + _SLICE) // width], some.reshape(-1, words).T)
    return panels


class Block:
    """Inside a kernel: one block of a panel. Each method gives the panel's two vectors."""

    def __init__(self, k: Builder, first_word: Pointer, blocks: Blocks) -> None:
        self._k, self._first_word, self._blocks = k, first_word, blocks

    def words(self, row: Value | int) -> list[Value]:
        lanes = self._k.target.lanes(INT32)
        start = self._first_word + row * panel_width(INT32, self._k.target)
        return [start.load(lanes), (start + lanes).load(lanes)]

    def scales(self) -> list[Value]:
        return [one.view(FLOAT32) for one in self.words(self._blocks.code_words)]

    def zeros(self) -> list[Value]:
        if self._blocks.has_zeros:
            return [one.view(FLOAT32) for one in self.words(self._blocks.code_words + 1)]
        return [self._k.constant(self._blocks.middle, FLOAT32, self._k.target.lanes(INT32))] * 2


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
