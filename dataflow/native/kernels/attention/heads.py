"""The attention kernel: a block of queries at a time, reading its operands where they lie."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from dataflow.native.codegen.builder import Builder, Span
from dataflow.native.codegen.formulas import Formula
from dataflow.native.codegen.parameters import (
    Float,
    Int,
    MaybeIn,
    Out,
    Record,
)
from dataflow.native.codegen.tensors import Tensor
from dataflow.native.codegen.values import Pointer, Value
from dataflow.native.codegen.vector_math import across, exp
from dataflow.native.jit.kernel import divisible_kernel
from dataflow.native.kernels.attention.few_queries import mix_rows, score_rows
from dataflow.native.kernels.attention.hidden_keys import are_moderate, can_rule_out, end_of_visible
from dataflow.native.kernels.attention.many_queries import multiply_padded
from dataflow.native.kernels.attention.operands import (
    AnyHeads,
    Heads,
    MaybeSpans,
    OutRows,
)
from dataflow.native.kernels.attention.softmax import clear, exponentiate, mask_scores
from dataflow.native.kernels.matmul.panels import pack_panels, panel_width
from tensor_map.dtypes import INT64, DType
from tensor_map.sizes.dimensions import ceiling_divide, round_up

BLOCK_ROWS = 48  # whole tiles of every height
_FEW_QUERIES = 3  # up to this many, keys and values are not packed


class Extent(NamedTuple):
    batch: Value
    heads: Value
    queries: Value
    width: Value  # features of a value
    keys: Value
    depth: Value  # features of a query or key
    group: Value  # query heads for each head of keys and values


class VisibleKeys(Record):
    """Query i stands at position `offset + i`, and sees the keys from `before` to `after` it.

    `spans`, if given, have each item's own offset, and how many keys it has.
    """

    offset: Int
    before: Int
    after: Int
    spans: MaybeSpans


class SoftmaxSettings(Record):
    lowest: Float  # the least peak. If it is finite, a row with no key gives zeros and not NaN
    zeroes_nan: Int  # whether a row of NaN weights becomes zeros
    sinks: MaybeIn  # for each head, a score that takes weight and has no value


class HeadScratch(Record):
    """Each thread has `share` elements from `start`; the other fields are offsets within those."""

    start: Out
    share: Int
    mixed: Int  # rows of results, in whole panels. The scores come first, `score_stride` apart
    keys: Int  # packed
    values: Int  # packed
    queries: Int  # scaled, and contiguous
    score_stride: Int  # at least a panel more than the keys in whole panels


@divisible_kernel
def attend(
    k: Builder,
    query: Heads,
    key: Heads,
    value: Heads,
    out: OutRows,
    masks: list[AnyHeads],
    group: Int,
    limits: VisibleKeys,
    softmax: SoftmaxSettings,
    scratch: HeadScratch,
    scale: Float,
    *,
    dtype: DType,
    formula: Formula,
    masks_run: tuple[bool, ...],
) -> None:
    """out = softmax(formula(scale * query @ key.T, *masks)) @ value, for each item and head.

    A mask's features are the keys, along which it runs or is constant.
    """
    extent = Extent._make((*out.shape, *key.shape[2:], group))
    is_few = (extent.queries <= _FEW_QUERIES) & (key.strides[3] == 1) & (value.strides[3] == 1)
    running = list(zip(masks, masks_run, strict=True))
    blocks = ceiling_divide(extent.queries, BLOCK_ROWS)
    first, stop = k.share(extent.batch * extent.heads * blocks)
    unit, packed_for = k.variable(first), k.variable(-1)
    has_hiding_mask = any(masks_run) and can_rule_out(formula, len(masks))
    may_skip = k.variable(0)  # never for few queries: testing keys costs as much as using them
    with k.while_(lambda: unit.value < stop):
        number, top = unit.value // blocks, unit.value % blocks * BLOCK_ROWS
        # With few queries, the heads that share their keys make one block, and read them once.
        sharing = (extent.group - number % extent.group).at_most(stop - unit.value)
        members = is_few.where(sharing.at_most(BLOCK_ROWS // _FEW_QUERIES), 1)
        block = _Block(k, extent, limits, scratch, number, members, top)
        block.take_queries(query, scale)
        with k.when(~is_few & (packed_for.value != number // extent.group)):
            block.pack(key, value)
            packed_for.value = number // extent.group
            if has_hiding_mask:
                may_skip.value = block.can_skip_packed_keys()
        if has_hiding_mask:
            block.skip_hidden_end(formula, running, may_skip.value != 0)
        block.choose_keys()
        block.score(key, is_few)
        totals = block.weigh(formula, running, softmax)
        # A second attempt is careful. Values near the dtype's limit can overflow under weights
        # that are not yet divided, and a weight of zero does not hide NaN that is out of reach.
        attempts = k.variable(2)
        with k.while_(lambda: attempts.value > 0):
            block.mix(value, is_few, row_by_row=attempts.value == 1)
            are_finite = block.give_results(out, totals)
            attempts.value = are_finite.where(0, attempts.value - 1)
            with k.when(attempts.value > 0):
                block.divide_weights(totals)
        unit.value += members


class _Block:
    """Emits the phases for some queries from `top` on, of `members` heads that share their keys."""

    def __init__(
        self,
        k: Builder,
        extent: Extent,
        limits: VisibleKeys,
        scratch: HeadScratch,
        number: Value,
        members: Value,
        top: Value,
    ) -> None:
        self.k, self.extent, self.limits = k, extent, limits
        self.dtype = scratch.start.dtype
        self.panel = panel_width(self.dtype, k.target)
        self.item, self.head = number // extent.heads, number % extent.heads
        self.shared_head = self.head // extent.group
        self.members, self.top = members, top
        self.height = (extent.queries - top).at_most(BLOCK_ROWS)
        self.rows = members * self.height

        self.scores = scratch.start + k.seat * scratch.share
        self.mixed, self.scaled = self.scores + scratch.mixed, self.scores + scratch.queries
        self.packed_keys = self.scores + scratch.keys
        self.packed_values = self.scores + scratch.values
        self.score_stride = scratch.score_stride
        self.mixed_stride = round_up(extent.width, self.panel)

        offset, length = k.variable(limits.offset), k.variable(extent.keys)
        with k.when(limits.spans.is_given):
            offset.value = limits.spans[self.item, 0]
            length.value = limits.spans[self.item, 1]
        self.offset, self.length = offset.value, length.value
        self.packed_count = self.length.at_least(1)

    def take_queries(self, query: Heads, scale: Value) -> None:
        k, depth = self.k, self.extent.depth
        with self._each_row() as (row, head, position):
            source, target = query.part(self.item, head, position), self.scaled + row * depth
            for is_run in k.either(source.strides[0] == 1):
                if is_run:
                    for chunk in source.chunks():
                        chunk.store(target, chunk.load(source.start) * scale)
                else:
                    with k.loop(depth) as feature:
                        target[feature] = source[feature] * scale

    def pack(self, key: Heads, value: Heads) -> None:
        self.k.call(
            pack_panels,
            source=key.pointer(self.item, self.shared_head),
            panels=self.packed_keys,
            depth=self.extent.depth,
            columns=self.packed_count,
            row_stride=key.strides[3],
            column_stride=key.strides[2],
            dtype=self.dtype,
        )
        self.k.call(
            pack_panels,
            source=value.pointer(self.item, self.shared_head),
            panels=self.packed_values,
            depth=self.packed_count,
            columns=self.extent.width,
            row_stride=value.strides[2],
            column_stride=value.strides[3],
            dtype=self.dtype,
        )

    def can_skip_packed_keys(self) -> Value:
        """Whether there are several panels of packed keys, and they and the values are moderate."""
        k, count, depth = self.k, self.packed_count, self.extent.depth
        answer = k.variable(0)
        with k.when(count > self.panel):
            keys = are_moderate(k, self.packed_keys, round_up(count, self.panel) * depth)
            values = are_moderate(k, self.packed_values, count * self.mixed_stride)
            answer.value = (keys & values).astype(INT64)
        return answer.value

    def skip_hidden_end(
        self, formula: Formula, masks: list[tuple[Tensor, bool]], may_skip: Value
    ) -> None:
        """Takes from `length` the last keys, if the masks hide them from the whole block."""
        k = self.k
        end = k.variable(may_skip.where(0, self.length))
        with self._each_row() as (_, head, position), k.when(end.value < self.length):
            lines = [(mask.pointer(self.item, head, position), runs) for mask, runs in masks]
            seen = self._seen_by(position)
            visible = end_of_visible(k, formula, lines, seen.stop, self.dtype)
            # With a window, the key that was found may lie before it.
            end.value = end.value.at_least((seen.first > 0).where(seen.stop, visible))
        with k.when(end.value < self.length):
            is_safe = are_moderate(k, self.scaled, self.rows * self.extent.depth)
            end.value = is_safe.where(end.value, self.length)
        self.length = end.value

    def choose_keys(self) -> None:
        """Only `count` keys from `first` on are scored: at least one, from the start of a panel."""
        stop = self._seen_by(self.top + self.height - 1).stop.at_least(1)
        self.first = self._seen_by(self.top).first.at_most(stop - 1) & -self.panel
        self.count = stop - self.first

    def score(self, key: Heads, is_few: Value) -> None:
        depth = self.extent.depth
        with self.k.when(is_few):
            self.k.call(
                score_rows,
                queries=self.scaled,
                keys=key.pointer(self.item, self.shared_head, self.first),
                scores=self.scores,
                rows=self.rows,
                count=self.count,
                depth=depth,
                key_stride=key.strides[2],
                score_stride=self.score_stride,
                dtype=self.dtype,
            )
        with self.k.when(~is_few):
            self.k.call(
                multiply_padded,
                left=self.scaled,
                panels=self.packed_keys + self.first * depth,
                out=self.scores,
                rows=self.rows,
                depth=depth,
                columns=self.count,
                left_stride=depth,
                panel_stride=self.panel * depth,
                out_stride=self.score_stride,
                dtype=self.dtype,
            )

    def weigh(
        self, formula: Formula, masks: list[tuple[Tensor, bool]], softmax: SoftmaxSettings
    ) -> Pointer:
        """Returns each row's divisor, which is left for the results: they are usually fewer."""
        k, zero = self.k, self.k.constant(0)
        peaks, totals = (k.local(self.dtype, BLOCK_ROWS) for _ in range(2))
        with self._each_row() as (row, head, position):
            lines = [
                (mask.pointer(self.item, head, position) + (self.first if runs else 0), runs)
                for mask, runs in masks
            ]
            line, seen = self.scores + row * self.score_stride, self._scores_seen_by(position)
            peaks[row] = mask_scores(k, line, seen, formula, lines, softmax.lowest)
        with self._each_row() as (row, head, position):
            line, seen = self.scores + row * self.score_stride, self._scores_seen_by(position)
            total = k.variable(k.constant(0, self.dtype))
            with k.when(softmax.sinks.is_given):
                peaks[row] = peaks[row].at_least(softmax.sinks[head])
                total.value = exp(softmax.sinks[head] - peaks[row], may_overflow=False)
            total.value += exponentiate(k, line, seen, peaks[row])
            is_dropped = (softmax.zeroes_nan != 0) & (total.value != total.value)
            clear(k, line, zero, is_dropped.where(seen.stop, seen.first))
            clear(k, line, seen.stop, self.count)
            totals[row] = is_dropped.where(1, total.value.at_least(1))  # under 1 only with no key
        return totals

    def mix(self, value: Heads, is_few: Value, row_by_row: Value) -> None:
        """All rows take the block's keys, or `row_by_row`, each takes only those that it sees."""
        k, rows = self.k, row_by_row.where(1, self.rows)
        with k.loop(0, self.rows, rows) as row:
            seen = self._seen_by(self.top + row % self.height)
            first = row_by_row.where(seen.first, self.first)
            count = row_by_row.where(seen.stop - seen.first, self.count)
            weights = self.scores + (row * self.score_stride + first - self.first)
            mixed = self.mixed + row * self.mixed_stride
            with k.when(is_few):
                k.call(
                    mix_rows,
                    weights=weights,
                    values=value.pointer(self.item, self.shared_head, first),
                    out=mixed,
                    rows=rows,
                    count=count,
                    width=self.extent.width,
                    weight_stride=self.score_stride,
                    value_stride=value.strides[2],
                    out_stride=self.mixed_stride,
                    dtype=self.dtype,
                )
            with k.when(~is_few):
                k.call(
                    multiply_padded,
                    left=weights,
                    panels=self.packed_values + first * self.panel,
                    out=mixed,
                    rows=rows,
                    depth=count,
                    columns=self.extent.width,
                    left_stride=self.score_stride,
                    panel_stride=self.panel * self.packed_count,
                    out_stride=self.mixed_stride,
                    dtype=self.dtype,
                )

    def give_results(self, out: Tensor, totals: Pointer) -> Value:
        """Returns whether their sum is finite, which it is not if any of them is not."""
        lanes = self.k.target.lanes(self.dtype)
        everything = self.k.variable(self.k.constant(0, self.dtype, lanes))
        with self._each_row() as (row, head, position):
            source, factor = self.mixed + row * self.mixed_stride, 1 / totals[row]
            for chunk in out.chunks():
                out[self.item, head, position, chunk] = results = chunk.load(source) * factor
                everything.value += results
        return abs(across(everything.value)) < math.inf

    def divide_weights(self, totals: Pointer) -> None:
        """Leaves each row's divisor at one."""
        with self.k.loop(self.rows) as row:
            line = self.scores + row * self.score_stride
            with self.k.loop(self.count) as key:
                line[key] /= totals[row]
            totals[row] = 1

    @contextmanager
    def _each_row(self) -> Iterator[tuple[Value, Value, Value]]:
        """A row's number in the block, its head, and its query's number."""
        with self.k.loop(self.members) as member, self.k.loop(self.height) as down:
            yield member * self.height + down, self.head + member, self.top + down

    def _seen_by(self, query: Value) -> Span:
        position = self.offset + query
        stop = (position + self.limits.after + 1).at_most(self.length).at_least(0)
        return Span((position - self.limits.before).at_least(0).at_most(stop), stop)

    def _scores_seen_by(self, query: Value) -> Span:
        first, stop = self._seen_by(query)
        return Span(first - self.first, stop - self.first)
