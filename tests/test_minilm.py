import numpy as np

import dataflow
from dataflow.native.jit import compiler
from tests.support import assert_one_native_call, bert_feeds, reference_session


def test_it_matches_onnxruntime(minilm, engine):
    session, reference = dataflow.InferenceSession(minilm, engine=engine), reference_session(minilm)
    for lengths in [(1,), (7,), (16,), (61,), (128,), (5, 12, 9), (33, 2), (7,)]:
        feeds = bert_feeds(*lengths)
        (got,), (want,) = session.run(None, feeds), reference.run(None, feeds)
        np.testing.assert_allclose(got, want, rtol=0, atol=1e-4, strict=True)


def test_every_step_is_native_and_a_new_size_compiles_nothing(minilm):
    session = dataflow.InferenceSession(minilm, engine="native", threads=1)
    assert_one_native_call(session, bert_feeds(9))
    before = len(compiler.compiled)
    for lengths in [(1,), (2,), (1, 1), (16,), (100,), (300,), (3, 8, 5)]:
        assert_one_native_call(session, bert_feeds(*lengths))
    assert len(compiler.compiled) == before
