"""The three tree operators, each of which reads its attributes into a `Forest`."""

from __future__ import annotations

import itertools
from typing import Literal, get_args

import numpy as np

from nodes.ml.branches import Branches, Mode
from nodes.ml.checks import attribute_vector, require_equal_lengths, require_within
from nodes.ml.decision import Decision, PostTransform
from nodes.ml.forest import Aggregate, Forest, Votes
from nodes.ml.predictor import Predictor
from nodes.registry import ML_DOMAIN, implements
from tensor_map.dtypes import BOOL, FLOAT64, INT8, INT64, STRING, Array, DType, is_float
from tensor_map.errors import ModelError, ShapeError

_MOST_IDS = 1 << 31
_MOST_TARGETS = 1 << 24
_LEAF, _UNKNOWN = -1, -2
_MODES = {"LEAF": _LEAF} | {
    f"BRANCH_{name}": getattr(Mode, name) for name in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")
}


class Trees(Predictor):
    nodes_featureids: Array | None = None
    nodes_modes: Array | None = None
    nodes_truenodeids: Array | None = None
    nodes_falsenodeids: Array | None = None
    nodes_missing_value_tracks_true: Array | None = None
    nodes_hitrates: Array | None = None  # a hint

    def integer_lists(self, *names: str, **others: Array) -> list[Array]:
        """The named attributes, which must be as long as each other and as `others`."""
        lists = {name: attribute_vector(self, name, INT64) for name in names}
        require_equal_lengths(**lists, **others)
        return list(lists.values())

    def missing_is_true(self, modes: Array) -> Array:
        flags = attribute_vector(self, "nodes_missing_value_tracks_true", INT64)
        if not flags.size:
            return np.zeros(len(modes), BOOL)
        require_equal_lengths(nodes_modes=modes, nodes_missing_value_tracks_true=flags)
        return flags.astype(BOOL)


def _count_targets(given: int | None, targets: Array, name: str) -> int:
    count = int(targets.max(initial=0)) + 1 if given is None else given
    if not 0 < count <= _MOST_TARGETS:
        raise ModelError(f"it has {count} targets; expected 1 to {_MOST_TARGETS}")
    require_within(targets, count, name)
    return count


@implements("TreeEnsemble", since=5, domain=ML_DOMAIN)
class TreeEnsemble(Trees):
    tree_roots: Array
    nodes_splits: Array
    nodes_trueleafs: Array
    nodes_falseleafs: Array
    membership_values: Array | None = None
    leaf_targetids: Array
    leaf_weights: Array
    n_targets: int | None = None
    aggregate_function: Literal[0, 1, 2, 3] = 1
    post_transform: Literal[0, 1, 2, 3, 4] = 0

    def prepare(self) -> None:
        splits, weights = (
            attribute_vector(self, name, FLOAT64) for name in ("nodes_splits", "leaf_weights")
        )
        features, modes = self.integer_lists("nodes_featureids", "nodes_modes", nodes_splits=splits)
        (targets,) = self.integer_lists("leaf_targetids", leaf_weights=weights)
        roots = attribute_vector(self, "tree_roots", INT64)
        require_within(roots, len(modes), "tree_roots")
        require_within(modes, Mode.COUNT, "nodes_modes")
        require_within(features, _MOST_IDS, "nodes_featureids")
        count = _count_targets(self.n_targets, targets, "leaf_targetids")
        children = [self._children(side, modes, len(weights)) for side in ("true", "false")]
        forest = Forest(
            Branches(features, modes, splits, self.missing_is_true(modes), np.stack(children, 1)),
            attribute_vector(self, "membership_values", FLOAT64),
            roots,
            len(weights),
            Votes(np.arange(len(weights)), targets, weights),
            get_args(Aggregate)[self.aggregate_function],
            np.zeros(count),
        )
        self.predict_with(forest, Decision(count, get_args(PostTransform)[self.post_transform]))

    def score_type(self, dtype: DType) -> DType:
        if not is_float(dtype):
            raise ShapeError("input X must be floats")
        return dtype

    def _children(self, side: str, modes: Array, leaves: int) -> Array:
        name = f"nodes_{side}nodeids"
        ids, is_leaf = self.integer_lists(name, f"nodes_{side}leafs", nodes_modes=modes)
        require_within(ids[is_leaf == 0], len(modes), f"{name}, for a child that is a branch,")
        require_within(ids[is_leaf != 0], leaves, f"{name}, for a child that is a leaf,")
        return np.where(is_leaf, ~ids, ids)


class NodeIndex:
    """Finds nodes by their tree's id and their own."""

    def __init__(self, trees: Array, ids: Array) -> None:
        require_within(trees, _MOST_IDS, "nodes_treeids")
        require_within(ids, _MOST_IDS, "nodes_nodeids")
        keys = trees * _MOST_IDS + ids
        self._order = np.argsort(keys, kind="stable")
        self._keys = np.append(keys[self._order], _MOST_IDS**2)
        for key in self._keys[1:][self._keys[1:] == self._keys[:-1]][:1]:
            raise ModelError(f"tree {key // _MOST_IDS} has two nodes with id {key % _MOST_IDS}")

    def positions(self, trees: Array, ids: Array, name: str) -> Array:
        are_valid = (trees | ids).view(np.uint64) < _MOST_IDS
        keys = np.where(are_valid, trees * _MOST_IDS + ids, -1)
        places = np.searchsorted(self._keys, keys)
        for at in np.flatnonzero(self._keys[places] != keys)[:1]:
            raise ModelError(
                f"{name} names node {ids[at]} of tree {trees[at]}, which does not exist"
            )
        positions: Array = self._order[places]
        return positions


class NumberedTrees(Trees):
    """The older operators, which list leaves among the nodes, and refer to nodes by id."""

    nodes_treeids: Array | None = None
    nodes_nodeids: Array | None = None
    nodes_values: Array | None = None
    nodes_values_as_tensor: Array | None = None
    nodes_hitrates_as_tensor: Array | None = None
    base_values: Array | None = None
    base_values_as_tensor: Array | None = None
    post_transform: PostTransform = "NONE"

    def floats(self, name: str) -> Array:
        plain, precise = (
            attribute_vector(self, name, FLOAT64),
            attribute_vector(self, f"{name}_as_tensor", FLOAT64),
        )
        if plain.size and precise.size:
            raise ModelError(f"it has both {name} and {name}_as_tensor")
        return precise if precise.size else plain

    def read_base_values(self, count: int) -> Array:
        values = self.floats("base_values")
        if len(values) not in (0, count):
            raise ModelError(f"it has {len(values)} base_values for {count} scores")
        return values if values.size else np.zeros(count)

    def read_forest(
        self, prefix: str, weights: Array, aggregate: Aggregate, base_values: Array
    ) -> Forest:
        """`prefix` starts the names of the attributes that hold the leaves' votes."""
        modes, thresholds = self._modes(), self.floats("nodes_values")
        names = ("treeids", "nodeids", "featureids", "truenodeids", "falsenodeids")
        trees, ids, features, *child_ids = self.integer_lists(
            *(f"nodes_{name}" for name in names), nodes_modes=modes, nodes_values=thresholds
        )
        index, is_leaf = NodeIndex(trees, ids), modes == _LEAF
        inner = np.flatnonzero(~is_leaf)
        children = np.empty((len(inner), 2), INT64)
        for side, name in enumerate(("nodes_truenodeids", "nodes_falsenodeids")):
            children[:, side] = index.positions(trees[inner], child_ids[side][inner], name)
        numbers = np.where(is_leaf, -np.cumsum(is_leaf), np.cumsum(~is_leaf) - 1)
        fields = (features, modes, thresholds, self.missing_is_true(modes))
        branches = Branches._make([*(field[inner] for field in fields), numbers[children]])
        require_within(branches.features, _MOST_IDS, "nodes_featureids")

        *voters, targets = self.integer_lists(
            *(f"{prefix}_{name}" for name in ("treeids", "nodeids", "ids")),
            **{f"{prefix}_weights": weights},
        )
        leaves = ~numbers[index.positions(voters[0], voters[1], f"{prefix}_nodeids")]
        counted = leaves >= 0  # old exporters also give weights to branches
        votes = Votes(leaves[counted], targets[counted], weights[counted])
        roots, count = numbers[_roots(trees, children)], len(modes) - len(inner)
        return Forest(branches, np.empty(0), roots, count, votes, aggregate, base_values)

    def _modes(self) -> Array:
        names = attribute_vector(self, "nodes_modes", STRING)
        modes = np.fromiter(map(_MODES.get, names.tolist(), itertools.repeat(_UNKNOWN)), INT8)
        for name in names[modes == _UNKNOWN][:1]:
            raise ModelError(f"nodes_modes holds {name!r}; expected one of {', '.join(_MODES)}")
        return modes


def _roots(trees: Array, children: Array) -> Array:
    """The first node of each tree that is no node's child."""
    is_child = np.zeros(len(trees), BOOL)
    is_child[children] = True
    candidates = np.flatnonzero(~is_child)
    return candidates[np.unique(trees[candidates], return_index=True)[1]]


@implements("TreeEnsembleRegressor", domain=ML_DOMAIN)
class TreeEnsembleRegressor(NumberedTrees):
    target_treeids: Array | None = None
    target_nodeids: Array | None = None
    target_ids: Array | None = None
    target_weights: Array | None = None
    target_weights_as_tensor: Array | None = None
    n_targets: int | None = None
    aggregate_function: Aggregate = "SUM"

    def prepare(self) -> None:
        count = _count_targets(
            self.n_targets, attribute_vector(self, "target_ids", INT64), "target_ids"
        )
        weights, base_values = self.floats("target_weights"), self.read_base_values(count)
        forest = self.read_forest("target", weights, self.aggregate_function, base_values)
        self.predict_with(forest, Decision(count, self.post_transform))


@implements("TreeEnsembleClassifier", domain=ML_DOMAIN)
class TreeEnsembleClassifier(NumberedTrees):
    class_treeids: Array | None = None
    class_nodeids: Array | None = None
    class_ids: Array | None = None
    class_weights: Array | None = None
    class_weights_as_tensor: Array | None = None
    classlabels_int64s: Array | None = None
    classlabels_strings: Array | None = None

    def prepare(self) -> None:
        labels = self.read_labels("classlabels_int64s", "classlabels_strings")
        classes, weights = attribute_vector(self, "class_ids", INT64), self.floats("class_weights")
        require_within(classes, len(labels), "class_ids")
        decision, given = Decision(len(labels), self.post_transform), self.floats("base_values")
        if len(labels) == 2 and not classes.any():
            # Exporters store the second class's score alone, under id 0: a probability from a
            # forest, and a margin from boosting.
            is_probability = self.post_transform in ("NONE", "PROBIT") and bool(
                (weights >= 0).all()
            )
            decision = Decision(1, self.post_transform, int(is_probability), is_probability / 2)
        if len(labels) == 2 and len(given) in (1, 2):
            base_values = np.append(given, 0)[: decision.scores]
        else:
            base_values = self.read_base_values(decision.scores)
        self.predict_with(self.read_forest("class", weights, "SUM", base_values), decision, labels)
