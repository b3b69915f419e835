import itertools

import numpy as np
import pytest

import dataflow
from tests.support import check, model, node

pytest.importorskip("re2")

WORDS = ["a", "to", "be", "née", "東京", "o_1"]
TEXTS = [
    "To be, a to be to-be: NÉE 東京 a a a",
    "",
    "o_1 unknown to be x a\x00be 🙂 to  née,東京",
    "be",
    " ,",
]


def counter(tokenizing, case="LOWER", **counting):
    grams = [list(itertools.product(WORDS, repeat=length))[::length] for length in (1, 2, 3)]
    count = sum(map(len, grams))
    counting = {"min_gram_length": 1, "max_gram_length": 3, "max_skip_count": 0} | counting
    tokenizing = {"mark": 0, "mincharnum": 1, "pad_value": "#"} | tokenizing
    nodes = [
        node("StringNormalizer", "x", "cased", case_change_action=case),
        node("Tokenizer", "cased", "tokens", domain="com.microsoft", **tokenizing),
        node(
            "TfIdfVectorizer",
            "tokens",
            ngram_counts=[0, len(WORDS), len(WORDS) + 2 * len(grams[1])],
            ngram_indexes=list(range(count)),
            weights=np.linspace(0.5, 2, count).tolist(),
            pool_strings=[word for group in grams for gram in group for word in gram],
            **{"mode": "TF"} | counting,
        ),
    ]
    return model(nodes, {"x": (object, ["n"])}, domains={"com.microsoft": 1})


def check_against_the_unfused_nodes(proto, native=True):
    feeds = {"x": np.array(TEXTS, object)}
    want = dataflow.InferenceSession(proto, engine="numpy", optimize=False).run(None, feeds)
    assert want[0].any()
    check(proto, feeds, want=want, native=native)


@pytest.mark.parametrize(
    "tokenizing",
    [
        {"tokenexp": "[a-zA-Z0-9_]+"},
        {"tokenexp": r"\b\w\w+\b"},
        {"tokenexp": r"\w{3,}"},
        {"tokenexp": "[^ ,]+", "mincharnum": 2},
        {"tokenexp": r"[\pL\pN_]{2,}"},
        {"tokenexp": r"\S+"},
        {"tokenexp": "."},
        {"separators": [" +", ",", r"\-"]},
    ],
)
@pytest.mark.parametrize("case", ["LOWER", "NONE"])
def test_tokens(tokenizing, case):
    check_against_the_unfused_nodes(counter(tokenizing, case))


@pytest.mark.parametrize("mode", ["IDF", "TFIDF"])
@pytest.mark.parametrize(("low", "high", "skip"), [(1, 1, 2), (1, 3, 2), (2, 2, 0), (3, 3, 50)])
def test_lengths_and_skips(mode, low, high, skip):
    lengths = {"min_gram_length": low, "max_gram_length": high, "max_skip_count": skip}
    check_against_the_unfused_nodes(counter({"separators": ["[ ,]"]}, mode=mode, **lengths))


def test_words_that_share_a_code_are_told_apart():
    """Thue and Morse's sequence and its complement are equal in any odd base, modulo 2 ** 64."""
    first, second = ("".join(two[n.bit_count() % 2] for n in range(1024)) for two in ("ab", "ba"))
    tokenizing = {"mark": 0, "mincharnum": 1, "pad_value": "#", "tokenexp": r"\w+"}
    counting = {"min_gram_length": 1, "max_gram_length": 1, "max_skip_count": 0, "mode": "TF"}
    pool = {"ngram_counts": [0], "ngram_indexes": [0, 1, 2], "pool_strings": [first, "a", "\0a"]}
    nodes = [
        node("Tokenizer", "x", "tokens", domain="com.microsoft", **tokenizing),
        node("TfIdfVectorizer", "tokens", **counting, **pool),
    ]
    feeds = {"x": np.array([f"{second} a {first}"], object)}
    proto = model(nodes, feeds, domains={"com.microsoft": 1})
    check(proto, feeds, want=[np.float32([[1, 1, 0]])], native=True)


def test_any_other_pattern_keeps_its_numpy_step():
    check_against_the_unfused_nodes(counter({"tokenexp": "to|be"}), native=False)
