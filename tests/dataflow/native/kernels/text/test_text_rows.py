import gc
import sys

import numpy as np
import pytest

import dataflow
from tests.support import assert_same, check_sizes, model, node, python_calls_in

DOMAINS = {"com.microsoft": 1}
TOKENS = {"domain": "com.microsoft", "mark": 0, "mincharnum": 1, "pad_value": "#"}
TEXTS = ["  To be,\u2003or  NOT\x1f", "", "THE", "née,,東京 🙂 a\x00b \udc80", " ", "the", ",x,"]
MAKERS = [
    node("StringSplit", "x", "y lengths"),
    node("StringSplit", "x", "y lengths", maxsplit=1),
    node("StringSplit", "x", "y lengths", delimiter=",", maxsplit=2),
    node("Tokenizer", "x", tokenexp=r"\w{2,}", **TOKENS),
    node("Tokenizer", "x", separators=[" ", ","], **TOKENS),
    node("Tokenizer", "x", tokenexp=".", **TOKENS),
    node("StringNormalizer", "x", case_change_action="UPPER"),
    node("StringNormalizer", "x", case_change_action="LOWER", stopwords=["the", ""]),
    node("StringNormalizer", "x", stopwords=["the"], is_case_sensitive=1),
]
each_maker = pytest.mark.parametrize("maker", MAKERS, ids=lambda one: one.op_type)


def model_of(maker, shape=("n",)):
    return model(maker, {"x": (object, list(shape))}, " ".join(maker.output), domains=DOMAINS)


def fed(texts):
    return {"x": np.array(texts, object)}


@each_maker
@pytest.mark.parametrize("leading", [(), (1,)])
def test_it_is_the_numpy_step_without_python(maker, leading):
    proto = model_of(maker, (*leading, "n"))
    session = dataflow.InferenceSession(proto)
    oracle = dataflow.InferenceSession(proto, engine="numpy", optimize=False)
    for texts in ([], [""], ["the"], ["the", "THE"], TEXTS[::-1], TEXTS):
        feeds = fed([texts] if leading else texts)
        assert_same(session.run(None, feeds), oracle.run(None, feeds))
    assert not {"compute", "rows", "step"} & set(python_calls_in(session.run, None, feeds))


@each_maker
def test_new_sizes_plan_nothing(maker):
    feeds = [fed([f"a{n}, bc the," * n, "xy z,z", *["de, fg"] * n]) for n in (2, 3, 5, 9)]
    check_sizes(model_of(maker), feeds[:2], feeds[2:], engines=["native"])


@each_maker
def test_no_reference_is_leaked_or_lost(maker):
    session, texts = dataflow.InferenceSession(model_of(maker)), [f"{one}ab" for one in TEXTS]
    feeds = fed([*texts, "".join("whole"), "".join("the")])

    def census():
        for _ in range(300):
            session.run(None, feeds)
        gc.collect()
        return list(map(sys.getrefcount, feeds["x"])), sys.getallocatedblocks()

    (counts, blocks), (later_counts, later_blocks) = census(), census()
    assert later_counts == counts
    assert later_blocks - blocks < 100


def test_the_tools_take_the_rows_between_the_parts():
    session, feeds = dataflow.InferenceSession(model_of(MAKERS[0])), fed(["a b", "c d", "e"])
    assert "TextRows" in str(session.show(feeds))
    assert "StringSplit" in str(session.trace(feeds))


def test_a_normalizer_of_two_rows_is_refused():
    session = dataflow.InferenceSession(model_of(MAKERS[-1], ("n", "c")))
    with pytest.raises(dataflow.DataflowError, match=r"StringNormalizer.*number of rows"):
        session.run(None, fed([["a", "b"], ["the", "c"]]))
