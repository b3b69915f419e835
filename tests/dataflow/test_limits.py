import signal
import sys
import threading
import tracemalloc

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import dataflow
from dataflow.loading.graphs import DEEPEST_NESTING
from tensor_map.memory import layout
from tensor_map.memory.allocation import process_memory
from tests.scaling import chain, fan
from tests.support import OPSET, assert_same, graph, model, node, normal

MIB = 1 << 20


def filled(shape, name="fill"):
    nodes = [node("ConstantOfShape", "shape", "zeros", name=name), node("Add", "zeros x")]
    return model(nodes, {"x": [1]}, constants={"shape": shape})


def sparse_weights(count):
    proto = model(node("Sum", " ".join(f"w{i}" for i in range(count))))
    for i in range(count):
        one, at = (
            numpy_helper.from_array(normal(1), f"w{i}"),
            numpy_helper.from_array(np.int64([0])),
        )
        proto.graph.sparse_initializer.append(helper.make_sparse_tensor(one, at, [MIB // 4]))
    return proto


def many_folds(count):
    nodes = [node("ConstantOfShape", "shape", f"c{i}", value=np.float32([i])) for i in range(count)]
    nodes.append(node("Sum", " ".join(["x", *(f"c{i}" for i in range(count))])))
    return model(nodes, {"x": [1]}, constants={"shape": [MIB // 4]})


def many_outputs(count):
    nodes = [node("Expand", "x shape", "wide")]
    nodes += [node("Add", f"wide c{i}", f"y{i}") for i in range(count)]
    constants = {f"c{i}": np.float32(i) for i in range(count)} | {"shape": [MIB // 4]}
    return model(nodes, {"x": [1]}, " ".join(f"y{i}" for i in range(count)), constants)


@pytest.mark.parametrize(
    ("proto", "cause"),
    [
        (filled([16, MIB]), r"'fill'.*64.0 MiB, over the memory limit of 4.0 MiB"),
        (filled([2**62, 2**62]), "'fill'.*PiB"),
        (sparse_weights(100), "'w3'.*with the tensors before it"),
        (many_outputs(100), "the arena .* over the memory limit"),
        (many_folds(100), "the arena .* over the memory limit"),
    ],
    ids=["output", "absurd output", "weights", "arena", "folds"],
)
def test_the_memory_limit_is_checked_before_anything_is_allocated(proto, cause, engine):
    dataflow.InferenceSession(many_outputs(2), engine=engine).run(None, {"x": [1]})  # compiles
    tracemalloc.start()
    try:
        with pytest.raises(dataflow.MemoryLimitError, match=cause):
            dataflow.InferenceSession(proto, engine=engine, memory_limit=4 * MIB).run(
                None, {"x": [1]}
            )
        assert tracemalloc.get_traced_memory()[1] < 32 * MIB
    finally:
        tracemalloc.stop()


def test_the_default_limit_is_what_the_process_can_have(engine):
    session = dataflow.InferenceSession(filled([process_memory() // 4 + 1]), engine=engine)
    with pytest.raises(dataflow.MemoryLimitError, match="'fill'"):
        session.run(None, {"x": [1]})


def test_memory_that_the_system_refuses_is_our_error_too(engine):
    session = dataflow.InferenceSession(filled([2**58]), engine=engine, memory_limit=sys.maxsize)
    with pytest.raises(dataflow.MemoryLimitError, match="system"):
        session.run(None, {"x": [1]})


def test_a_size_from_a_feed_meets_the_limit_and_the_session_goes_on(engine):
    ranging = node("Range", "zero count one", name="positions")
    proto = model(ranging, {"count": (np.int64, [])}, constants={"zero": 0, "one": 1})
    session = dataflow.InferenceSession(proto, engine=engine)
    for _ in range(2):
        with pytest.raises(dataflow.MemoryLimitError, match="'positions'"):
            session.run(None, {"count": 1_700_000_000_000_000})
        assert_same(session.run(None, {"count": 3}), [np.arange(3)])


def test_the_values_that_earlier_stages_made_count_too(engine):
    nodes = [node("Compress", f"y{i} all", f"y{i + 1}") for i in range(8)]
    nodes.append(node("Sum", " ".join(f"y{i}" for i in range(9))))
    proto = model(nodes, {"y0": ["n"], "all": (bool, ["n"])})
    session = dataflow.InferenceSession(proto, engine=engine, memory_limit=4 * MIB)
    with pytest.raises(dataflow.MemoryLimitError, match="arena"):
        session.run(None, {"y0": normal(MIB // 4), "all": np.ones(MIB // 4, bool)})


def test_ever_new_sizes_in_a_late_stage_do_not_pile_up():
    nodes = [node("NonZero", "one", "a"), node("NonZero", "x", "b"), node("Add", "a b")]
    session = dataflow.InferenceSession(model(nodes, {"one": [1], "x": [200]}))
    for count in range(200, 0, -1):
        got = session.run(None, {"one": [1], "x": np.arange(200) < count})
        assert_same(got, [np.arange(count)[None]])
    assert sum(len(session._main.planner.stages_at(place)) for place in range(9)) < 9


@pytest.mark.parametrize(
    "options",
    [{"threads": -1}, {"threads": 1.5}, {"memory_limit": "1 GB"}, {"engine": "gpu"}],
)
def test_settings_that_mean_nothing_are_refused(options):
    with pytest.raises(dataflow.FeedError, match=next(iter(options))):
        dataflow.InferenceSession(filled([1]), **options)


def nested(op_type, depth):
    """Negates x at the bottom."""
    inner = node("Neg", "x", "v0")
    for level in range(depth):
        made, out = f"v{level}", f"v{level + 1}"
        if op_type == "If":
            skip = graph(node("Identity", "x", f"e{level}"), outputs=f"e{level}")
            inner = node("If", "go", out, then_branch=graph(inner, outputs=made), else_branch=skip)
        else:
            body = graph(inner, outputs=f"go {made}")
            for name in ("count", "condition", "carried"):
                body.input.add(name=f"{name}{level}")
            inner = node("Loop", "once go x", out, body=body)
    return model(inner, {"x": [3], "go": (bool, [])}, f"v{depth}", {"once": 1})


def calling(depth, calls=1, bottom="Neg"):
    def call(name, *ends):
        return node(name, *ends, domain="" if name == "Neg" else "own")

    names = [*(f"F{level}" for level in range(depth)), bottom]
    opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid("own", 1)]
    functions = []
    for name, callee in zip(names, names[1:], strict=False):  # noqa: RUF007
        body = [call(callee, f"p{i}", f"p{i + 1}") for i in range(calls)]
        functions.append(helper.make_function("own", name, ["p0"], [f"p{calls}"], body, opsets))
    return model(call("F0", "x"), {"x": [3]}, domains={"own": 1}, functions=functions)


@pytest.mark.parametrize("op_type", ["If", "Loop"])
def test_deeply_nested_subgraphs_run(op_type, engine):
    session = dataflow.InferenceSession(nested(op_type, 30).SerializeToString(), engine=engine)
    assert_same(session.run(None, {"x": normal(3), "go": True}), [-normal(3)])


def test_subgraphs_that_nest_too_deep_are_refused():
    proto = model([], {"x": [3], "go": (bool, [])})
    body = proto.graph
    for _ in range(200):
        inner = body.node.add(op_type="If", input=["go"], output=["y"])
        body = inner.attribute.add(name="then_branch", type=helper.AttributeProto.GRAPH).g
    for source in (proto, proto.SerializeToString()):
        with pytest.raises(dataflow.ModelError, match=r"nest .*deep"):
            dataflow.InferenceSession(source)


def test_functions_nest_up_to_the_limit():
    session = dataflow.InferenceSession(calling(DEEPEST_NESTING))
    assert_same(session.run(None, {"x": normal(3)}), [-normal(3)])


@pytest.mark.parametrize(
    ("proto", "cause"),
    [
        (calling(DEEPEST_NESTING + 1), "nest more than 32 deep"),
        (calling(2, bottom="F0"), "calls itself"),
        (calling(30, calls=2), "more than 1,000,000 nodes"),
    ],
    ids=["deep", "recursive", "exponential"],
)
def test_functions_beyond_the_limits_are_refused(proto, cause):
    with pytest.raises(dataflow.ModelError, match=cause):
        dataflow.InferenceSession(proto)


def test_ctrl_c_stops_an_endless_loop_and_the_session_goes_on(engine):
    body = graph(
        node("Neg", "value", "next"), {"i": (np.int64, []), "go": (bool, []), "value": [3]}
    )
    body.ClearField("output")
    body.output.add(name="go")
    body.output.append(helper.make_tensor_value_info("next", TensorProto.FLOAT, [3]))
    proto = model(node("Loop", "count - x", body=body), {"count": (np.int64, []), "x": [3]})
    session = dataflow.InferenceSession(proto, engine=engine)
    step = session.bind({"count": 1, "x": normal(3)})
    step.inputs["count"][...] = 2**62
    for endless in (step, lambda: session.run(None, {"count": 2**62, "x": normal(3)})):
        earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            with pytest.raises(KeyboardInterrupt):
                threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
                endless()
        finally:
            signal.signal(signal.SIGINT, earlier)
    step.inputs["count"][...] = 3
    step()
    assert_same(step.outputs["y"], -normal(3))
    assert_same(session.run(None, {"count": 3, "x": normal(3)}), [-normal(3)])


def lines_run(proto):
    """A measure of work that, unlike time, is the same on every machine."""
    count = 0

    def trace(*_):
        nonlocal count
        count += 1
        return trace

    earlier = sys.gettrace()
    sys.settrace(trace)
    try:
        dataflow.InferenceSession(proto).run(None, {"v0": normal(2, 8)})
    finally:
        sys.settrace(earlier)
    return count


@pytest.mark.parametrize(
    "build",
    [
        chain,
        lambda count: chain(count, ("Unique", "Neg")),
        lambda count: fan(count, axis=0),
        lambda count: fan(count, "Sum"),
    ],
    ids=["chain", "stages", "concatenation", "sum"],
)
def test_loading_and_planning_take_linear_work(build, monkeypatch):
    monkeypatch.setattr(layout, "_MOST_FOR_LARGEST_FIRST", 0)  # as for all large graphs
    lines_run(build(100))  # compiles the kernels
    assert lines_run(build(400)) < 4.4 * lines_run(build(100))
