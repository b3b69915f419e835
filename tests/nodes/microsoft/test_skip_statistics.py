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
