import numpy as np
import pytest

import dataflow
from tests.nodes.microsoft.vendor import check_vendor, vendor_model
from tests.support import normal, op_types


@pytest.mark.parametrize("skip_shape", [(2, 3, 8), (1, 3, 8), (3, 8)])
@pytest.mark.parametrize(
    ("op_type", "weights"),
    [
        ("SkipLayerNormalization", "gamma beta bias"),
        ("SkipLayerNormalization", "gamma"),
        ("SkipSimplifiedLayerNormalization", "gamma bias"),
    ],
)
def test_skip_normalizations(op_type, weights, skip_shape):
    feeds = {"x": normal(2, 3, 8), "skip": normal(*skip_shape, seed=1)}
    constants = {name: normal(8, seed=seed) for seed, name in enumerate(weights.split())}
    session = check_vendor(op_type, feeds, constants, "y - - total", epsilon=1e-3)
    assert op_type not in op_types(session)


def test_simplified_normalization_in_the_default_domain():
    feeds, constants = {"x": normal(2, 3, 8)}, {"scale": normal(3, 8)}
    check_vendor("SimplifiedLayerNormalization", feeds, constants, "y inverse", axis=1, domain="")


@pytest.mark.parametrize(
    ("gamma", "words"),
    [(normal(7), "gamma"), (np.ones(8, np.int64), r"input 2 \(gamma\) cannot be int64")],
)
def test_a_wrong_input_is_named(gamma, words):
    feeds = {"x": normal(2, 8), "skip": normal(2, 8)}
    proto = vendor_model("SkipLayerNormalization", feeds, {"gamma": gamma})
    with pytest.raises(dataflow.DataflowError, match=f"SkipLayerNormalization node.*{words}"):
        dataflow.InferenceSession(proto).run(None, feeds)
