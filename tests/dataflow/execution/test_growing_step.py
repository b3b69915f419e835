import pickle

import numpy as np
import pytest

import dataflow
from dataflow.steady_state import steady_state
from tests.decoders import CARRY, STYLES, decoder, feeds_for
from tests.support import assert_same, model, node, normal, reference_session

PASTS = list(CARRY.values())


def tokens(length, batch=1):
    return np.random.default_rng(length).integers(0, 40, (batch, length))


def without_state(feeds):
    return {name: value for name, value in feeds.items() if name not in PASTS}


class Pair:
    """A growing step, and onnxruntime with its cache fed back."""

    def __init__(self, style, capacity=64, batch=1, **options):
        proto = decoder(style)
        self.reference, self.past, self.batch = reference_session(proto), None, batch
        first = feeds_for(self.reference, tokens(1, batch))
        self.step = dataflow.InferenceSession(proto, **options).bind(
            first, CARRY, capacity=capacity
        )

    def advance(self, length, **changes):
        feeds = feeds_for(self.reference, tokens(length, self.batch), self.past) | changes
        outputs = self.step(without_state(feeds))
        logits, *self.past = self.reference.run(None, feeds)
        assert list(outputs) == ["logits"]
        assert_same(outputs["logits"], logits, 1e-4)
        assert_same([self.step.state[name] for name in PASTS], self.past, 1e-4)


@pytest.mark.parametrize("style", STYLES)
def test_caches_grow_where_they_lie(style, engine):
    pair = Pair(style, engine=engine)
    assert set(pair.step.in_place) == set(PASTS)
    pair.advance(5)
    first = pair.step.state[PASTS[0]]
    for length in (1, 1, 7, 1, 49):
        pair.advance(length)
    assert np.shares_memory(first, pair.step.state[PASTS[0]])


@pytest.mark.parametrize("style", STYLES)
def test_later_tokens_plan_nothing(style):
    pair = Pair(style, batch=2)
    for length in (3, 1, 1, 1):
        pair.advance(length)
    with steady_state():
        for _ in range(40):
            pair.advance(1)


@pytest.mark.parametrize("style", ["optimum", "genai"])
def test_caches_of_16_bits_stay_in_place(style):
    session, past = dataflow.InferenceSession(decoder(style, np.float16)), None
    step = session.bind(feeds_for(session, tokens(1)), CARRY, capacity=9)
    assert set(step.in_place) == set(PASTS)
    for length in (5, 1, 1):
        feeds = feeds_for(session, tokens(length), past)
        logits, *past = session.run(None, feeds)
        assert_same(step(without_state(feeds))["logits"], logits, 2e-2)
        assert_same([step.state[name] for name in PASTS], past, 2e-2)


def test_state_that_cannot_stay_in_place_is_fed_back():
    pair = Pair("optimum", optimize=False)
    assert pair.step.in_place == ()
    for length in (4, 1, 2):
        pair.advance(length)


def test_inputs_that_broadcast_unusually_still_run():
    pair = Pair("optimum", batch=2)
    pair.advance(3)
    pair.advance(1, position_ids=np.array([[3]]))
    pair.advance(1)


@pytest.mark.parametrize("optimize", [True, False])
def test_a_call_past_the_capacity_changes_nothing(optimize):
    pair = Pair("optimum", capacity=6, optimize=optimize)
    pair.advance(4)
    with pytest.raises(dataflow.ShapeError, match="would grow to 7, past a capacity of 6"):
        pair.advance(3)
    pair.advance(2)


def test_reset_goes_back_or_to_a_given_state():
    pair = Pair("genai")
    pair.advance(6)
    earlier = [one[:, :, :4].copy() for one in pair.past]
    pair.step.reset()
    pair.past = None
    pair.advance(2)
    pair.step.reset(dict(zip(PASTS, earlier, strict=True)))
    pair.past = earlier
    pair.advance(1)
    with pytest.raises(dataflow.ShapeError, match="all caches have one length"):
        pair.step.reset(pair.step.state | {PASTS[0]: earlier[0]})


def test_a_history_beside_a_total_and_inputs_that_keep_their_bound_values(engine):
    nodes = [node("Concat", "history x", "longer", axis=0), node("Add", "total x", "sum")]
    nodes.append(node("ReduceSum", "longer", "y"))
    proto = model(nodes, {"x": [1, 2], "history": ["n", 2], "total": [1, 2]}, "y longer sum")
    feeds = {"x": np.ones((1, 2)), "history": np.zeros((0, 2)), "total": normal(1, 2)}
    session = dataflow.InferenceSession(proto, engine=engine)
    step = session.bind(feeds, {"longer": "history", "sum": "total"}, capacity=3)
    assert [step()["y"].item(), step({"x": [[2, 3]]})["y"].item(), step()["y"].item()] == [2, 7, 9]
    assert_same(step.state["total"], feeds["total"] + np.float32([4, 5]))
    with pytest.raises(dataflow.ShapeError, match="'history' would grow to 4"):
        step()


def test_misuse_is_an_error():
    session = dataflow.InferenceSession(decoder("standard"), memory_limit=1 << 24)
    feeds = feeds_for(session, [[1]])
    step = session.bind(feeds, CARRY, capacity=4)
    with pytest.raises(dataflow.FeedError, match="is carried: give it to `reset`"):
        step(feeds)
    with pytest.raises(dataflow.FeedError, match="no input 'input_id'; did you mean"):
        step({"input_id": [[1]]})
    with pytest.raises(TypeError, match="bind again"):
        pickle.dumps(step)
    with pytest.raises(dataflow.FeedError, match="capacity is a positive integer; got 0"):
        session.bind(feeds, CARRY, capacity=0)
    with pytest.raises(dataflow.MemoryLimitError, match="a state of capacity 1000000"):
        session.bind(feeds, CARRY, capacity=10**6)
    with pytest.raises(dataflow.FeedError, match=f"{PASTS[0]}' is missing"):
        session.bind(without_state(feeds), CARRY, capacity=4)
