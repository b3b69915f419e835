import gc
import sys
import tracemalloc
import weakref

import numpy as np
import pytest

import dataflow
from dataflow.planning import planner
from dataflow.steady_state import NotSteadyError, steady_state
from nodes import custom, registry
from tests.support import assert_same, bert_feeds, check_sizes, graph, model, node, normal


def layers():
    nodes = [node("MatMul", "x w", "a"), node("Add", "a bias", "b"), node("Softmax", "b")]
    return model(nodes, {"x": ["b", "n", 8]}, constants={"w": normal(8, 20), "bias": normal(20)})


def test_a_new_shape_neither_plans_nor_compiles():
    shapes = [(2, 3), (3, 5), (8, 8), (20, 20), (1, 7), (2, 1), (1, 1), (60, 100), (2, 2)]
    feeds = [{"x": normal(*shape, 8)} for shape in shapes]
    check_sizes(layers(), feeds[:2], feeds[2:], threads=2)


def test_the_switch_names_the_guard_that_fails(engine):
    session = dataflow.InferenceSession(layers(), engine=engine)
    for rows in (2, 3):
        session.run(None, {"x": normal(rows, 4, 8)})
    with steady_state(), pytest.raises(NotSteadyError, match=r"planning.*guard of the inputs"):
        session.run(None, {"x": normal(0, 4, 8)})


def test_minilm_serves_every_length_from_one_template(minilm):
    session = dataflow.InferenceSession(minilm, engine="native", threads=1)
    for lengths in [(5, 3), (9, 4, 7)]:
        session.run(None, bert_feeds(*lengths))
    for lengths in [(64, 2), (12,) * 12, (33, 33, 1), (2, 2)]:
        with steady_state():
            got = session.run(None, bert_feeds(*lengths))
        step = session.bind(bert_feeds(*lengths))
        step()
        assert_same(got, list(step.outputs.values()))


def test_sizes_that_come_from_shape_reach_kernels_and_outputs():
    nodes = [
        node("Shape", "x", "length", end=1),
        node("Slice", "table zero length", "rows"),
        node("Add", "x rows", "moved"),
        node("Cast", "length", "narrow", to=6),
        node("Cast", "narrow", "count", to=1),
        node("Div", "moved count"),
    ]
    proto = model(nodes, {"x": ["n", 4]}, "y length narrow", {"table": normal(99, 4), "zero": [0]})
    feeds = [{"x": normal(n, 4)} for n in (3, 5, 4, 98, 2)]
    check_sizes(proto, feeds[:2], feeds[2:])


def test_a_stage_after_a_size_from_data_is_a_template_too():
    nodes = [node("Compress", "x keep", "kept", axis=0), node("MatMul", "kept w")]
    proto = model(nodes, {"x": [40, 8], "keep": (bool, [40])}, constants={"w": normal(8, 3)})
    feeds = [{"x": normal(40, 8), "keep": np.arange(40) < n} for n in (5, 9, 2, 40, 8, 17)]
    check_sizes(proto, feeds[:2], feeds[2:])


def test_a_size_that_a_node_computes_is_read_by_the_next_stage():
    nodes = [
        node("ReduceSum", "durations", "total", keepdims=0),
        node("Range", "zero total one", "frames"),
        node("Neg", "frames"),
    ]
    proto = model(nodes, {"durations": (np.int64, ["n"])}, constants={"zero": 0, "one": 1})
    feeds = [{"durations": np.arange(n)} for n in (3, 4, 9, 30, 5)]
    session = check_sizes(proto, feeds[:2], feeds[2:])
    assert session.show(feeds[0]).to_dict()["totals"]["kinds"].keys() <= {"native"}


def merged_decoder():
    first = graph(node("Tanh", "x", "fresh"), outputs="fresh")
    later = [node("Tanh", "x", "new", name="inside"), node("Concat", "past new", "grown", axis=0)]
    choice = node("If", "has_past", then_branch=graph(later, outputs="grown"), else_branch=first)
    return model(choice, {"x": [1, 4], "past": ["n", 4], "has_past": (bool, [1])})


def decoding(length):
    return {"x": normal(1, 4), "past": normal(length, 4), "has_past": np.array([length > 0])}


def test_an_if_on_a_feed_is_planned_in_place_and_profiled_inside():
    feeds = [decoding(length) for length in (0, 2, 0, 3, 4, 50, 0, 1)]
    session = check_sizes(merged_decoder(), feeds[:3], feeds[3:])
    steps = session.profile(decoding(3), runs=1).nodes
    assert [(one.position, one.op_type) for one in steps] == [(0, "Tanh"), (0, "Concat")]


@pytest.fixture
def halving(monkeypatch):
    monkeypatch.setattr(registry, "_classes", dict(registry._classes))
    monkeypatch.setattr(custom, "_custom_classes", set())

    @dataflow.register("Halve", domain="own")
    class Halve(dataflow.Node):
        def determine_output_shape(self, x):
            (rows,) = x.shape
            return x.with_shape([len(range(0, rows, 2)) if type(rows) is int else (rows + 1) // 2])

        def compute(self, x):
            return x[::2].copy()

    nodes = [node("Halve", "x", "half", domain="own", name="<b>mine"), node("Neg", "half")]
    return model(nodes, {"x": ["n"]}, domains={"own": 1})


def test_show_and_profile_name_the_node_that_makes_new_sizes_plan_again(halving, engine):
    session, feeds = dataflow.InferenceSession(halving, engine=engine), {"x": normal(6)}
    for report in (
        session.show(feeds),
        session.show(dims={"n": 6}),
        session.profile(feeds, runs=1),
    ):
        assert "planned again, because of Halve node '<b>mine'" in " ".join(str(report).split())
    assert "<b>" not in session.show(feeds)._repr_html_()
    assert "planned again" not in str(dataflow.InferenceSession(layers()).show(dims={"n": 6}))


def test_plans_that_cannot_be_shared_do_not_pile_up(halving, monkeypatch):
    monkeypatch.setattr(planner, "PLAN_BUDGET", 50_000)
    session = dataflow.InferenceSession(halving)
    for size in range(1, 100):
        assert_same(session.run(None, {"x": normal(size)}), [-normal(size)[::2]])
    assert len(session._main.planner.stages_at(0)) < 20


def test_near_the_limit_the_layout_is_exact(engine):
    nodes = [node("Softmax", "x", "a"), node("Softmax", "a", "b"), node("ReduceSum", "b")]
    proto = model(nodes, {"x": ["n", 256]})
    session = dataflow.InferenceSession(proto, engine=engine, memory_limit=800 << 10)
    for rows in (2, 3, 4, 100, 130):  # the last needs 650 KiB at most, and more with room to grow
        assert session.run(None, {"x": normal(rows, 256)})[0].item() == pytest.approx(rows, 1e-4)


def test_many_shapes_leave_nothing_behind_and_no_work_for_the_collector(engine):
    session = dataflow.InferenceSession(layers(), engine=engine, threads=1)
    x = normal(1, 600, 8)
    for length in (600, *range(2, 30)):
        session.run(None, {"x": x[:, :length]})
    gc.collect()
    gc.disable()
    tracemalloc.start()
    try:
        for length in range(30, 600):
            session.run(None, {"x": x[:, :length]})
        assert tracemalloc.get_traced_memory()[0] < 400_000
        assert gc.collect() == 0
    finally:
        tracemalloc.stop()
        gc.enable()


def test_no_plan_keeps_a_feed_or_a_result(engine):
    nodes = [node("SequenceConstruct", "x", "listed"), node("Concat", "text text", axis=0)]
    proto = model(nodes, {"x": ["n"], "text": (object, [1])}, "listed y")
    session = dataflow.InferenceSession(proto, engine=engine)
    word = "".join(["pass", "word"])
    feeds = {"x": normal(3), "text": np.array([word], object)}
    references = sys.getrefcount(word)
    for _ in range(3):
        listed, _ = session.run(None, feeds)
    watched = [weakref.ref(feeds["x"]), weakref.ref(listed[0])]
    del listed, _, feeds["x"]
    assert [one() for one in watched] == [None, None]
    assert sys.getrefcount(word) == references
