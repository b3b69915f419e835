import itertools

import numpy as np
import pytest

import dataflow
from tests.support import check, check_sizes, model, node

GRAMS = [list(itertools.product(range(3), repeat=length))[::length] for length in (1, 2, 3)]
POOL = [word for grams in GRAMS for gram in grams for word in gram]
COUNT = sum(map(len, GRAMS))
SMALL = {
    "min_gram_length": 1,
    "max_gram_length": 1,
    "max_skip_count": 0,
    "mode": "TF",
    "ngram_counts": [0],
    "ngram_indexes": [2, 0],
    "pool_int64s": [7, 8],
}


@pytest.mark.parametrize("dtype", [object, np.int32, np.int64])
@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
@pytest.mark.parametrize(("low", "high", "skip"), [(1, 1, 2), (1, 2, 0), (1, 3, 2), (2, 3, 50)])
def test_against_onnxruntime(dtype, mode, low, high, skip):
    x = np.random.default_rng(0).integers(0, 4, (3, 12))
    x = (x.astype(str) if dtype is object else x).astype(dtype)
    pool = {"pool_strings": list(map(str, POOL))} if dtype is object else {"pool_int64s": POOL}
    one = node(
        "TfIdfVectorizer",
        "x",
        min_gram_length=low,
        max_gram_length=high,
        max_skip_count=skip,
        mode=mode,
        ngram_counts=[0, 3, 3 + 2 * len(GRAMS[1])],
        ngram_indexes=list(range(COUNT)),
        weights=np.linspace(0.5, 2, COUNT).tolist(),
        **pool,
    )
    check(model(one, {"x": (dtype, ["n", "c"])}), *({"x": x[:, :n].copy()} for n in (12, 2, 1, 0)))
    check(model(one, {"x": x[0]}), {"x": x[0]}, native=True)


def test_new_sizes_plan_nothing():
    proto = model(node("TfIdfVectorizer", "x", **SMALL), {"x": (np.int64, ["n", "c"])})
    feeds = [{"x": np.arange(n * (n + 3)).reshape(n, -1) % 9} for n in (2, 3, 5, 40)]
    check_sizes(proto, feeds[:2], feeds[2:])


def test_weights_follow_the_pool_as_the_standard_says():
    one = node("TfIdfVectorizer", "x", **SMALL | {"mode": "TFIDF", "weights": [0.5, 3.0]})
    feeds = {"x": np.array([7, 8, 8])}
    check(model(one, feeds), feeds, want=[np.array([6, 0, 0.5], np.float32)])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"ngram_indexes": [0]}, "more n-grams"),
        ({"ngram_indexes": [0, -1]}, "negative"),
        ({"ngram_counts": [0, 1]}, "whole 2-grams"),
        ({"pool_int64s": [7, 7]}, "twice"),
        ({"pool_strings": ["a"]}, "exactly one"),
        ({"min_gram_length": 0}, "out of range"),
    ],
)
def test_refusals(change, words):
    proto = model(node("TfIdfVectorizer", "x", **SMALL | change), {"x": np.array([7])})
    with pytest.raises(dataflow.DataflowError, match=words):
        dataflow.InferenceSession(proto)
