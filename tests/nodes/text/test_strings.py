import numpy as np
import pytest

import dataflow
from tests.support import check, check_node, hide_module, model, node


def strings(*values):
    return np.array(values, object)


def test_concat_broadcasts():
    check_node("StringConcat", {"a": strings(["é"], [""]), "b": strings("x", "日本", "")})
    check_node("StringConcat", {"a": np.array("a", object), "b": np.array("b", object)})


@pytest.mark.parametrize("delimiter", [{}, {"delimiter": ""}, {"delimiter": "--"}], ids=str)
@pytest.mark.parametrize("limit", [{}, {"maxsplit": 0}, {"maxsplit": 1}], ids=str)
def test_split(delimiter, limit):
    x = strings(["a--b----c--", "  é  b c  "], ["", "--"], ["   ", "one"])
    split = node("StringSplit", "x", "y counts", **delimiter, **limit)
    check(model(split, {"x": (object, ["n", 2])}, "y counts"), {"x": x}, {"x": x[:0]})


@pytest.mark.parametrize("pattern", [r"\w+", r"\pL+", r"[[:alpha:]]*", r"a|ab", r"(a+)+$", "a.b"])
def test_full_match_follows_re2(pattern):
    x = strings("ab", "école", "", "ab\n", "a\nb", "a日b", "a" * 60 + "!")
    check_node("RegexFullMatch", {"x": x}, pattern=pattern)


@pytest.mark.parametrize(
    ("attributes", "given", "want"),
    [
        ({"case_change_action": "LOWER", "stopwords": ["über"]}, ["ÉCOLE", "ÜBER"], ["école"]),
        ({"case_change_action": "UPPER"}, [["Привет", "ñ"]], [["ПРИВЕТ", "Ñ"]]),
        ({"stopwords": ["a"], "is_case_sensitive": 1}, ["A", "a", "a b"], ["A", "a b"]),
        ({"stopwords": ["a"]}, [["A", "a"]], [[""]]),
        ({"stopwords": ["a"]}, ["A"], [""]),
        ({"stopwords": ["a"]}, [], []),
        ({"case_change_action": "UPPER", "locale": "tr_TR.UTF-8"}, ["izmir"], ["İZMİR"]),
    ],
)
def test_normalizer(attributes, given, want):
    feeds = {"x": strings(*given)}
    check(model(node("StringNormalizer", "x", **attributes), feeds), feeds, want=[strings(*want)])


@pytest.mark.parametrize("spelling", ["casechangeaction", "case_change_action"])
def test_normalizer_of_opset_9(spelling):
    feeds = {"x": strings("École", "THE", "end")}
    attributes = {spelling: "LOWER", "stopwords": ["the"]}
    normalizer = node("StringNormalizer", "x", domain="com.microsoft", **attributes)
    proto = model(normalizer, feeds, domains={"com.microsoft": 1})
    check(proto, feeds, want=[strings("école", "end")])


def test_a_bad_pattern_is_refused_at_load():
    proto = model(node("RegexFullMatch", "x", pattern=r"(a)\1"), {"x": strings("a")})
    with pytest.raises(dataflow.DataflowError, match="not a valid RE2 pattern"):
        dataflow.InferenceSession(proto)


def test_a_missing_re2_names_the_extra(monkeypatch):
    hide_module(monkeypatch, "re2")
    proto = model(node("RegexFullMatch", "x", pattern="a"), {"x": strings("a")})
    with pytest.raises(dataflow.DataflowError, match=r"onnx-dataflow\[regex\]"):
        dataflow.InferenceSession(proto)
