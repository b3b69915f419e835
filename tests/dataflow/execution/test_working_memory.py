import threading
import tracemalloc

import numpy as np
import pytest

import dataflow
from nodes import custom, registry
from tensor_map.memory.allocation import address_of
from tensor_map.memory.large_results import LARGE_RESULT_BYTES
from tensor_map.memory.working_memory import PATIENCE
from tests.support import normal, parsed

MIB = 1 << 20


def widening(engine, **options):
    """16 KiB of arena a row."""
    text = "g (float[n, 1] x) => (y) { a = MatMul(x, w)  b = Tanh(a)  y = MatMul(b, v) }"
    proto = parsed(text, w=normal(1, 4096), v=normal(4096, 1))
    return dataflow.InferenceSession(proto, engine=engine, **options)


def kept(session):
    return sum(len(workspace.memory.arena.block) for workspace in session._main._idle)


def test_a_request_that_is_too_large_leaves_small_ones_working(engine):
    session = widening(engine, memory_limit=8 * MIB)
    want = session.run(None, {"x": normal(20, 1)})
    with pytest.raises(dataflow.MemoryLimitError):
        session.run(None, {"x": normal(512, 1)})
    for rows in (400, 31, 20):
        got = session.run(None, {"x": normal(rows, 1)})
        assert kept(session) <= 8 * MIB
    np.testing.assert_array_equal(got, want)


def test_memory_that_has_long_been_unused_is_given_back(engine):
    session, small = widening(engine), {"x": normal(2, 1)}
    session.run(None, {"x": normal(500, 1)})
    for _ in range(PATIENCE - 1):
        session.run(None, small)
    assert kept(session) > 7 * MIB
    for _ in range(2):
        session.run(None, small)
    assert kept(session) < MIB


def test_without_an_arena_a_large_run_keeps_nothing(engine):
    options = dataflow.SessionOptions()
    options.enable_cpu_mem_arena = False
    session = widening(engine, sess_options=options)
    session.run(None, {"x": normal(500, 1)})
    assert kept(session) == 0


def test_the_workspaces_that_a_burst_left_are_dropped():
    session, feeds = widening("native"), {"x": normal(1, 1)}
    session._main._idle += [session._main.new_workspace() for _ in range(3)]
    for _ in range(10_000):
        session.run(None, feeds)
    assert len(session._main._idle) == 1


def test_the_limit_holds_while_a_scan_output_doubles(engine):
    text = """g (int64 n, float[1024] x) => (y) { y = Loop(, true) <body = b (int64 i, bool go)
        => (on, item) { on = Less(i, n)  item = Neg(x) }> }"""
    session = dataflow.InferenceSession(
        parsed(text, true=True), engine=engine, memory_limit=8 * MIB
    )
    session.run(None, {"n": np.array(3), "x": normal(1024)})
    tracemalloc.start()
    try:
        with pytest.raises(dataflow.MemoryLimitError, match="Loop"):
            session.run(None, {"n": np.array(10**6), "x": normal(1024)})
        assert tracemalloc.get_traced_memory()[1] < 8.5 * MIB
    finally:
        tracemalloc.stop()
    assert session.run(None, {"n": np.array(600), "x": normal(1024)})[0].shape == (601, 1024)


def test_terminate_stops_a_run_between_steps(engine):
    options, steps = dataflow.RunOptions(), []

    class Terminating(dataflow.Node):
        def determine_output_shape(self, x):
            return x

        def compute(self, x):
            steps.append(self.outputs[0])
            options.terminate = True
            return x

    text = "g (float[4] x) => (y) { a = own.Stop(x)  b = Softmax(a)  y = own.Stop(b) }"
    proto = parsed(text)
    proto.opset_import.add(domain="own", version=1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(registry, "_classes", dict(registry._classes))
        patch.setattr(custom, "_custom_classes", set())
        dataflow.register("Stop", domain="own")(Terminating)
        session = dataflow.InferenceSession(proto, engine=engine)
        with pytest.raises(dataflow.ExecutionError, match="terminate"):
            session.run(None, {"x": normal(4)}, options)
    assert steps == ["a"]


def test_overlapping_calls_of_a_bound_step_are_an_error(engine):
    text = """g (int64 n, float[4] x) => (y) { y = Loop(n, , x) <body = b (int64 i, bool go,
        float[4] a) => (on, c) { on = Identity(go)  c = Tanh(a) }> }"""
    session = dataflow.InferenceSession(parsed(text), engine=engine)
    step, errors = session.bind({"n": np.array(2**62), "x": normal(4)}), []

    def call():
        try:
            step()
        except dataflow.ExecutionError as error:
            errors.append(str(error))
            step.inputs["n"][...] = 0  # which ends the other's loop

    threads = [threading.Thread(target=call) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(errors) == 1 and "already running" in errors[0]
    step()


def test_a_bound_step_says_how_to_feed_it(engine):
    step = widening(engine).bind({"x": normal(1, 1)})
    with pytest.raises(TypeError, match=r"step.inputs\["):
        step({"x": normal(1, 1)})
    with pytest.raises(TypeError, match=r"step.inputs\['x'\]\[...\] ="):
        step.inputs["x"] = normal(1, 1)
    step.inputs["x"] *= 0
    assert step.inputs["x"] == 0


def test_a_large_result_is_written_over_only_when_nothing_reaches_it():
    proto = parsed("""g (float[1] x, int64[1] shape) => (float[n] y) { y = Expand(x, shape) }""")
    session, shape = dataflow.InferenceSession(proto), np.array([LARGE_RESULT_BYTES // 4])

    def filled(value):
        return session.run(None, {"x": np.float32([value]), "shape": shape})[0]

    kept = filled(1)[-3:]
    address = address_of(filled(2))
    again = filled(3)
    assert address_of(again) == address
    assert (filled(4)[0], again.min(), again.max(), kept.tolist()) == (4, 3, 3, [1, 1, 1])
