"""The ways to multiply bytes exactly, and the register tile that each has room for.

Every method takes a group of four codes along the depth at a time. The right codes are made
signed, the left ones are stored as the method wants them, and the zero points move to match.
"""

from __future__ import annotations

import enum
from collections.abc import Sequence

from dataflow.native.codegen.byte_products import (
    add_byte_dot,
    add_signed_byte_dot,
    dot_halves,
    has_byte_dot,
    has_byte_pairs,
    has_signed_byte_dot,
    split_bytes,
)
from dataflow.native.codegen.target import Target
from dataflow.native.codegen.values import Value
from tensor_map.dtypes import INT8, INT16, INT32, UINT8, Array, DType
from tensor_map.memory.weights import WeightStore

GROUP = 4

#: With one vector multiplier, these gain from `PAIRED` even where bytes cannot saturate.
ONE_MULTIPLIER = ("znver1", "znver2")


class Method(enum.Enum):
    """`PAIRED` widens the codes. Winograd's identity wins back the multiplications that this costs:

        a0*b0 + a2*b2 = (a0 + b2) * (a2 + b0) - a0*a2 - b0*b2

    The last two terms, the excess, belong to one row and to one column, so each is summed once.
    """

    DOT = "one instruction sums four products of an unsigned and a signed byte"
    SIGNED_DOT = "one instruction sums four products of signed bytes"
    SEVEN_BIT = "two products are summed in 16 bits, which holds them for small right codes"
    PAIRED = "one 16-bit multiplication serves for two products"

    @property
    def left_dtype(self) -> DType:
        return {Method.SIGNED_DOT: INT8, Method.PAIRED: INT16}.get(self, UINT8)

    def add_products(
        self, target: Target, left: Sequence[Value], right: Value, total: Value
    ) -> Value:
        """A tile's arithmetic. `left` has the words of a group: two for `PAIRED`, else one."""
        if self is Method.SIGNED_DOT:
            return add_signed_byte_dot(total, left[0], right)
        if self is not Method.PAIRED:
            return add_byte_dot(target, total, left[0], right)
        even, odd = split_bytes(right, signed=True)
        return total + dot_halves(target, left[0].view(INT16) + odd, left[1].view(INT16) + even)

    def tile_rows(self, target: Target) -> int:
        needs_spare_registers = self in (Method.SEVEN_BIT, Method.PAIRED)
        return 4 if needs_spare_registers and not target.has_many_registers else 6

    def tile_vectors(self, target: Target) -> int:
        return 2 if self is Method.PAIRED or not target.has_many_registers else 4

    def panel_width(self, target: Target) -> int:
        return self.tile_vectors(target) * target.lanes(INT32)


def dot_method(target: Target) -> Method | None:
    if has_byte_dot(target):
        return Method.DOT
    return Method.SIGNED_DOT if has_signed_byte_dot(target) else None


def choose_method(target: Target, right: Array | None, weights: WeightStore) -> Method:
    """`right` holds the right codes, if they are constant."""
    if method := dot_method(target):
        return method
    if right is None or not has_byte_pairs(target) or target.cpu in ONE_MULTIPLIER:
        return Method.PAIRED
    least, most = weights.derived(right, "range", lambda: (int(right.min()), int(right.max())))
    middle = 128 if right.dtype == UINT8 else 0
    return Method.SEVEN_BIT if middle - 64 <= least and most <= middle + 64 else Method.PAIRED
