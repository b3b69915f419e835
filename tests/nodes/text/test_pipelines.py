"""Trained scikit-learn text pipelines, against their own predictions."""

import pickle

import numpy as np
import pytest
from skl2onnx import to_onnx
from skl2onnx.common.data_types import StringTensorType
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import dataflow
from tests.support import ENGINES, op_types

ASCII = ["Refund", "parcel", "late", "the", "INVOICE", "broken", "order_66", "twice", "and"]
UNICODE = [*ASCII, "École", "Привет", "東京", "ΟΔΟΣ", "Straße"]
WORDS = {"tokenexp": r"[\pL\pN_]{2,}"}


def corpus(words, count, seed):
    random = np.random.default_rng(seed)
    return [", ".join(random.choice(words, random.integers(2, 12))) + "!" for _ in range(count)]


@pytest.mark.parametrize(
    ("vectorizer", "words", "options", "opset"),
    [
        (TfidfVectorizer(ngram_range=(1, 2)), ASCII, {}, 21),
        (TfidfVectorizer(ngram_range=(1, 2)), ASCII, {}, 9),
        (TfidfVectorizer(ngram_range=(2, 3), norm="l1"), UNICODE, WORDS, 21),
        (TfidfVectorizer(lowercase=False, use_idf=False), UNICODE, WORDS, 21),
        (TfidfVectorizer(stop_words=["the", "and"]), UNICODE, WORDS, 21),
        (CountVectorizer(binary=True), UNICODE, {"separators": [" ", ",", "!"]}, 21),
        (CountVectorizer(), ASCII, {"keep_empty_string": True}, 18),
    ],
)
@pytest.mark.parametrize("engine", ENGINES)
def test_predictions(vectorizer, words, options, opset, engine):
    training = corpus(words, 90, seed=0)
    labels = [["billing", "delivery", "returns"][len(text) % 3] for text in training]
    pipeline = make_pipeline(vectorizer, LogisticRegression()).fit(training, labels)
    proto = to_onnx(
        pipeline,
        initial_types=[("text", StringTensorType([None, 1]))],
        options={type(vectorizer): options, LogisticRegression: {"zipmap": False}},
        target_opset=opset,
    )
    session = pickle.loads(pickle.dumps(dataflow.InferenceSession(proto, engine=engine)))
    assert "CountNgrams" in op_types(session) or options.get("keep_empty_string")

    unseen = [*corpus(words, 20, seed=1), "", "never seen", "🙂 LATE parcel 日本語"]
    for texts in (unseen, unseen[:1], [""]):
        label, chances = session.run(None, {"text": np.array(texts, object)[:, None]})
        assert label.tolist() == pipeline.predict(texts).tolist()
        np.testing.assert_allclose(chances, pipeline.predict_proba(texts), atol=1e-5)
    label, chances = session.run(None, {"text": np.empty((0, 1), object)})
    assert (label.shape, chances.shape) == ((0,), (0, 3))
