"""The one form of every tree ensemble: a table of range tests, walked alike by both engines."""

from __future__ import annotations

from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from nodes.ml.branches import Branches, heights, key_ranges, with_fewer_modes
from nodes.ml.order_keys import order_keys
from nodes.node import Step
from tensor_map.dtypes import FLOAT32, FLOAT64, INT32, INT64, Array, DType
from tensor_map.errors import ShapeError
from tensor_map.memory.allocation import aligned_zeros, check_memory, process_memory
from tensor_map.memory.scratch import Scratch
from tensor_map.sizes.dimensions import Size, is_number
from tensor_map.sizes.specs import freeze

Aggregate: TypeAlias = Literal["AVERAGE", "SUM", "MIN", "MAX"]

#: A record's fields. The walk goes to record NEXT if `keys[COLUMN] - LEAST <= SPAN`, unsigned, and
#: otherwise to the one after it. A leaf spans every key, is its own NEXT, and is number LEAST.
COLUMN, LEAST, SPAN, NEXT = range(4)
FIELDS = 4
TREES_AT_ONCE = 8

_BLOCK = 1 << 16  # elements of temporaries
_COMBINE = {"AVERAGE": np.add, "SUM": np.add, "MIN": np.fmin, "MAX": np.fmax}


class Votes(NamedTuple):
    """An entry for each weight that a leaf gives to a target."""

    leaves: Array
    targets: Array
    weights: Array


class Forest:
    """Leaf `n` gives `weights[n]` to the targets from `first_targets[n]` on.

    Totals are float64, so that the order of the trees does not show in a float32 score, and
    a forest's tied vote stays a tie.
    """

    def __init__(
        self,
        branches: Branches,
        members: Array,
        roots: Array,
        leaves: int,
        votes: Votes,
        aggregate: Aggregate,
        base_values: Array,
    ) -> None:
        self.branches = with_fewer_modes(branches, members)
        self.columns = freeze(np.unique(branches.features))  # the features that it reads
        self.aggregate = aggregate
        self.no_vote = 0.0 if aggregate in ("SUM", "AVERAGE") else np.nan
        self.divisor = float(max(len(roots), 1) if aggregate == "AVERAGE" else 1)
        self.base_values = freeze(base_values.astype(FLOAT64))
        self.trees = len(roots)
        self._records: dict[DType, Array] = {}
        # Trees are sorted deepest first, and padded with a leaf that gives no vote.
        roots = np.append(roots, np.full(-len(roots) % TREES_AT_ONCE, ~leaves))
        depths = np.append(heights(self.branches.children), 0)[np.maximum(roots, -1)]
        order = np.argsort(-depths, kind="stable")
        self.roots, self.depths = roots[order], freeze(depths[order])
        self.first_targets, self.weights = self._tabulate(votes, leaves + 1)

    @property
    def targets(self) -> int:
        return len(self.base_values)

    def check_features(self, count: Size) -> None:
        if is_number(count) and self.columns.size and count <= self.columns[-1]:
            raise ShapeError(
                f"input X has {count} features, but the trees read feature {self.columns[-1]}"
            )

    def reads(self, dtype: DType) -> DType:
        return FLOAT64 if dtype == FLOAT64 else FLOAT32

    def records(self, dtype: DType) -> Array:
        """For inputs of `dtype`: the roots, then each branch's two children side by side."""
        if dtype not in self._records:
            self._records[dtype] = self._make_records(dtype)
        return self._records[dtype]

    def bind(self, x: Array, raw: Array, scratch: Scratch) -> Step:
        records = self.records(x.dtype)
        block = max(1, _BLOCK // max(self.trees * self.weights.shape[1], len(self.columns), 1))

        def step() -> None:
            for start in range(0, len(x), block):
                keys = order_keys(x[start : start + block].take(self.columns, 1))
                totals = self._tally(self._walk(records, keys.view(records.dtype)))
                raw[start : start + block] = totals / self.divisor + self.base_values

        return step

    def _walk(self, records: Array, keys: Array) -> Array:
        """The leaf that each row reaches in each tree."""
        rows = np.arange(len(keys)) * keys.shape[1]
        here = np.repeat(records[: self.trees, None], len(keys), 1)
        depths, leaf = self.depths[: self.trees], np.iinfo(records.dtype).max
        for depth in range(depths.max(initial=0)):
            walking = here[: np.count_nonzero(depths > depth)]
            if depth % 8 == 7 and walking[..., SPAN].min() == leaf:
                break
            met = keys.take(rows + walking[..., COLUMN].astype(INT64))
            following = walking[..., NEXT] + (met - walking[..., LEAST] > walking[..., SPAN])
            records.take(following.astype(INT64), 0, walking, "clip")
        return here[..., LEAST].astype(INT64)

    def _tally(self, leaves: Array) -> Array:
        weights, combine = self.weights.take(leaves, 0), _COMBINE[self.aggregate]
        _, rows, width = weights.shape
        if width == self.targets:
            totals: Array = combine.reduce(weights, 0, FLOAT64, initial=self.no_vote)
        else:
            totals = np.full((rows, self.targets), self.no_vote)
            firsts = self.first_targets[leaves] + np.arange(rows) * self.targets
            places = firsts[..., None] + np.arange(width)
            combine.at(totals.reshape(-1), places.reshape(-1), weights.astype(FLOAT64).reshape(-1))
        return totals if self.no_vote == 0 else np.where(np.isnan(totals), 0, totals)

    def _tabulate(self, votes: Votes, leaves: int) -> tuple[Array, Array]:
        firsts = np.full(leaves, self.targets)
        np.minimum.at(firsts, votes.leaves, votes.targets)
        width = int((votes.targets - firsts[votes.leaves]).max(initial=0)) + 1
        check_memory(leaves * width * FLOAT64.itemsize, process_memory(), "its table of leaves")
        firsts = np.minimum(firsts, self.targets - width)
        weights = np.full(leaves * width, self.no_vote)
        places = votes.leaves * width + votes.targets - firsts[votes.leaves]
        with np.errstate(all="ignore"):
            _COMBINE[self.aggregate].at(weights, places, votes.weights)
            narrow = weights.astype(FLOAT32)
        if ((narrow == weights) | np.isnan(weights)).all():
            weights = narrow
        return freeze(firsts.astype(INT32)), freeze(weights.reshape(leaves, width))

    def _make_records(self, dtype: DType) -> Array:
        branches, unsigned = self.branches, np.dtype(f"u{dtype.itemsize}")
        least, greatest = (keys.view(unsigned) for keys in key_ranges(branches, dtype))
        count = len(least)
        tests = np.zeros((count + 1, FIELDS), unsigned)  # the last stands for every leaf
        tests[:count, COLUMN] = np.searchsorted(self.columns, branches.features)
        tests[:count, LEAST], tests[:count, SPAN] = least, greatest - least
        tests[:count, NEXT] = len(self.roots) + 2 * np.arange(count)
        tests[count, SPAN] = np.iinfo(unsigned).max
        held = np.append(self.roots, branches.children)
        records = aligned_zeros((len(held), FIELDS), unsigned)
        tests.take(np.maximum(held, -1), 0, records, "wrap")
        leaves = np.flatnonzero(held < 0)
        records[leaves, LEAST], records[leaves, NEXT] = ~held[leaves], leaves
        return freeze(records)
