import tracemalloc

import numpy as np
import pytest

import dataflow
from tests.support import assert_same, graph, model, node, normal

ROWS = 2048  # of 1 KiB


def peak_of_a_run(proto, feeds, engine):
    """In units of the feed, counting all that the session holds."""
    dataflow.InferenceSession(proto, engine=engine).run(None, feeds)  # compiles the kernels
    session = dataflow.InferenceSession(proto, engine=engine)
    tracemalloc.start()
    try:
        session.run(None, feeds)
        return round(tracemalloc.get_traced_memory()[1] / (ROWS << 10))
    finally:
        tracemalloc.stop()


def test_a_large_feed_is_read_where_it_lies_and_the_result_written_once(engine):
    proto = model(node("Neg", "x"), {"x": ["n", 256]})
    assert peak_of_a_run(proto, {"x": normal(ROWS, 256)}, engine) == 1


def test_the_arms_of_an_if_write_the_result_itself(engine):
    arms = [graph(node(op_type, "x", op_type), outputs=op_type) for op_type in ("Neg", "Abs")]
    choice = node("If", "flag", then_branch=arms[0], else_branch=arms[1])
    proto = model(choice, {"x": ["n", 256], "flag": (bool, [])})
    assert peak_of_a_run(proto, {"x": normal(ROWS, 256), "flag": np.array(True)}, engine) == 1


def test_a_value_passes_a_barrier_without_a_copy(engine):
    nodes = [node("Neg", "x"), node("NonZero", "few", "found"), node("Neg", "found", "z")]
    proto = model(nodes, {"x": ["n", 256], "few": [3]}, "y z")
    assert peak_of_a_run(proto, {"x": normal(ROWS, 256), "few": normal(3)}, engine) == 1


@pytest.mark.parametrize("rows", [2, ROWS])
def test_results_share_memory_with_no_feed_and_no_other_result(rows, engine):
    nodes = [node("Neg", "x", "a"), node("Identity", "a", "b"), node("Flatten", "x", "c")]
    nodes += [node("NonZero", "w", "found"), node("Identity", "a", "d")]
    proto = model(nodes, {"x": ["n", 256], "w": [1]}, "a b c d x found")
    session = dataflow.InferenceSession(proto, engine=engine, optimize=False)
    feeds = {"x": normal(rows, 256), "w": normal(1)}
    arrays = [feeds["x"], *session.run(None, feeds), *session.run(None, feeds)]
    for position, one in enumerate(arrays):
        assert one.flags.writeable
        assert not any(np.shares_memory(one, other) for other in arrays[:position])


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_read_only_feed_is_not_taken_for_a_constant(dtype, engine):
    proto = model(node("Softmax", "x"), {"x": (dtype, ["n", 256])})
    session, memory = dataflow.InferenceSession(proto, engine=engine), np.zeros((ROWS, 256), dtype)
    feed = memory.view()
    feed.flags.writeable = False
    for column in range(3):
        memory[...] = 50 * (np.arange(256) == column)
        assert_same(session.run(None, {"x": feed}), [memory / 50])
