"""Exact products and convolutions of 8-bit codes.

Only floats have fast products in NumPy, so the sums are taken in floats that hold them exactly.
"""

from __future__ import annotations

import math

import numpy as np

from nodes.linalg.products import product_shape
from nodes.nn.convolution import Convolution
from nodes.node import Node, Step
from nodes.quantized.linear import centre, encode
from nodes.registry import implements
from nodes.support.axes import require_one_element
from nodes.support.steps import call, copy, in_order
from tensor_map.dtypes import FLOAT32, FLOAT64, INT8, INT32, INT64, UINT8, Array, is_float
from tensor_map.errors import ShapeError
from tensor_map.memory.scratch import Scratch
from tensor_map.sizes.assumptions import same_size
from tensor_map.sizes.dimensions import Shape
from tensor_map.sizes.specs import TensorSpec

_EXACT_TERMS = 256  # so many products of two differences of bytes stay under float32's 2**24


@implements("MatMulInteger")
class MatMulInteger(Node):
    def determine_output_shape(
        self,
        a: TensorSpec,
        b: TensorSpec,
        a_zero: TensorSpec | None = None,
        b_zero: TensorSpec | None = None,
    ) -> TensorSpec:
        _require_bytes(a, b)
        return TensorSpec(INT32, _checked_product(a, b, [a_zero], [b_zero]))

    def bind(
        self,
        a: Array,
        b: Array,
        a_zero: Array | None = None,
        b_zero: Array | None = None,
        *,
        out: Array,
        scratch: Scratch,
    ) -> Step:
        a, b, out = _as_matrices(a, b, out)
        return _multiply(a, b, None if a_zero is None else _by_row(a_zero), b_zero, out, scratch)


@implements("QLinearMatMul")
class QLinearMatMul(Node):
    def determine_output_shape(
        self,
        a: TensorSpec,
        a_scale: TensorSpec,
        a_zero: TensorSpec,
        b: TensorSpec,
        b_scale: TensorSpec,
        b_zero: TensorSpec,
        scale: TensorSpec,
        zero: TensorSpec,
    ) -> TensorSpec:
        _require_bytes(*[x for x in (a, b, zero) if not is_float(x.dtype) or x.dtype.itemsize > 1])
        require_one_element(scale, "the output's scale")
        require_one_element(zero, "the output's zero point")
        return zero.with_shape(_checked_product(a, b, [a_scale, a_zero], [b_scale, b_zero]))

    def bind(self, *inputs: Array, out: Array, scratch: Scratch) -> Step:
        a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = inputs
        a, b, out = _as_matrices(a, b, out)
        sums = scratch(out.shape, FLOAT64 if is_float(a.dtype) or is_float(b.dtype) else INT32)
        return in_order(
            _multiply(a, b, _by_row(a_zero), b_zero, sums, scratch),
            _requantize(sums, _by_row(a_scale), b_scale, scale, zero, out, scratch),
        )


class IntegerConvolution(Convolution):
    def checked_shape(
        self,
        x: TensorSpec,
        weights: TensorSpec,
        bias: TensorSpec | None,
        *by_filter: TensorSpec | None,
    ) -> Shape:
        _require_bytes(x, weights)
        shape = self.convolved_shape(x.shape, weights.shape, None if bias is None else bias.shape)
        for given in by_filter:
            if given is not None and given.size != 1:
                same_size(given.size, shape[1], "the counts of filters and of their parameters")
        return shape

    def bind_sums(
        self,
        x: Array,
        weights: Array,
        x_zero: Array | None,
        weights_zero: Array | None,
        out: Array,
        scratch: Scratch,
    ) -> Step:
        is_short = math.prod(weights.shape[1:]) <= _EXACT_TERMS
        image, filters, sums = (
            scratch(one.shape, FLOAT32 if is_short else FLOAT64) for one in (x, weights, out)
        )
        whole = out if is_short else scratch(out.shape, INT64)  # so that an overflow wraps
        return in_order(
            centre(x, None if x_zero is None else x_zero.reshape(()), image),
            centre(
                weights, None if weights_zero is None else _leading(weights_zero, x.ndim), filters
            ),
            self.bind_convolution(image, filters, sums, scratch),
            copy(sums, whole),
            *([] if is_short else [copy(whole, out)]),
        )


@implements("ConvInteger")
class ConvInteger(IntegerConvolution):
    def determine_output_shape(
        self,
        x: TensorSpec,
        weights: TensorSpec,
        x_zero: TensorSpec | None = None,
        weights_zero: TensorSpec | None = None,
    ) -> TensorSpec:
        require_one_element(x_zero, "the input's zero point")
        return TensorSpec(INT32, self.checked_shape(x, weights, None, weights_zero))

    def bind(
        self,
        x: Array,
        weights: Array,
        x_zero: Array | None = None,
        weights_zero: Array | None = None,
        *,
        out: Array,
        scratch: Scratch,
    ) -> Step:
        return self.bind_sums(x, weights, x_zero, weights_zero, out, scratch)


@implements("QLinearConv")
class QLinearConv(IntegerConvolution):
    def determine_output_shape(
        self,
        x: TensorSpec,
        x_scale: TensorSpec,
        x_zero: TensorSpec,
        weights: TensorSpec,
        weights_scale: TensorSpec,
        weights_zero: TensorSpec,
        scale: TensorSpec,
        zero: TensorSpec,
        bias: TensorSpec | None = None,
    ) -> TensorSpec:
        _require_bytes(zero)
        for given in (x_scale, x_zero, scale, zero):
            require_one_element(given, "each scale and zero point of its input and output")
        if bias is not None and bias.dtype != INT32:
            raise ShapeError("its bias must be int32")
        return zero.with_shape(self.checked_shape(x, weights, bias, weights_scale, weights_zero))

    def bind(self, *inputs: Array, out: Array, scratch: Scratch) -> Step:
        x, x_scale, x_zero, weights, weights_scale, weights_zero, scale, zero, *biases = inputs
        sums = scratch(out.shape, INT32)
        scales = (x_scale.reshape(()), _leading(weights_scale, x.ndim - 1), scale)
        return in_order(
            self.bind_sums(x, weights, x_zero, weights_zero, sums, scratch),
            *[call(np.add, sums, _leading(bias, x.ndim - 1), sums) for bias in biases],
            _requantize(sums, *scales, zero, out, scratch),
        )


def _require_bytes(*specs: TensorSpec) -> None:
    if any(spec.dtype not in (INT8, UINT8) for spec in specs):
        raise ShapeError("its quantised tensors must be int8 or uint8")


def _checked_product(
    a: TensorSpec,
    b: TensorSpec,
    by_row: list[TensorSpec | None],
    by_column: list[TensorSpec | None],
) -> Shape:
    shape = product_shape(a.shape, b.shape)
    rows = (*a.shape[:-1], 1)
    columns = (*b.shape[:-2], 1, b.shape[-1]) if b.rank > 1 else (1,)
    for what, fullest, parameters in (("rows", rows, by_row), ("columns", columns, by_column)):
        for given in filter(None, parameters):
            sizes = given.shape
            if what == "rows" and given.rank == 1 and a.rank > 1:
                sizes = (*sizes, 1)
            if len(sizes) > len(fullest):
                raise ShapeError(f"a scale or zero point for {what} has more axes than its matrix")
            for size, full in zip(reversed(sizes), reversed(fullest), strict=False):
                if size != 1:
                    same_size(size, full, f"the counts of {what} and of their parameters")
    return shape


def _as_matrices(a: Array, b: Array, out: Array) -> tuple[Array, Array, Array]:
    a, b = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return a, b, out.reshape(*batch, a.shape[-2], b.shape[-1])


def _by_row(parameter: Array) -> Array:
    return parameter[:, None] if parameter.ndim == 1 else parameter


def _leading(parameter: Array, rank: int) -> Array:
    return parameter.reshape(-1, *[1] * (rank - 1))


def _multiply(
    a: Array, b: Array, a_zero: Array | None, b_zero: Array | None, out: Array, scratch: Scratch
) -> Step:
    """`out` is int32, or float64 for codes that are floats."""
    dtype, depth = FLOAT32 if out.dtype == INT32 else FLOAT64, a.shape[-1]
    if not depth:
        return copy(0, out)
    left = scratch(a.shape, dtype)
    right = scratch((*b.shape[:-2], min(depth, _EXACT_TERMS), b.shape[-1]), dtype)
    steps = [centre(a, a_zero, left)]
    if b.ndim == 2:  # one large product beats many small ones
        left, out = left.reshape(-1, depth), out.reshape(-1, b.shape[1])
    partial = scratch(out.shape, dtype)
    for first in range(0, depth, _EXACT_TERMS):
        terms = slice(first, first + _EXACT_TERMS)
        centred = right[..., : depth - first, :]
        steps += [
            centre(b[..., terms, :], b_zero, centred),
            call(np.matmul, left[..., terms], centred, partial),
            call(np.add, out, partial, out, dtype=out.dtype, casting="unsafe")
            if first
            else copy(partial, out),
        ]
    return in_order(*steps)


def _requantize(
    sums: Array,
    a_scale: Array,
    b_scale: Array,
    scale: Array,
    zero: Array,
    out: Array,
    scratch: Scratch,
) -> Step:
    factor = scratch(np.broadcast_shapes(a_scale.shape, b_scale.shape), FLOAT32)
    steps = scratch(out.shape, FLOAT32)
    in_float32 = {"dtype": FLOAT32, "casting": "unsafe"}
    return in_order(
        call(np.multiply, a_scale, b_scale, factor, **in_float32),
        call(np.divide, factor, scale.reshape(()), factor, **in_float32),
        call(np.multiply, sums, factor, steps, **in_float32),
        encode(steps, zero.reshape(()), out, scratch, saturate=True),
    )
