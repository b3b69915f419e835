import sys

import numpy as np
import pytest

import dataflow
from tests.support import check, model, node

TEXTS = np.array(
    [
        ["It's 9:30, école_1 — x;;y [a-b] ab abab", ""],
        ["日本語 🙂 tab\there\x0bthere\nend.", "a"],
        ["...", " A\\b ^_^ d w "],
    ],
    object,
)
RUNS = [r"[a-zA-Z0-9_]+", r"\b\w\w+\b", r"\w{3,}", r"[^ ,.]+", r"[a-z'-]+", r"[\d\[\]]+", r"\\+"]
OTHERS = [r"\pL+", r"a|ab|abab", r"\S+", r"[^\s]+", r"(a)(b)?", r"^\w", r"\b[a-z]+\b", r"b*", "."]
SEPARATORS = [[" ", "[.]", r"\?", ",", "\n", r"\[", "-"], ["[^a-z]+"], [r"\s+", "ab|a", "^t"], [""]]


def tokenizer(**attributes):
    attributes = {"mark": 0, "mincharnum": 1, "pad_value": "#"} | attributes
    one = node("Tokenizer", "x", domain="com.microsoft", **attributes)
    return model(one, {"x": (object, ["n", "c"])}, domains={"com.microsoft": 1})


@pytest.mark.parametrize(
    "rule",
    [*({"tokenexp": one} for one in RUNS + OTHERS), *({"separators": one} for one in SEPARATORS)],
    ids=str,
)
@pytest.mark.parametrize(("mark", "shortest"), [(0, 1), (1, 1), (0, 3)])
def test_against_onnxruntime(rule, mark, shortest):
    proto = tokenizer(mark=mark, mincharnum=shortest, **rule)
    if shortest > 1 and rule in ({"tokenexp": "."}, {"separators": [""]}):
        with pytest.raises(dataflow.DataflowError, match="mincharnum"):
            dataflow.InferenceSession(proto)
    else:
        check(proto, {"x": TEXTS}, {"x": TEXTS[:1, 1:]})


@pytest.mark.parametrize("pattern", RUNS)
def test_plain_patterns_need_no_re2(pattern, monkeypatch):
    monkeypatch.setitem(sys.modules, "re2", None)
    check(tokenizer(tokenexp=pattern), {"x": TEXTS})
