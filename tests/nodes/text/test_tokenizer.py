import numpy as np
import pytest
from hypothesis import assume, given, reject, settings
from hypothesis import strategies as st

import dataflow
from nodes.text.patterns import Matches, Pieces
from tests.support import check, hide_module, model, node

TEXTS = np.array(
    [
        ["It's 9:30, école_1 — x;;y [a-b] ab abab", ""],
        ["日本語 🙂 tab\there\x0bthere\nend.", "a"],
        ["...", " A\\b ^_^ d w "],
    ],
    object,
)
RUNS = [
    r"[a-z ]+",
    r"[a-zA-Z0-9_]+",
    r"\b\w\w+\b",
    r"\w{3,}",
    r"[^ ,.]+",
    r"[a-z'-]+",
    r"[\d\[\]]+",
    r"\\+",
]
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
    hide_module(monkeypatch, "re2")
    check(tokenizer(tokenexp=pattern), {"x": TEXTS})


PARTS = st.sampled_from(
    [*"ab-^]\\[+ é.|&~", "a-z", "0-9", r"\w", r"\d", r"\]", r"\-", r"\s", r"\n"]
)
CLASSES = st.lists(PARTS, min_size=1, max_size=4).map(lambda parts: f"[{''.join(parts)}]")


@settings(max_examples=300, deadline=None)
@given(PARTS | CLASSES, st.sampled_from(["+", "{2,}", ""]), st.text("ab-^]\\[+ é.|9_\n\v\x1c"))
def test_quick_paths_mean_what_re2_does(atom, repeat, text):
    pattern = atom + repeat
    for kind, rule in ((Matches, pattern), (Pieces, [pattern, "b"])):
        try:
            general = kind(f"{pattern}(?:)" if kind is Matches else [pattern, "(b)"], 1)
        except dataflow.ModelError:
            reject()
        assume(not pattern.endswith("\\"))
        assert kind(rule, 1)(text) == general(text)
