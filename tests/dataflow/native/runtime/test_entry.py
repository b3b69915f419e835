import gc
import pickle
import sys
import tracemalloc

import numpy as np
import pytest

import dataflow
from tests.support import assert_same, model, node, normal, python_calls_in

pytestmark = pytest.mark.unguarded


def picking():
    nodes = [node("Gather", "x index", "picked"), node("Neg", "picked")]
    proto = model(nodes, {"x": ["n", 3], "index": (np.int64, [2])}, "y picked")
    return dataflow.InferenceSession(proto, engine="native")


def feeds_of(rows=4, floats=np.float32, integers=np.int64):
    return {"x": normal(rows, 3).astype(floats), "index": np.array([1, 0], integers)}


def test_alternating_shapes_and_converted_feeds_are_one_native_call():
    session = picking()
    session.run(None, feeds_of(9, np.float64, np.int32))
    others = [feeds_of(4, np.float64), feeds_of(5, integers=np.int32), feeds_of(9)]
    for feeds in [*others, pickle.loads(pickle.dumps(feeds_of(5)))]:
        assert python_calls_in(session.run, None, feeds) == ["run"]
        picked = feeds["x"][[1, 0]].astype(np.float32)
        assert_same(session.run(None, feeds), [-picked, picked])


@pytest.mark.parametrize("names", [["y", "picked"], ["picked"], []])
def test_named_outputs_skip_the_checks_in_python(names):
    session = picking()
    session.run(names, feeds_of())
    assert "convert_feeds" not in python_calls_in(session.run, names, feeds_of())


@pytest.mark.parametrize(
    "disguise",
    [
        np.asfortranarray,
        lambda x: x.astype(">f4"),
        lambda x: x.astype(">f8"),
        lambda x: np.repeat(x, 2, 1)[:, ::2],
        lambda x: np.frombuffer(b"." + x.tobytes(), np.float32, offset=1).reshape(x.shape),
        np.ma.array,
        np.ndarray.tolist,
    ],
)
def test_an_array_that_kernels_cannot_read_is_converted(disguise):
    session, feeds = picking(), feeds_of()
    want = session.run(None, feeds)
    for _ in range(2):  # by Python, and then natively where that can be
        assert_same(session.run(None, feeds | {"x": disguise(feeds["x"])}), want)


@pytest.mark.parametrize(
    ("feeds", "cause"),
    [
        (feeds_of() | {"x": np.full((4, 3), 1e300)}, "float32 cannot hold"),
        (feeds_of() | {"x": normal(3, 4)}, "shape"),
        (feeds_of() | {"z": normal(1)}, "no input 'z'"),
        ({"x": normal(4, 3), "z": normal(2)}, "no input 'z'"),
    ],
)
def test_a_wrong_feed_after_right_ones_still_gets_its_error(feeds, cause):
    session = picking()
    session.run(None, feeds_of())
    with pytest.raises(dataflow.FeedError, match=cause):
        session.run(None, feeds)


def test_a_million_calls_leak_no_reference():
    session, failing = picking(), feeds_of() | {"index": np.array([7, 0])}
    calls = [feeds_of(5), feeds_of(), feeds_of(4, np.float64, np.int32), feeds_of(5)]
    calls[-1] = {name: value.tolist() for name, value in calls[-1].items()}
    watched = [np.dtype(np.float32), np.dtype(np.int64), np.ndarray, *calls, *failing.values()]
    watched += [value for feeds in calls for value in feeds.values()]
    watched += [*calls[-1]["x"], *calls[-1]["x"][0]]

    def call(rounds):
        for _ in range(rounds):
            for feeds in calls:
                session.run(None, feeds)
        for _ in range(20):
            with pytest.raises(dataflow.ExecutionError):
                session.run(None, failing)
        gc.collect()
        return [sys.getrefcount(one) for one in watched], sys.getrefcount(None)

    call(10)
    counts, nones = call(10)
    counts_after, nones_after = call(250_000)
    assert counts_after == counts and abs(nones_after - nones) < 100
    tracemalloc.start()
    try:
        call(2000)
        assert tracemalloc.get_traced_memory()[0] < 50_000
    finally:
        tracemalloc.stop()
