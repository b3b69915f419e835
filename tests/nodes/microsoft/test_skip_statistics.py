import numpy as np

import dataflow
from tests.support import model, node


def test_the_statistics_of_halves_are_of_the_unrounded_sum(engine):
    feeds = {"x": np.float16([[[1024, 1024]]]), "skip": np.float16([[[0.25, -0.25]]])}
    one = node("SkipLayerNormalization", "x skip g", "y mean inverse total", domain="com.microsoft")
    constants = {"g": np.float16([1, 1])}
    proto = model(one, feeds, "y mean inverse total", constants, domains={"com.microsoft": 1})
    y, mean, inverse, _ = dataflow.InferenceSession(proto, engine=engine).run(None, feeds)
    assert y.tolist() == [[[1, -1]]] and mean.item() == 1024
    np.testing.assert_allclose(inverse.item(), 4, 1e-5)


def test_the_root_mean_square_of_halves_is_of_the_unrounded_sum(engine):
    feeds = {"x": np.float16([[[1024, 1024]]]), "skip": np.float16([[[0.25, 0.25]]])}
    outputs, constants = "y mean inverse total", {"g": np.float16([1, 1])}
    one = node("SkipSimplifiedLayerNormalization", "x skip g", outputs, domain="com.microsoft")
    proto = model(one, feeds, outputs, constants, domains={"com.microsoft": 1})
    inverse = dataflow.InferenceSession(proto, engine=engine).run(None, feeds)[2]
    np.testing.assert_allclose(inverse.item(), 1 / 1024.25, 1e-6)
