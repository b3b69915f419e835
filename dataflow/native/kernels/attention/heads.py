"""Scaled dot-product attention, a head at a time, reading its operands where they lie."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dataflow.native.codegen.builder import Builder
from dataflow.native.codegen.formulas import Formula, emit_formula
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.codegen.vector_math import across, exp
from dataflow.native.context import Epilogue, LoweringContext
from dataflow.native.jit.calls import Argument, Call
from dataflow.native.jit.compiler import legacy_kernel
from dataflow.native.kernels.elementwise.loops import Operand
from dataflow.native.kernels.matmul.tiles import (
    TILE_ROWS,
    multiply,
    pack_panels,
    padded,
    panel_width,
)
from dataflow.native.kernels.strides import strides_of
from tensor_map.dtypes import DType

_QUERY_BLOCK = 8 * TILE_ROWS
_SOFTMAX_WORK = 24


class Heads(NamedTuple):
    """Elements as [batch, head, position, feature], with strides that count elements."""

    start: Argument
    strides: Sequence[int]


class Extent(NamedTuple):
    batch: int
    heads: int
    queries: int
    keys: int
    depth: int  # features of a query or key
    width: int  # features of a value
    group: int = 1  # query heads for each head of keys and values


class Weighting(NamedTuple):
    """How scores become weights: times `scale`, then `masking`, the causal mask and softmax."""

    scale: float
    masking: Epilogue = Epilogue()  # its inputs broadcast to [batch, head, query, key]
    causal_offset: int | None = None  # query i sees the keys up to i plus this
    zeroes_nan: bool = False
    zeroes_empty_rows: bool = False  # those whose scores are all minus infinity


@legacy_kernel
def attend(
    k: Builder,
    dtype: DType,
    formula: Formula,
    operands: tuple[Operand, ...],
    causal: bool,
    zeroes_nan: bool,
    zeroes_empty_rows: bool,
) -> None:
    tensors = [*k.pointers(dtype, 4), *(k.pointer(operand.dtype) for operand in operands)]
    strides = [k.integers(4) for _ in tensors]
    batch, heads, queries, keys, depth, width, group = k.integers(7)
    scratch, (share, offset), scale = k.pointer(dtype), k.integers(2), k.number(dtype)
    lanes = panel = panel_width(dtype, k.target)  # two vectors at once hide the latency of exp
    span = (keys + panel - 1) & -panel
    packed_keys = scratch + k.part * share
    packed_values = packed_keys + span * depth
    scores = packed_values + keys * ((width + panel - 1) & -panel)
    query_row, key_row, value_row, out_row, *mask_rows = (one[2] for one in strides)

    row_peaks, row_totals = (k.local(dtype, _QUERY_BLOCK) for _ in range(2))

    def mask_scores(line: Pointer, masks: Sequence[Pointer], query: Value, keys: Value) -> Value:
        """Returns the highest."""
        lowest = float(np.finfo(dtype).min) if zeroes_empty_rows else -math.inf
        peaks = k.variable(k.constant(lowest, dtype, lanes))
        for chunk in k.chunks(keys, lanes):
            given = [
                chunk.load(mask) if operand.runs else mask[0].splat(lanes)
                for mask, operand in zip(masks, operands, strict=True)
            ]
            score = emit_formula(formula, [(line + chunk.start).load(lanes) * scale, *given])
            if causal:
                seen = (query + offset + 1 - chunk.start).at_least(0).at_most(lanes)
                score = k.first_lanes(seen, lanes).where(score, -math.inf)
            score = chunk.only(score, -math.inf)
            (line + chunk.start).store(score)
            peaks.value = peaks.value.at_least(score)
        return across(peaks.value, Value.at_least)

    def exponentiate(line: Pointer, peak: Value, keys: Value) -> Value:
        """Returns the divisor, which is left for the output: its rows are usually the shorter."""
        totals = k.variable(k.constant(0, dtype, lanes))
        with k.loop(0, keys, lanes) as start:
            powers = exp((line + start).load(lanes) - peak, may_overflow=False)
            (line + start).store(powers)
            totals.value += powers
        total = across(totals.value).at_least(1)
        if not zeroes_nan:
            return total
        with k.when(total != total), k.loop(0, keys, lanes) as start:
            (line + start).store(k.constant(0, dtype, lanes))
        return (total != total).where(1, total)

    with k.loop(*k.share(batch * heads)) as index:
        item, head = index // heads, index % heads
        shared = head // group
        query, key, value, out, *masks = (
            tensor + (item * one[0] + (shared if position in (1, 2) else head) * one[1])
            for position, (tensor, one) in enumerate(zip(tensors, strides, strict=True))
        )
        k.legacy_call(pack_panels(dtype), key, packed_keys, depth, keys, strides[1][3], key_row)
        k.legacy_call(
            pack_panels(dtype), value, packed_values, keys, width, value_row, strides[2][3]
        )
        with k.loop(0, queries, _QUERY_BLOCK) as top:
            rows = (queries - top).at_most(_QUERY_BLOCK)
            seen = (top + rows + offset).at_least(1).at_most(keys) if causal else keys
            places = (query + top * query_row, packed_keys, scores, 0)
            sizes = (rows, depth, (seen + panel - 1) & -panel)
            k.legacy_call(
                multiply(dtype), *places, *sizes, query_row, panel, panel * depth, span, 0
            )
            with k.loop(rows) as row:
                pairs = zip(masks, mask_rows, strict=True)
                lines = [mask + (top + row) * stride for mask, stride in pairs]
                row_peaks[row] = mask_scores(scores + row * span, lines, top + row, seen)
            with k.loop(rows) as row:
                row_totals[row] = exponentiate(scores + row * span, row_peaks[row], seen)
            places, sizes = (scores, packed_values, out + top * out_row, 0), (rows, seen, width)
            k.legacy_call(multiply(dtype), *places, *sizes, span, panel, panel * keys, out_row, 0)
            with k.loop(rows) as row:
                line, factor = out + (top + row) * out_row, 1 / row_totals[row]
                for chunk in k.chunks(width, k.target.lanes(dtype)):
                    chunk.store(line, chunk.load(line) * factor)


def attention_call(
    context: LoweringContext,
    dtype: DType,
    tensors: Sequence[Heads],
    extent: Extent,
    weighting: Weighting,
) -> Call:
    """`tensors` are queries, keys, values and output; the first and last have feature stride 1."""
    batch, heads, queries, keys, depth, width, _ = extent
    formula, masks = weighting.masking
    operands = tuple(
        Operand(m.dtype, m.rank > 0 and (m.shape[-1] != 1 or (keys == 1 and m.varies[-1])))
        for m in masks
    )
    tensors = [*tensors, *(Heads(mask, strides_of(mask.shape, 4)) for mask in masks)]
    span = padded(keys, dtype)
    share = span * (depth + min(queries, _QUERY_BLOCK)) + keys * padded(width, dtype)
    is_causal = weighting.causal_offset is not None
    return attend(
        dtype, formula, operands, is_causal, weighting.zeroes_nan, weighting.zeroes_empty_rows
    )(
        *[tensor.start for tensor in tensors],
        *[stride for tensor in tensors for stride in tensor.strides],
        *extent,
        context.scratch((context.threads, share), dtype),
        share,
        weighting.causal_offset or 0,
        float(weighting.scale),
        work=batch * heads * queries * keys * (depth + width + _SOFTMAX_WORK),
    )
