"""Tree ensembles. Eight walks go on side by side, without branches, so that their loads overlap.

They are eight rows in one tree where there are that many, and otherwise one row in eight trees.
Many rows in small trees take no walks: see `sweeps.py`.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Annotated, Literal, TypeAlias

import numpy as np

from dataflow.native.codegen.builder import Builder, Chunk, Span
from dataflow.native.codegen.parameters import (
    AnyIn,
    AnyTensor,
    Float,
    In,
    Int,
    InTensor,
    OutTensor,
    Record,
)
from dataflow.native.codegen.target import host
from dataflow.native.codegen.tensors import Tensor
from dataflow.native.codegen.values import Operand, Pointer, Value
from dataflow.native.context import LoweringContext
from dataflow.native.jit.calls import Call
from dataflow.native.jit.kernel import kernel
from dataflow.native.kernels.ml.rows import rows_of, work_by_rows
from dataflow.native.kernels.ml.sweeps import rows_in_a_sweep, schedule_of, sweep
from dataflow.native.kernels.order_keys import order_key
from dataflow.native.kernels.shapes import grouped
from nodes.ml.forest import COLUMN, FIELDS, LEAST, NEXT, SPAN, TREES_AT_ONCE, Aggregate, Forest
from tensor_map.dtypes import FLOAT64, INT32, INT64, DType
from tensor_map.memory.entries import Entry

_WALKS = TREES_AT_ONCE
_BLOCK = 128  # rows that pass through a tree while it is in cache: whole groups
_STEPS_BETWEEN_CHECKS = 4  # of whether every walk has reached its leaf
_WORK_PER_STEP = 24
_ADDING = ("SUM", "AVERAGE")


#: How it takes rows that come in groups. With None it has no code for groups.
Batches: TypeAlias = Literal["walk", "sweep"] | None


class ForestTables(Record):
    """A `Forest`'s tables."""

    records: AnyIn
    depths: Annotated[In, INT64]
    sweep_places: AnyIn  # a `Schedule`, for the variant that sweeps
    sweep_bounds: Annotated[In, INT64]
    count: Int
    columns: Annotated[InTensor, INT64]
    first_targets: Annotated[In, INT32]
    weights: AnyTensor  # [leaf, vote]
    base_values: Annotated[In, FLOAT64]
    divisor: Annotated[Float, FLOAT64]


@kernel
def walk_forest(
    k: Builder,
    x: AnyTensor,
    raw: OutTensor,
    trees: ForestTables,
    keys: Annotated[OutTensor, "key_dtype"],
    totals: Annotated[OutTensor, FLOAT64],
    *,
    dtype: DType,
    key_dtype: DType,
    aggregate: Aggregate,
    batches: Batches,
) -> None:
    """raw[row, :] = the trees' votes on x[row, :].

    Each thread has room for a block of rows in `keys` and in `totals`.
    """
    keys, totals = keys.part(k.part), totals.part(k.part)
    records, depths, (block, targets) = trees.records, trees.depths, totals.shape
    adds, width = aggregate in _ADDING, trees.weights.fixed[1]

    def count_votes(leaves: Sequence[Value], row: Value, row_step: int) -> None:
        for walk, leaf in _each(k, leaves, unrolled=width == 1):
            first = 0 if width == totals.fixed[1] else trees.first_targets[leaf].astype(INT64)
            into = totals.pointer(row + walk * row_step, first)
            _add_votes(k, aggregate, into, trees.weights.part(leaf))

    def walk_group(tree: Value, row: Value, count: Value) -> None:
        starts = [(tree, keys.pointer(row, walk)) for walk in range(_WALKS)]
        count_votes(_descend(k, records, starts, _WALKS, depths[tree]), row, 1)

    def sweep_group(tree: Value, row: Value, count: Value) -> None:
        branches = Span(trees.sweep_bounds[tree], trees.sweep_bounds[tree + 1])
        reached = k.local(records.dtype, group)
        reached.store(sweep(k, records, tree, trees.sweep_places, branches, keys.pointer(row)))
        with k.loop((count - row).at_most(group)) as lane:
            leaf = records[reached[lane].astype(INT64) * FIELDS + LEAST]
            count_votes([leaf.astype(INT64)], row + lane, 0)

    group = rows_in_a_sweep(k.target, records.dtype) if batches == "sweep" else _WALKS
    unfilled = group * 3 // 4 if batches == "sweep" else 0  # lanes that a last group may waste
    first, stop = k.share(x.shape[0], _WALKS)
    with k.loop(first, stop, block) as top:
        count = (stop - top).at_most(block)
        batched = (count + unfilled & -group).at_most(count) if batches else k.constant(0)
        with k.loop(count * targets) as index:
            totals.start[index] = 0 if adds else np.nan
        with k.loop(count) as row:  # the keys of a group's rows are interleaved
            stride = (row < batched).where(group, 1)
            lane = row & stride - 1
            with k.loop(*trees.columns.shape) as column:
                key = order_key(x[top + row, trees.columns[column]])
                keys.pointer(row - lane, lane)[column * stride] = key.view(key_dtype)
        if batches:
            with k.when(batched > 0), k.loop(trees.count) as tree, k.loop(0, batched, group) as row:
                (sweep_group if batches == "sweep" else walk_group)(tree, row, count)
        with k.loop(0, trees.count, _WALKS) as tree, k.loop(batched, count) as row:
            starts = [(tree + walk, keys.pointer(row)) for walk in range(_WALKS)]
            count_votes(_descend(k, records, starts, 1, depths[tree]), row, 0)
        with k.loop(count) as row, k.loop(targets) as column:
            total = totals[row, column]
            total = total / trees.divisor if adds else (total != total).where(0, total)
            raw[top + row, column] = (total + trees.base_values[column]).astype(dtype)


def _descend(
    k: Builder, records: Pointer, starts: Sequence[tuple[Value, Pointer]], stride: int, depth: Value
) -> list[Value]:
    """The leaf that is reached from each root, with its keys."""
    places = [k.variable(root * FIELDS) for root, _ in starts]
    steps_left = k.variable(depth)
    with k.while_(lambda: steps_left.value > 0):
        for place, (_, keys) in zip(places, starts, strict=True):
            record = records + place.value
            key = keys[record[COLUMN].astype(INT64) * stride]
            is_outside = key - record[LEAST] > record[SPAN]
            following = record[NEXT] + is_outside.astype(records.dtype)
            place.value = following.astype(INT64) * FIELDS
        steps_left.value -= 1
        left = steps_left.value
        with k.when((left & _STEPS_BETWEEN_CHECKS - 1 == 0) & (left != 0)):
            spans = [(records + place.value)[SPAN] for place in places]
            for span in spans[1:]:
                spans[0] &= span
            steps_left.value = (~spans[0] == 0).where(0, left)
    return [(records + place.value)[LEAST].astype(INT64) for place in places]


def _each(k: Builder, values: Sequence[Value], unrolled: bool) -> Iterator[tuple[Operand, Value]]:
    if unrolled:
        yield from enumerate(values)
        return
    stored = k.local(INT64, len(values))
    for position, value in enumerate(values):
        stored[position] = value
    with k.loop(len(values)) as index:
        yield index, stored[index]


def _add_votes(k: Builder, aggregate: Aggregate, totals: Pointer, votes: Tensor) -> None:
    def add(some: Chunk) -> None:
        total, vote = some.load(totals), votes[some].astype(FLOAT64)
        if aggregate in _ADDING:
            some.store(totals, total + vote)
        else:
            beats = vote < total if aggregate == "MIN" else vote > total
            some.store(totals, (beats | (total != total)).where(vote, total))

    lanes, width = k.target.lanes(FLOAT64), votes.fixed[0] or 0
    done = width & -lanes
    if done:
        with k.loop(0, done, lanes) as start:
            add(Chunk(start, lanes, None))
    while lanes := lanes // 2:
        if width & lanes:
            add(Chunk(k.constant(done), lanes, None))
            done += lanes


def forest_calls(
    forest: Forest, context: LoweringContext, x: Entry, raw: Entry, many: bool
) -> list[Call]:
    rows, used, records = raw.shape[0], len(forest.columns), forest.records(x.dtype)
    block = _BLOCK if many else _WALKS
    schedule = None
    if many:
        schedule = context.weights.derived(
            forest, ("schedule", x.dtype), lambda: schedule_of(forest, x.dtype, host())
        )
    places, bounds = schedule or (records[:0], forest.depths[:0])
    trees = ForestTables(
        records=records,
        depths=forest.depths,
        sweep_places=places,
        sweep_bounds=bounds,
        count=forest.trees,
        columns=forest.columns,
        first_targets=forest.first_targets,
        weights=rows_of(forest.weights),
        base_values=forest.base_values,
        divisor=forest.divisor,
    )
    call = walk_forest(
        x=grouped(x, -1),
        raw=rows_of(raw),
        trees=trees,
        keys=context.scratch((context.threads, block, max(used, 1)), records.dtype),
        totals=rows_of(context.scratch((context.threads, block, forest.targets), FLOAT64)),
        dtype=raw.dtype,
        key_dtype=records.dtype,
        aggregate=forest.aggregate,
        batches="sweep" if schedule else "walk" if many else None,
        work=work_by_rows(rows, int(forest.depths.sum()) * _WORK_PER_STEP, _WALKS),
    )
    return [call]
