import os

import numpy as np
import pytest

import dataflow
from tests.support import ENGINES, assert_one_native_call, assert_same, model, node, normal


@pytest.mark.parametrize(
    ("op_type", "attributes"),
    [
        ("RandomNormalLike", {"mean": 3.0, "scale": 0.5}),
        ("RandomUniformLike", {"low": -1.0, "high": 2.0, "dtype": 11}),
        ("RandomUniformLike", {"low": 1.0, "high": 1.0000005}),
        ("Bernoulli", {"dtype": 9}),
        ("Multinomial", {"sample_size": 2100}),
    ],
)
def test_kernels_draw_what_numpy_steps_draw(op_type, attributes):
    feeds = {"x": normal(3, 1501)}
    feeds["x"][0, :900:2] = -np.inf
    proto = model(node(op_type, "x", seed=4.0, **attributes), feeds)
    native, oracle = (dataflow.InferenceSession(proto, engine=engine) for engine in ENGINES)
    for _ in range(2):
        assert_same(native.run(None, feeds), oracle.run(None, feeds), 0)
    assert_one_native_call(native, feeds)


@pytest.mark.unguarded
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_draws_other_numbers():
    session = dataflow.InferenceSession(model(node("RandomNormal", "", shape=[4])))
    session.run(None, {})
    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            os.write(writing, session.run(None, {})[0].tobytes())
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading, "rb") as pipe:
        theirs = pipe.read()
    os.waitpid(child, 0)
    assert len(theirs) == 16 and theirs != session.run(None, {})[0].tobytes()
