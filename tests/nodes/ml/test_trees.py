import operator

import numpy as np
import pytest

import dataflow
from dataflow.native.codegen.target import host
from dataflow.native.jit import compiler
from dataflow.native.kernels.ml.sweeps import schedule_of
from dataflow.native.runtime.threads import dispatch
from tests.nodes.ml.support import assert_refused, check_ml, ml_model
from tests.support import check, normal

COMPARISONS = [operator.le, operator.lt, operator.ge, operator.gt, operator.eq, operator.ne]
MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
MEMBER = 6
EDGES = [np.nan, np.inf, -np.inf, 0.0, -0.0, 0.1, -0.1, 1.0, 1e-45, -1e-50, 3.4e38, 1e300, -1e300]
STUMP = {
    "nodes_treeids": [0, 0, 0],
    "nodes_nodeids": [0, 1, 2],
    "nodes_featureids": [0, 0, 0],
    "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
    "nodes_values": [0.5, 0, 0],
    "nodes_truenodeids": [1, 0, 0],
    "nodes_falsenodeids": [2, 0, 0],
}
BOTH_SIDES = np.float32([[0], [1]])


def votes(prefix, nodes, ids, weights):
    lists = {"treeids": [0] * len(nodes), "nodeids": nodes, "ids": ids, "weights": weights}
    return {f"{prefix}_{name}": values for name, values in lists.items()}


def edge_values(dtype):
    with np.errstate(over="ignore"):
        values = np.array(EDGES).astype(dtype)
        return np.concatenate([values, *(np.nextafter(values, dtype(to)) for to in (-9, 9))])


def tangled_trees(seed, dtype, branches=60, targets=3):
    """A TreeEnsemble's attributes: every mode, awkward thresholds, and shared subtrees."""
    random = np.random.default_rng(seed)
    modes = random.integers(7, size=branches)
    values = edge_values(dtype)
    sets = [
        random.choice(values[values == values], n % 12) for n in np.flatnonzero(modes == MEMBER)
    ]
    attributes = {
        "tree_roots": random.integers(branches // 2, size=11).tolist(),
        "nodes_modes": modes.astype(np.uint8),
        "nodes_featureids": random.choice([0, 2, 3], branches).tolist(),
        "nodes_splits": random.choice(np.array(EDGES), branches),
        "nodes_missing_value_tracks_true": random.integers(2, size=branches).tolist(),
        "membership_values": np.concatenate([[*one, np.nan] for one in sets]),
        "leaf_targetids": random.integers(targets, size=20).tolist(),
        "leaf_weights": random.normal(size=20).astype(dtype),
        "n_targets": targets,
    }
    for side in ("true", "false"):
        later = np.arange(branches) + random.integers(1, 12, branches)
        is_leaf = (later >= branches) | (random.random(branches) < 0.15)
        attributes[f"nodes_{side}leafs"] = is_leaf.astype(int).tolist()
        attributes[f"nodes_{side}nodeids"] = np.where(is_leaf, later % 20, later).tolist()
    return attributes, dict(zip(np.flatnonzero(modes == MEMBER), sets, strict=True))


def walk_by_the_definition(trees, sets, row, aggregate):
    reached = [[] for _ in range(trees["n_targets"])]
    for at in trees["tree_roots"]:
        is_leaf = False
        while not is_leaf:
            value, mode = row[trees["nodes_featureids"][at]], trees["nodes_modes"][at]
            if value != value:
                holds = trees["nodes_missing_value_tracks_true"][at]
            elif mode == MEMBER:
                holds = value in sets[at].tolist()
            else:
                holds = COMPARISONS[mode](value, trees["nodes_splits"][at])
            side = "true" if holds else "false"
            is_leaf, at = trees[f"nodes_{side}leafs"][at], trees[f"nodes_{side}nodeids"][at]
        reached[trees["leaf_targetids"][at]].append(float(trees["leaf_weights"][at]))
    combine = [lambda weights: sum(weights) / len(trees["tree_roots"]), sum, min, max][aggregate]
    return [combine(weights or [0]) for weights in reached]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("seed", range(8))
def test_every_mode_and_aggregate_follows_the_definition(seed, dtype):
    trees, sets = tangled_trees(seed, dtype)
    x = np.random.default_rng(seed).choice(edge_values(dtype), (141, 4))
    want = np.array(
        [walk_by_the_definition(trees, sets, row, seed % 4) for row in x.tolist()], dtype
    )
    settings = {"aggregate_function": seed % 4, "version": 5, "native": dtype != np.float16}
    tolerance = 4 * np.finfo(dtype).eps
    for rows in (141, 8, 1):
        check_ml("TreeEnsemble", x[:rows], want[:rows], tolerance, **trees, **settings)


def full_trees(prefix, trees, depth, targets):
    """The older operators' attributes, with ids that are neither dense nor in order."""
    random, size = np.random.default_rng(targets), 2 ** (depth + 1) - 1
    tree, at = np.divmod(np.arange(trees * size), size)
    is_leaf, ids = at >= size // 2, np.append(0, 2 * random.permutation(2 * size + 1) + 1)
    lists = {
        "nodes_treeids": tree * 2,
        "nodes_nodeids": ids[at],
        "nodes_featureids": random.integers(5, size=len(at)),
        "nodes_modes": np.where(is_leaf, "LEAF", random.choice(MODES[:5], len(at))),
        "nodes_values": random.integers(-1, 2, len(at)) / 2,
        "nodes_missing_value_tracks_true": random.integers(2, size=len(at)),
        "nodes_truenodeids": np.where(is_leaf, 0, ids[2 * at + 1]),
        "nodes_falsenodeids": np.where(is_leaf, 0, ids[2 * at + 2]),
        f"{prefix}_treeids": (tree * 2)[is_leaf].repeat(targets),
        f"{prefix}_nodeids": ids[at][is_leaf].repeat(targets),
        f"{prefix}_ids": np.tile(np.arange(targets), is_leaf.sum()),
        f"{prefix}_weights": random.normal(size=is_leaf.sum() * targets),
        "base_values": random.normal(size=targets),
    }
    return {name: values.tolist() for name, values in lists.items()}


@pytest.mark.parametrize(("depth", "sweeps"), [(2, True), (9, False)])
def test_batches_are_swept_through_small_trees_and_walk_through_large(depth, sweeps):
    trees = {"n_targets": 2, **full_trees("target", 3, depth, 2)}
    for rows in (17, 150, 200):
        feeds = {"x": halves(rows)}
        proto = ml_model("TreeEnsembleRegressor", feeds, **trees)
        oracle = dataflow.InferenceSession(proto, engine="numpy")
        check(proto, feeds, want=oracle.run(None, feeds), native=True)
    (node,) = oracle.graph
    assert (schedule_of(node.scorer, np.dtype("f4"), host()) is not None) == sweeps


def halves(rows, dtype=np.float32):
    x = normal(rows, 5).round() / 2
    return (np.where(x > 0.5, np.nan, x) if np.dtype(dtype).kind == "f" else x * 2).astype(dtype)


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
@pytest.mark.parametrize(("targets", "dtype"), [(1, np.float32), (7, np.float64)])
def test_regressors(aggregate, targets, dtype):
    trees = full_trees("target", 9, 4, targets)
    settings = {"n_targets": targets, "aggregate_function": aggregate}
    check_ml("TreeEnsembleRegressor", halves(21, dtype), **trees, **settings)


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO"])
@pytest.mark.parametrize(("classes", "dtype"), [(3, np.float32), (19, np.int64)])
def test_classifiers(transform, classes, dtype):
    settings = {"classlabels_int64s": list(range(classes, 0, -1)), "post_transform": transform}
    trees = full_trees("class", 5, 3, classes)
    check_ml("TreeEnsembleClassifier", halves(21, dtype), **trees, **settings)


def logistic(*scores):
    return [[1 / (1 + np.exp(score)), 1 / (1 + np.exp(-score))] for score in scores]


@pytest.mark.parametrize(
    ("ids", "weights", "base", "transform", "scores"),
    [
        pytest.param([0], [0.5, 0.7], None, "NONE", [[0.5, 0.5], [0.3, 0.7]], id="forest"),
        pytest.param([0], [-1, 0.3], None, "NONE", [[1, -1], [-0.3, 0.3]], id="raw margins"),
        pytest.param([0], [-1, 0.3], None, "LOGISTIC", logistic(-1, 0.3), id="boosting"),
        pytest.param([0], [0, 0.3], None, "LOGISTIC", logistic(0, 0.3), id="positive leaves"),
        pytest.param([0], [0.6, 2], [-1.0], "LOGISTIC", logistic(-0.4, 1), id="base value"),
        pytest.param([0], [0.6, 2], [-1.0, -1], "LOGISTIC", logistic(-0.4, 1), id="base twice"),
        pytest.param(
            [0, 1], [1, -1, 0, 0], [-0.5, 0.5], "LOGISTIC", logistic(-0.5, 0.5), id="CatBoost"
        ),
        pytest.param(
            [0, 1], [0.9, 0.1, 0.2, 0.8], None, "NONE", [[0.9, 0.1], [0.2, 0.8]], id="both"
        ),
    ],
)
def test_two_classes_as_each_exporter_writes_them(ids, weights, base, transform, scores):
    leaves = votes("class", sorted([1, 2] * len(ids)), ids * 2, list(map(float, weights)))
    settings = {"base_values": base, "post_transform": transform, "classlabels_int64s": [5, 7]}
    want = [np.array([5, 7]), np.float32(scores)]
    check_ml("TreeEnsembleClassifier", BOTH_SIDES, want, **STUMP, **leaves, **settings)


def test_text_labels_leave_the_trees_native():
    settings = {**full_trees("class", 5, 3, 3), "classlabels_strings": ["é", "b", "東"]}
    check_ml("TreeEnsembleClassifier", halves(9), native=True, **settings)


def test_a_root_may_be_listed_last_or_be_a_leaf():
    trees = {name: [*values[::-1], values[1]] for name, values in STUMP.items()}
    trees["nodes_treeids"] = [0, 0, 0, 4]
    leaves = votes("target", [1, 2, 2, 0, 1], [0] * 5, [1.0, 2, 4, 8, 16])
    leaves["target_treeids"][-1] = 4
    check_ml("TreeEnsembleRegressor", BOTH_SIDES, np.float32([[17], [22]]), **trees, **leaves)


def test_no_trees_give_the_base_values():
    want = np.float32([[1, 2], [1, 2]])
    check_ml("TreeEnsembleRegressor", BOTH_SIDES, want, n_targets=2, base_values=[1.0, 2.0])


def test_a_chain_of_thousands_of_branches():
    count = 3000
    chain = {
        "tree_roots": [0],
        "nodes_modes": np.zeros(count, np.uint8),
        "nodes_featureids": [0] * count,
        "nodes_splits": np.arange(count, dtype=np.float32),
        "nodes_trueleafs": [1] * count,
        "nodes_truenodeids": list(range(count)),
        "nodes_falseleafs": [0] * (count - 1) + [1],
        "nodes_falsenodeids": list(range(1, count + 1)),
        "leaf_targetids": [0] * (count + 1),
        "leaf_weights": np.arange(count + 1, dtype=np.float32),
    }
    x = np.float32([[0], [17], [2999], [3000]])
    check_ml("TreeEnsemble", x, x, version=5, **chain)


def test_threads_and_new_batch_sizes_change_nothing():
    proto = ml_model(
        "TreeEnsembleRegressor", {"x": halves(1)}, **full_trees("target", 40, 5, 2), n_targets=2
    )
    check(proto, *({"x": halves(rows)} for rows in (1, 0)))
    alone, shared = (dataflow.InferenceSession(proto, engine="native", threads=n) for n in (1, 3))
    shared.run(None, {"x": halves(2)})
    dispatch.compile_ahead()  # which only a large step does, once for the process
    compiled = len(compiler.compiled)
    for x in map(halves, (9, 1003)):
        np.testing.assert_array_equal(shared.run(None, {"x": x}), alone.run(None, {"x": x}))
    assert len(compiler.compiled) == compiled


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"nodes_falsenodeids": [9, 0, 0]}, "nodes_falsenodeids names node 9 of tree 0"),
        ({"nodes_truenodeids": [-1, 0, 0]}, "nodes_truenodeids names node -1"),
        ({"nodes_truenodeids": [0, 0, 0]}, "cycle"),
        ({"nodes_nodeids": [0, 1, 1]}, "two nodes with id 1"),
        ({"nodes_featureids": [-1, 0, 0]}, "nodes_featureids holds -1"),
        ({"nodes_featureids": [1, 0, 0]}, "has 1 features, but the trees read feature 1"),
        ({"nodes_featureids": [0.0, 0, 0]}, "holds floats; expected integers"),
        ({"nodes_values": [0.5]}, "nodes_values must have the same length"),
        ({"nodes_missing_value_tracks_true": [1]}, "same length"),
        ({"nodes_modes": ["BRANCH_NEAR", "LEAF", "LEAF"]}, "BRANCH_NEAR"),
        ({"target_nodeids": [1, 5]}, "target_nodeids names node 5"),
        ({"target_ids": [0, 1]}, "target_ids holds 1"),
        ({"n_targets": 1 << 40}, "targets"),
        ({"base_values": [1.0, 2.0]}, "2 base_values for 1"),
        ({"aggregate_function": "MEDIAN"}, "MEDIAN"),
    ],
)
def test_broken_regressors_are_refused(change, message):
    attributes = STUMP | votes("target", [1, 2], [0, 0], [1.0, 2.0]) | {"n_targets": 1} | change
    assert_refused(message, "TreeEnsembleRegressor", BOTH_SIDES, **attributes)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"tree_roots": [60]}, "tree_roots holds 60"),
        ({"nodes_modes": np.full(60, 7, np.uint8)}, "nodes_modes holds 7"),
        ({"nodes_truenodeids": [20] * 60}, "leaf, holds 20"),
        ({"nodes_falsenodeids": [0] * 60, "nodes_falseleafs": [0] * 60}, "cycle"),
        ({"membership_values": np.float32([1, np.nan])}, "membership_values has 1 sets"),
        ({"n_targets": 2}, "leaf_targetids holds 2"),
    ],
)
def test_broken_ensembles_are_refused(change, message):
    attributes = tangled_trees(0, np.float32)[0] | change
    assert_refused(message, "TreeEnsemble", normal(2, 4), version=5, **attributes)
