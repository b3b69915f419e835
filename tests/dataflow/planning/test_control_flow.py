import threading

import numpy as np
import pytest

import dataflow
from tensor_map.process.stopping import stopped_by
from tests.support import check, check_sizes, graph, model, node, normal

COUNT, FLAG = (np.int64, []), (bool, [])


def loop(nodes, carried, outputs, inputs, results):
    body = graph(nodes, {"i": COUNT, "go": FLAG} | carried, outputs)
    return node("Loop", inputs, results, body=body)


def filtering():
    nodes = [node("MatMul", "s w", "m"), node("Add", "m item", "a"), node("Tanh", "a", "t")]
    body = graph([*nodes, node("Mul", "t item", "o")], {"s": [None, 6], "item": [None, 6]}, "t o")
    scan = node("Scan", "h xs", "last y", body=body, num_scan_inputs=1)
    return model(scan, {"h": ["b", 6], "xs": ["n", "b", 6]}, "last y", {"w": normal(6, 6) / 3})


def test_a_scan_is_one_native_call_at_any_length():
    feeds = [
        {"h": normal(b, 6), "xs": normal(n, b, 6)} for n, b in [(3, 2), (5, 4), (40, 3), (1, 6)]
    ]
    check(filtering(), feeds[0], native=True)
    check_sizes(filtering(), feeds[:2], feeds[2:])


def test_a_loop_may_stop_early_and_swap_its_carried_values():
    nodes = [node("Add", "a b", "c"), node("Less", "c limit", "on"), node("Identity", "b", "d")]
    one = loop(nodes, {"a": COUNT, "b": COUNT}, "on d c", "n - one one", "x y")
    proto = model(one, {"n": COUNT, "limit": COUNT}, "x y", {"one": 1})
    trips = [(0, 9), (3, 999), (500, 999), (-4, 9)]
    check(proto, *({"n": np.array(n), "limit": np.array(limit)} for n, limit in trips), native=True)


def test_a_body_never_writes_over_what_it_reads_from_outside():
    nodes = [
        node("Neg", "outer", "turned"),
        node("Add", "a turned", "b"),
        node("Identity", "go", "on"),
    ]
    one = loop(nodes, {"a": [4]}, "on b", "n - x", "y")
    proto = model([node("Softmax", "x", "outer"), one], {"n": COUNT, "x": [4]})
    check(proto, {"n": np.array(5), "x": normal(4)}, native=True)


def test_the_counter_can_be_carried_and_scanned_for_a_count_that_is_fed():
    nodes = [node("Identity", name, f"{name}2") for name in ("go", "i", "before")]
    one = loop(nodes, {"before": COUNT}, "go2 i2 before2", "n - n", "last y")
    proto = model(one, {"n": COUNT}, "last y")
    feeds = [{"n": np.array(n)} for n in (3, 4, 9, 100)]
    check(proto, *feeds)
    check_sizes(proto, feeds[:2], feeds[2:])


def test_a_loop_whose_state_grows_plans_its_body_a_few_times():
    nodes = [node("Identity", "go", "on"), node("Concat", "a x", "b", axis=0)]
    proto = model(loop(nodes, {"a": [None]}, "on b", "n - x", "y"), {"n": COUNT, "x": [2]})
    feeds = [{"n": np.array(n), "x": normal(2)} for n in (4, 5, 300)]
    check_sizes(proto, feeds[:2], feeds[2:])


def test_a_failure_inside_a_loop_names_its_node(engine):
    nodes = [node("Identity", "go", "on"), node("Gather", "x i", "picked", name="pick")]
    proto = model(
        loop(nodes, {"a": []}, "on picked", "n - zero", "y"),
        {"n": COUNT, "x": [3]},
        constants={"zero": np.float32(0)},
    )
    session = dataflow.InferenceSession(proto, engine=engine)
    with pytest.raises(dataflow.ExecutionError, match=r"'pick'.*3"):
        session.run(None, {"n": 9, "x": normal(3)})
    assert session.run(None, {"n": 3, "x": normal(3)})[0] == normal(3)[2]


def test_profile_adds_up_the_iterations_of_each_step(engine):
    session = dataflow.InferenceSession(filtering(), engine=engine)
    steps = session.profile({"h": normal(1, 6), "xs": normal(50, 1, 6)}, runs=2).nodes
    assert any("MatMul" in one.op_type and one.position == 0 for one in steps)


@pytest.mark.parametrize("optimize", [True, False])
def test_another_thread_can_stop_an_endless_loop(engine, optimize):
    nodes = [node("Identity", "go", "on"), node("Neg", "a", "b")]
    proto = model(loop(nodes, {"a": [3]}, "on b", "n - x", "y"), {"n": COUNT, "x": [3]})
    session, stop = (
        dataflow.InferenceSession(proto, engine=engine, optimize=optimize),
        threading.Event(),
    )
    threading.Timer(0.1, stop.set).start()
    with stopped_by(stop.is_set), pytest.raises(dataflow.ExecutionError, match="stopped"):
        session.run(None, {"n": 2**62, "x": normal(3)})
