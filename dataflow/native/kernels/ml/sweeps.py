"""Small trees on many rows: vectors of rows meet every branch of a tree in turn.

A walk makes only the tests on a row's path, but one row at a time. A sweep makes all of a tree's
tests, parents first, and moves the rows that stand at each. It gathers nothing.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from dataflow.native.codegen.builder import Builder, Span
from dataflow.native.codegen.target import Target
from dataflow.native.codegen.values import Pointer, Value
from nodes.ml.forest import COLUMN, FIELDS, LEAST, NEXT, SPAN, Forest
from tensor_map.dtypes import INT64, Array, DType
from tensor_map.sizes.specs import freeze

_SIDE_BY_SIDE = 4  # vectors, since each test waits for the one before
_TESTS_PER_STEP = 0.75  # on a whole vector, that take as long as one step of one row's walk


class Schedule(NamedTuple):
    """The records of tree `n`'s branches are `places[bounds[n] : bounds[n + 1]]`, parents first."""

    places: Array
    bounds: Array


def rows_in_a_sweep(target: Target, dtype: DType) -> int:
    return _SIDE_BY_SIDE * target.lanes(dtype)


def schedule_of(forest: Forest, dtype: DType, target: Target) -> Schedule | None:
    """None if the trees have so many branches that walks are quicker."""
    records = forest.records(dtype)
    tests_left = _TESTS_PER_STEP * target.lanes(dtype) * int(forest.depths.sum())
    trees = places = np.arange(forest.trees)
    levels = [np.empty((2, 0), INT64)]
    while places.size:
        is_branch = records[places, SPAN] != np.iinfo(records.dtype).max
        trees, places = trees[is_branch], places[is_branch]
        levels.append(np.stack([trees, places]))
        tests_left -= len(places)
        if tests_left < 0:
            return None
        children = records[places, NEXT].astype(INT64)[:, None] + (0, 1)
        trees, places = trees.repeat(2), children.reshape(-1)
    trees, places = np.concatenate(levels, 1)
    order = np.argsort(trees, kind="stable")
    bounds = np.searchsorted(trees[order], np.arange(forest.trees + 1)).astype(INT64)
    return Schedule(freeze(places[order].astype(records.dtype)), freeze(bounds))


def sweep(
    k: Builder, records: Pointer, root: Value, places: Pointer, branches: Span, keys: Pointer
) -> Value:
    """The record of the leaf that each row reaches. `keys` is [column, row]."""
    rows = rows_in_a_sweep(k.target, records.dtype)
    reached = k.variable(root.astype(records.dtype).splat(rows))
    with k.loop(*branches) as branch:
        place = places[branch]
        record = records + place.astype(INT64) * FIELDS
        met = (keys + record[COLUMN].astype(INT64) * rows).load(rows)
        following = (met - record[LEAST] > record[SPAN]).where(record[NEXT] + 1, record[NEXT])
        reached.value = (reached.value == place).where(following, reached.value)
    return reached.value
