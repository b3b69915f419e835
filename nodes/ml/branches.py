"""The tests inside trees, and their reduction to one kind: is a feature's key in a range?"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from nodes.ml.order_keys import missing_key, order_keys
from tensor_map.dtypes import INT64, Array, DType
from tensor_map.errors import ModelError


class Mode:
    """Numbered as in TreeEnsemble. NumPy would drop a time-out while it examines an enum."""

    LEQ = 0
    LT = 1
    GTE = 2
    GT = 3
    EQ = 4
    NEQ = 5
    MEMBER = 6
    COUNT = 7


_PLAIN_MODES = np.array([Mode.LEQ, Mode.LT, Mode.LT, Mode.LEQ, Mode.EQ, Mode.EQ, Mode.MEMBER], "i1")


class Branches(NamedTuple):
    """An entry for each branch. Several branches may have the same child."""

    features: Array
    modes: Array
    thresholds: Array  # float64
    missing_is_true: Array
    children: Array  # [branches, 2]: the true child, then the false; leaf `n` is written `~n`

    def select(self, chosen: Array) -> Branches:
        return Branches(*(field[chosen] for field in self))

    def followed_by(self, *others: Branches) -> Branches:
        return Branches(*map(np.concatenate, zip(self, *others, strict=True)))


def with_fewer_modes(branches: Branches, members: Array) -> Branches:
    """Branches that choose alike with LEQ, LT and EQ alone, and whose EQ is false for NaN.

    `members` has the set of each MEMBER branch in turn, with a NaN after each. Every branch keeps
    its number, and new ones follow.
    """
    modes = _PLAIN_MODES[branches.modes]
    negated = modes != branches.modes
    never = np.isnan(branches.thresholds) & (modes <= Mode.LT)  # false, even in the negated modes
    negated &= ~never
    children = branches.children.copy()
    children[negated] = children[negated, ::-1]
    missing_is_true = branches.missing_is_true ^ negated
    plain = Branches(
        branches.features, modes, branches.thresholds.copy(), missing_is_true, children
    )
    sets = np.flatnonzero(modes == Mode.MEMBER)
    guarded = np.flatnonzero(missing_is_true & (modes >= Mode.EQ))
    if guarded.size:
        moved = np.arange(len(modes))
        moved[guarded] = len(modes) + np.arange(len(guarded))
        sets, plain = moved[sets], _with_missing_tested_first(plain, guarded)
    return _with_sets_searched(plain, sets, members) if sets.size else plain


def key_ranges(branches: Branches, dtype: DType) -> tuple[Array, Array]:
    """The least and the greatest key of `dtype` for which each simplified branch is true."""
    thresholds, modes, missing = branches.thresholds, branches.modes, missing_key(dtype)
    with np.errstate(over="ignore"):
        rounded = thresholds.astype(dtype)
    nearest = order_keys(rounded)
    greatest = nearest - np.where(modes == Mode.LT, rounded >= thresholds, rounded > thresholds)
    is_equality = modes == Mode.EQ
    never = np.isnan(thresholds) | (is_equality & (rounded != thresholds))
    greatest[never] = missing + 1  # the key of no float
    least = np.where(is_equality, greatest, ~branches.missing_is_true + nearest.dtype.type(missing))
    return least, greatest


def heights(children: Array) -> Array:
    """The most tests between each branch and a leaf. Raises if branches form a cycle."""
    count = len(children)
    below = np.where(children < 0, count, children)  # all leaves are one extra node
    parents_left = np.bincount(below.reshape(-1), minlength=count + 1)
    parents_left[count] = -1
    stamps = np.empty(count, INT64)
    levels = []
    level = np.flatnonzero(parents_left == 0)
    while level.size:
        levels.append(level)
        reached = below.take(level, 0).reshape(-1)
        np.subtract.at(parents_left, reached, 1)
        ready = reached[parents_left[reached] == 0]
        stamps[ready] = order = np.arange(len(ready))
        level = ready[stamps[ready] == order]  # once each
    if sum(map(len, levels)) < count:
        raise ModelError("its trees have a cycle: a node is its own descendant")
    result = np.zeros(count + 1, INT64)
    for level in reversed(levels):
        result[level] = np.maximum(*result[below.take(level, 0).T]) + 1
    return result[:count]


def _with_missing_tested_first(branches: Branches, chosen: Array) -> Branches:
    """Each chosen branch becomes a test for NaN, whose false child is a copy of what it was."""
    copies = branches.select(chosen)
    copies.missing_is_true[:] = False
    branches.modes[chosen], branches.thresholds[chosen] = Mode.LEQ, np.nan
    branches.children[chosen, 1] = len(branches.modes) + np.arange(len(chosen))
    return branches.followed_by(copies)


def _with_sets_searched(branches: Branches, sets: Array, members: Array) -> Branches:
    """Each set becomes a binary search that ends in tests for equality."""
    if not members.size or not np.isnan(members[-1]):
        members = np.append(members, np.nan)
    is_end = np.isnan(members)
    stops = np.flatnonzero(is_end)
    if len(stops) != len(sets):
        raise ModelError(
            f"membership_values has {len(stops)} sets for {len(sets)} BRANCH_MEMBER nodes"
        )
    members = members[np.lexsort((members, np.cumsum(is_end) - is_end))]
    starts = np.concatenate([[0], stops[:-1] + 1])
    levels, places, count = [branches], sets, len(branches.modes)
    while places.size:
        level, splits, middles = levels[-1], stops - starts > 1, (starts + stops) // 2
        halves = level.select(places[splits].repeat(2))
        level.modes[places] = np.where(splits, Mode.LEQ, Mode.EQ)
        level.thresholds[places] = members[np.where(splits, middles - 1, starts)]
        parents, places = places[splits], np.arange(len(halves.modes))
        level.children[parents] = count + places.reshape(-1, 2)
        count += len(places)
        starts, stops = (
            np.stack(pair, 1)[splits].reshape(-1) for pair in ((starts, middles), (middles, stops))
        )
        levels.append(halves)
    return branches.followed_by(*levels[1:])
