"""Keeps each output of Winograd's method within rounding of its own window.

The method's error follows the largest terms of a whole patch. An output can be no larger than its
own terms together, so one that is not far below the scale of its patch is right. Any other is in
doubt, and is computed again by the definition: the few that are near zero by chance, those beside
a much larger input, and all of a patch that holds NaN or an infinity.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Annotated, NamedTuple

import numpy as np

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.parameters import In, Int, MaybeIn, Out, Record
from dataflow.native.codegen.values import Value
from dataflow.native.codegen.vector_math import across, any_lane, multiply_add
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.tiling.finish import Finish
from tensor_map.dtypes import INT32, INT64, Array, DType
from tensor_map.memory.slabs import zeros_for_weights
from tensor_map.memory.weights import WeightStore

# A trusted output, over the scale of its patch. The transforms magnify a rounding of that scale up
# to 20 times, so this holds an error to about 1e-4 of the output.
_LEAST_OF_SCALE = 1 / 64
_LEAST_OF_BIAS = 1 / 8  # an output's terms count as at least this much of its bias
# An output under this much of its patch's mean, for a whole vector of filters, is not so by chance.
# Its terms are small too, and the long sums of a louder window would round by too much for them.
_QUIET = 1 / 4
_VECTORS_AT_ONCE = 4


class DirectWindows(Record):
    """The definition's operands. `x` is where a block's first window starts; steps count elements.

    `weights` are [filter, row, column, channel], and `peaks` the largest magnitude of each filter.
    """

    x: In
    line: Int
    channels: Int
    row_taps: Int
    column_taps: Int
    weights: In
    peaks: In


class Spot(Record):
    """A patch's first output in its block, and how its others follow: `columns` to a row."""

    row: Int
    column: Int
    columns: Int
    row_dilation: Int
    column_dilation: Int


class PlainWeights(NamedTuple):
    """As `DirectWindows` takes them."""

    weights: Array
    peaks: Array

    @staticmethod
    def of(weights: Array, store: WeightStore) -> PlainWeights:
        """From [filters, channels, slices, rows, columns]."""
        turned = np.moveaxis(weights, 1, -1)
        plain = zeros_for_weights(store, turned.shape, weights.dtype)
        plain[...] = turned
        rows = plain.reshape(len(plain), -1)
        return PlainWeights(plain, np.maximum(rows.max(1), -rows.min(1)))


def largest_magnitude(values: Sequence[Value]) -> Value:
    """In each lane. NaN may be lost, but it reaches the outputs, which `in_doubt` sees too."""
    return _pairwise(Value.at_least, [abs(value) for value in values])


def in_doubt(
    k: Builder, outputs: Sequence[Value], errors: Sequence[float], peak: Value, bias: Value
) -> Value:
    """For each filter's lane, a bit for each of the patch's `outputs` that must be mended.

    The outputs lack their `bias` yet, and `errors` say how much each rounds, the worst being 1.
    `peak` is the largest input times the largest weight, which bounds the terms even where they
    cancel and leave no output large. The patch's scale is that, or the mean of its outputs'
    magnitudes where many terms add up to more.
    """
    sizes = [abs(output) for output in outputs]
    least = _pairwise(Value.at_most, sizes)
    mean = _pairwise(operator.add, sizes) * (1 / len(sizes))
    limit, quiet = mean.at_least(peak) * _LEAST_OF_SCALE, mean * _QUIET
    # A limit of NaN or infinity passes no test.
    is_under_bias = multiply_add(abs(bias), -_LEAST_OF_BIAS, limit) <= 0
    none = k.constant(0, INT32, limit.lanes)
    bits = k.variable(none)
    with k.when(any_lane(~(is_under_bias | (least > limit)))):
        for place, (size, error) in enumerate(zip(sizes, errors, strict=True)):
            bits.value |= (size > limit * error).where(none, 1 << place)
    with k.when(~any_lane(least > quiet)):
        for place, size in enumerate(sizes):
            bits.value |= any_lane(size > quiet).where(none, 1 << place)
    return is_under_bias.where(none, bits.value)


def _pairwise(combine: Callable[[Value, Value], Value], values: Sequence[Value]) -> Value:
    """Unlike a chain, a tree leaves the processor several steps to take at once."""
    if len(values) == 1:
        return values[0]
    half = len(values) // 2
    return combine(_pairwise(combine, values[:half]), _pairwise(combine, values[half:]))


@kernel
def mend_outputs(
    k: Builder,
    doubts: Annotated[In, INT32],
    first: Int,
    count: Int,
    spot: Spot,
    windows: DirectWindows,
    bias: MaybeIn,
    out: Out,
    corner: Int,
    out_line: Int,
    filters: Int,
    finish: Finish,
    *,
    dtype: DType,
) -> None:
    """Computes by the definition the outputs of one patch whose bits are set in `doubts`.

    Those are for `count` filters from `first` on. The patch's block starts at `corner` of `out`.
    """
    with k.loop(count) as lane:
        bits, number = k.variable(doubts[lane]), first + lane
        with k.while_(lambda: bits.value != 0):
            place = ((bits.value - 1) & ~bits.value).apply("ctpop").astype(INT64)
            bits.value &= bits.value - 1
            row = spot.row + place // spot.columns * spot.row_dilation
            column = spot.column + place % spot.columns * spot.column_dilation
            total = k.variable(_window_product(k, windows, spot, row, column, number))
            with k.when(bias.is_given):
                total.value += bias[number]
            offset = corner + row * out_line + column * filters + number
            finish.apply(k, [total], [offset])
            out[offset] = total.value


def _window_product(
    k: Builder, windows: DirectWindows, spot: Spot, row: Value, column: Value, number: Value
) -> Value:
    dtype, channels = windows.x.dtype, windows.channels
    lanes = _VECTORS_AT_ONCE * k.target.lanes(dtype)
    total = k.variable(k.constant(0, dtype, lanes))
    with k.loop(windows.row_taps) as down, k.loop(windows.column_taps) as along:
        x = windows.x + (row + down * spot.row_dilation) * windows.line
        x += (column + along * spot.column_dilation) * channels
        tap = (number * windows.row_taps + down) * windows.column_taps + along
        for chunk in k.chunks(channels, lanes):
            weights = chunk.load(windows.weights + tap * channels)
            total.value = multiply_add(chunk.load(x), weights, total.value)
    return across(total.value)
