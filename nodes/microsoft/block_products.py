"""MatMulNBits and MatMulBnb4: products with weights of a few bits, scaled block by block."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from nodes.linalg.products import product_shape
from nodes.node import Node, Step
from nodes.registry import MICROSOFT_DOMAIN, implements
from nodes.support.derived import derived_from
from nodes.support.input_types import taking
from nodes.support.partial_specs import require_shape
from nodes.support.steps import call, copy, in_float32, in_order
from tensor_map.dtypes import FLOAT16, FLOAT32, INT32, UINT8, Array
from tensor_map.errors import ExecutionError, ModelError, ShapeError
from tensor_map.memory.allocation import check_memory
from tensor_map.memory.scratch import Scratch
from tensor_map.memory.weights import is_constant
from tensor_map.narrow_dtypes import BFLOAT16
from tensor_map.sizes.assumptions import same_size
from tensor_map.sizes.dimensions import ceiling_divide
from tensor_map.sizes.specs import TensorSpec

SCALE_TYPES = (FLOAT32, FLOAT16, BFLOAT16)
SMALLEST_BLOCK = 16

_FP4_MAGNITUDES = (0.0, 1 / 192, 2 / 3, 1.0, 1 / 3, 1 / 2, 1 / 6, 1 / 4)
_FP4 = (*_FP4_MAGNITUDES, *(-one for one in _FP4_MAGNITUDES))
#: Quantiles of the normal distribution, scaled to end at one.
_NF4 = (
    *(-1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453),
    *(-0.28444138169288635, -0.18477343022823334, -0.09105003625154495, 0.0),
    *(0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224),
    *(0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0),
)


def unpack_codes(packed: Array, bits: int) -> Array:
    """A byte for each code along the last axis. The low bits of a byte come first."""
    fields = packed[..., None] >> np.arange(0, 8, bits, dtype=UINT8) & 2**bits - 1
    codes: Array = fields.reshape(*packed.shape[:-1], packed.shape[-1] * 8 // bits)
    return codes


def check_block_size(block_size: int) -> None:
    if block_size < SMALLEST_BLOCK or block_size.bit_count() != 1:
        raise ModelError(
            f"block_size is {block_size}; expected a power of two, {SMALLEST_BLOCK} or more"
        )


def _require_size(spec: TensorSpec | None, what: str, size: int) -> None:
    """Exporters write these inputs flat as well as with their axes."""
    if spec is not None:
        same_size(spec.size, size, f"the size of {what} and the one that K and N need")


class BlockProduct(Node):
    """A product with the transpose of a matrix of `N` rows and `K` columns, held as codes."""

    takes_epilogue = True

    K: int
    N: int
    block_size: int

    def prepare(self) -> None:
        check_block_size(self.block_size)
        if self.K < 1 or self.N < 1:
            raise ModelError(f"K and N are {self.K} and {self.N}; expected positive numbers")

    def product_step(
        self,
        a: Array,
        decode: Callable[..., Array],
        encoded: Sequence[Array | None],
        out: Array,
        scratch: Scratch,
    ) -> Step:
        """`out = a @ decode(*encoded)`. Constants are decoded once."""
        check_memory(self.K * self.N * FLOAT32.itemsize, scratch.limit, "decoding the weights")
        rows, results = a.reshape(-1, a.shape[-1]), out.reshape(-1, out.shape[-1])
        if all(one is None or is_constant(one) for one in encoded):
            form = (self.op_type, *sorted(self.attributes.items()))
            matrix = derived_from(scratch.weights, encoded, form, lambda: decode(*encoded))
            return call(np.matmul, rows, matrix, results)
        return lambda: np.matmul(rows, decode(*encoded), results)


@implements("MatMulNBits", domain=MICROSOFT_DOMAIN)
class MatMulNBits(BlockProduct):
    """A weight is `(code - zero_point) * scale`, and blocks run along `K`.

    `accuracy_level` 4 allows a kernel to round A to 8 bits. This step never does.
    """

    bits: Literal[2, 4, 8] = 4
    accuracy_level: Literal[0, 1, 2, 3, 4] = 0
    weight_prepacked: Literal[0] = 0

    input_rules = taking(
        A=SCALE_TYPES,
        B=[UINT8],
        scales="A",
        zero_points=[UINT8, *SCALE_TYPES],
        g_idx=[INT32],
        bias="A",
    )

    @property
    def blocks(self) -> int:
        """In each of the `N` rows."""
        return ceiling_divide(self.K, self.block_size)

    def determine_output_shape(
        self,
        a: TensorSpec,
        b: TensorSpec,
        scales: TensorSpec,
        zero_points: TensorSpec | None = None,
        groups: TensorSpec | None = None,
        bias: TensorSpec | None = None,
    ) -> TensorSpec:
        require_shape(bias, "the bias", (self.N,))
        if b.size != 0:  # an empty B stands for a matrix of zeros
            _require_size(b, "B", self.N * self.blocks * self.block_size * self.bits // 8)
            _require_size(scales, "the scales", self.N * self.blocks)
            is_packed = zero_points is not None and zero_points.dtype == UINT8
            each = ceiling_divide(self.blocks * self.bits, 8) if is_packed else self.blocks
            _require_size(zero_points, "the zero points", self.N * each)
            lengths = (self.K, self.blocks * self.block_size)
            if groups is not None and groups.is_concrete and groups.size not in lengths:
                raise ShapeError(f"g_idx has {groups.size} elements; expected {self.K}")
        return a.with_shape(product_shape(a.shape, (self.K, self.N)))

    def zeros_by_block(self, zero_points: Array) -> Array:
        """As floats, in shape [N, blocks]."""
        zeros = zero_points.reshape(self.N, -1)
        if zeros.dtype == UINT8:
            zeros = unpack_codes(zeros, self.bits)[:, : self.blocks]
        return zeros.astype(FLOAT32)

    @in_float32
    def bind(
        self,
        a: Array,
        b: Array,
        scales: Array,
        zero_points: Array | None = None,
        groups: Array | None = None,
        bias: Array | None = None,
        *,
        out: Array,
        scratch: Scratch,
    ) -> Step:
        if not b.size:
            return copy(0 if bias is None else bias, out)
        product = self.product_step(a, self._decode, (b, scales, zero_points, groups), out, scratch)
        return product if bias is None else in_order(product, call(np.add, out, bias, out))

    def _decode(
        self, b: Array, scales: Array, zero_points: Array | None, groups: Array | None
    ) -> Array:
        block_of = np.arange(self.K) // self.block_size if groups is None else groups.flat[: self.K]
        if block_of.min() < 0 or block_of.max() >= self.blocks:
            raise ExecutionError(f"g_idx names a block outside 0 to {self.blocks - 1}")
        weights = unpack_codes(b.reshape(self.N, -1), self.bits)[:, : self.K].astype(FLOAT32)
        if zero_points is None:
            weights -= 2 ** (self.bits - 1)
        else:
            weights -= self.zeros_by_block(zero_points).take(block_of, 1)
        weights *= scales.reshape(self.N, self.blocks).take(block_of, 1)
        return weights.T


@implements("MatMulBnb4", domain=MICROSOFT_DOMAIN)
class MatMulBnb4(BlockProduct):
    """A weight is `levels[code] * absmax`. Blocks run on from row to row.

    The high bits of a byte come first.
    """

    quant_type: Literal[0, 1]
    training_mode: bool = False
    transB: bool = True

    input_rules = taking(A=SCALE_TYPES, B=[UINT8], absmax="A")

    @property
    def levels(self) -> tuple[float, ...]:
        return _NF4 if self.quant_type else _FP4

    def determine_output_shape(
        self, a: TensorSpec, b: TensorSpec, absmax: TensorSpec
    ) -> TensorSpec:
        _require_size(b, "B", ceiling_divide(self.N * self.K, 2))
        _require_size(absmax, "absmax", ceiling_divide(self.N * self.K, self.block_size))
        matrix = (self.K, self.N) if self.transB else (self.N, self.K)
        return a.with_shape(product_shape(a.shape, matrix))

    @in_float32
    def bind(self, a: Array, b: Array, absmax: Array, *, out: Array, scratch: Scratch) -> Step:
        return self.product_step(a, self._decode, (b, absmax), out, scratch)

    def _decode(self, b: Array, absmax: Array) -> Array:
        count = self.N * self.K
        codes = unpack_codes(b.reshape(-1, 1), 4)[:, ::-1].reshape(-1)[:count]
        weights: Array = np.array(self.levels, FLOAT32)[codes]
        weights *= absmax.reshape(-1).repeat(min(self.block_size, count))[:count]
        weights = weights.reshape(self.N, self.K)
        return weights.T if self.transB else weights
