import numpy as np
import pytest

import dataflow
from tests.support import model, node, normal, op_types

HALVES = np.full((4, 50), 0.5, np.float32)
TRAINING = {"ratio": np.float32(0.25), "training": np.True_}
DRAWS = [
    ("RandomNormal", "", {"shape": [4, 50]}),
    ("RandomUniform", "", {"shape": [4, 50]}),
    ("RandomNormalLike", "x", {}),
    ("RandomUniformLike", "x", {}),
    ("Bernoulli", "x", {}),
    ("Multinomial", "x", {"sample_size": 50}),
    ("Dropout", "x ratio training", {}),
]


def draw(op_type, inputs, x=HALVES, outputs="y", **attributes):
    one = node(op_type, inputs, outputs, **attributes)
    proto = model(one, None, outputs, {"x": x, **TRAINING}, opset=22)
    return dataflow.InferenceSession(proto).run(None, {})


@pytest.mark.parametrize(("op_type", "inputs", "attributes"), DRAWS)
def test_equal_nodes_on_constants_are_neither_folded_nor_merged(
    engine, op_type, inputs, attributes
):
    nodes = [node(op_type, inputs, name, **attributes) for name in "ab"]
    proto = model(nodes, None, "a b", {"x": HALVES, **TRAINING})
    session = dataflow.InferenceSession(proto, engine=engine)
    results = session.run(None, {}) + session.run(None, {})
    assert len({one.tobytes() for one in results}) == 4


@pytest.mark.parametrize(("op_type", "inputs", "attributes"), DRAWS)
def test_a_seed_gives_every_session_one_stream(op_type, inputs, attributes):
    def three_calls(seed, engine):
        one = node(
            op_type, inputs, seed=seed if op_type == "Dropout" else float(seed), **attributes
        )
        proto = model(one, None, "y", {"x": HALVES, **TRAINING})
        session = dataflow.InferenceSession(proto, engine=engine)
        step = session.bind({})
        step()
        results = [step.outputs["y"], *session.run(None, {}), *session.run(None, {})]
        return [one.tobytes() for one in results]

    first = three_calls(7, "native")
    assert first == three_calls(7, "numpy")
    assert len({*first, *three_calls(-8, "native")}) == 6


def test_a_new_input_size_does_not_restart_the_stream():
    proto = model(node("RandomUniformLike", "x", seed=0.5), {"x": ["n"]})
    session = dataflow.InferenceSession(proto)
    short, long = (session.run(None, {"x": normal(size)})[0] for size in (8, 9))
    assert not np.isin(short, long).any()


def test_the_distributions_have_their_moments():
    (y,) = draw("RandomNormal", "", shape=[40000], mean=3.0, scale=2.0, dtype=11, seed=1.0)
    assert (y.dtype, y.mean(), y.std()) == (np.float64, *[pytest.approx(n, 0.02) for n in (3, 2)])
    (y,) = draw("RandomUniform", "", shape=[40000], low=-1.0, high=3.0, dtype=10, seed=1.0)
    assert y.min() >= -1 and y.max() < 3 and y.mean(dtype=float) == pytest.approx(1, abs=0.03)
    chances = np.tile(np.float32([0, 0.2, 1]), (20000, 1))
    (y,) = draw("Bernoulli", "x", chances, dtype=9, seed=1.0)
    assert y.mean(0).tolist() == [0, pytest.approx(0.2, abs=0.01), 1]


def test_multinomial_follows_each_row_and_never_draws_an_impossible_class():
    logits = np.float32([[900, -np.inf, 900 + np.log(3)], [-np.inf, 0, -np.inf]])
    (y,) = draw("Multinomial", "x", logits, sample_size=20000, seed=1.0)
    assert (np.bincount(y[0]) / 20000).tolist() == pytest.approx([0.25, 0, 0.75], abs=0.01)
    assert y.dtype == np.int32 and (y[0] != 1).all() and (y[1] == 1).all()


def test_training_dropout_scales_what_it_keeps():
    x = normal(100, 100)
    y, mask = draw("Dropout", "x ratio training", x, "y mask", seed=1)
    np.testing.assert_allclose(y, x * mask / 0.75, 1e-6)
    assert mask.mean() == pytest.approx(0.75, abs=0.02)


@pytest.mark.parametrize(("opset", "inputs"), [(7, "x"), (13, "x"), (13, "x ratio off")])
def test_dropout_outside_training_leaves_the_chain(opset, inputs):
    nodes = [node("Dropout", inputs, "kept mask"), node("Neg", "kept")]
    constants = {"ratio": np.float32(0.5), "off": np.False_}
    session = dataflow.InferenceSession(model(nodes, {"x": HALVES}, "y", constants, opset))
    assert op_types(session) == ["Neg"]
    y, mask = session.run(["y", "mask"], {"x": HALVES})
    assert (y == -HALVES).all() and mask.all() and mask.dtype == (bool if opset > 9 else "f")
