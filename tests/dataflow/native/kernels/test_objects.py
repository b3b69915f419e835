import gc
import sys

import numpy as np
import pytest

import dataflow
from tests.support import assert_one_native_call, check, model, node

ML = {"domain": "ai.onnx.ml"}
DOMAINS = {"ai.onnx.ml": 3, "com.microsoft": 1}
TABLE = np.array([["a", "b", "c"], ["d", "é", ""]], object)


@pytest.mark.parametrize(
    ("one", "constants"),
    [
        (node("Concat", "x c x", axis=1), {"c": TABLE[:, :1]}),
        (node("Gather", "x c", axis=1), {"c": [2, 0, 0]}),
        (node("Slice", "x a b c"), {"a": [1], "b": [3], "c": [1]}),
        (node("Split", "x c", "y z", axis=1), {"c": [2, 1]}),
        (node("Expand", "x c"), {"c": [2, 2, 3]}),
        (node("ArrayFeatureExtractor", "x c", **ML), {"c": [1]}),
    ],
    ids=lambda one: getattr(one, "op_type", ""),
)
def test_text_is_moved_natively(one, constants):
    proto = model(one, {"x": TABLE}, " ".join(one.output), constants, domains=DOMAINS)
    check(proto, {"x": TABLE}, {"x": TABLE[::-1].copy()}, native=True)


def pipeline():
    counting = {"min_gram_length": 1, "max_gram_length": 1, "max_skip_count": 0, "mode": "TF"}
    pool = {"ngram_counts": [0], "ngram_indexes": [0, 1], "pool_strings": ["red", "wine"]}
    tokenizing = {"mark": 0, "mincharnum": 1, "pad_value": "#", "tokenexp": "[a-z]+"}
    nodes = [
        node("LabelEncoder", "x", "name", keys_strings=["Red wine"], values_strings=["ruby"], **ML),
        node("Concat", "x name", "both", axis=0),
        node("OneHotEncoder", "x", "hot", cats_strings=["Red wine", "tea"], zeros=0, **ML),
        node("StringNormalizer", "both", "lower", case_change_action="LOWER"),
        node("Tokenizer", "lower", "tokens", domain="com.microsoft", **tokenizing),
        node("TfIdfVectorizer", "tokens", "counts", **counting, **pool),
        node("ZipMap", "counts", "maps", classlabels_strings=["wine count", "red count"], **ML),
    ]
    proto = model(nodes, {"x": (object, ["n"])}, "name hot maps", domains=DOMAINS)
    return dataflow.InferenceSession(proto)


def test_no_reference_is_leaked_or_lost():
    session, text = pipeline(), " ".join(["Red", "wine"])
    feeds = {"x": np.array([text] * 50, object)}
    assert_one_native_call(session, feeds)
    names, _, maps = session.run(None, feeds)
    assert (names[0], maps[0]) == ("ruby", {"red count": 1, "wine count": 1})
    watched = [text, names[0], *maps[0]]

    def census():
        for _ in range(400):
            session.run(None, feeds)
        gc.collect()
        return list(map(sys.getrefcount, watched)), sys.getallocatedblocks()

    (counts, blocks), (later_counts, later_blocks) = census(), census()
    assert later_counts == counts
    assert later_blocks - blocks < 100


def test_a_refused_text_is_named_and_the_session_goes_on():
    session = pipeline()
    with pytest.raises(dataflow.ExecutionError, match="'milk' is not one of its categories"):
        session.run(None, {"x": np.array(["milk"], object)})
    assert session.run(None, {"x": np.array(["tea"], object)})[1].tolist() == [[0, 1]]
