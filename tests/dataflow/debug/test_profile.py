import json

import numpy as np
import pytest

import dataflow
from dataflow.debug.profile.stopwatch import Stopwatch
from dataflow.debug.text import Page
from tests.support import assert_same, graph, model, node, normal, parsed

X = {"x": normal(16, 64)}


def layers(engine):
    nodes = [
        node("MatMul", "x w", "a", name="first"),
        node("Relu", "a", "b"),
        node("Softmax", "b", "c", name="softmax", axis=0),
        node("MatMul", "c w", "d", name="second"),
        node("Relu", "d"),
    ]
    return dataflow.InferenceSession(model(nodes, X, "y", {"w": normal(64, 64)}), engine=engine)


def test_nodes_and_operators_add_up(engine):
    profile = layers(engine).profile(X, runs=3)
    flops = 2 * 16 * 64 * 64
    assert [(one.position, one.name, one.engine, one.flops) for one in profile.nodes] == [
        (0, "first", engine, flops),
        (1, "softmax", engine, 0),
        (2, "second", engine, flops),
    ]
    assert {one.op_type: one.count for one in profile.operators} == {"MatMul+Relu": 2, "Softmax": 1}
    assert sum(one.share for one in profile.operators) == pytest.approx(1)
    assert profile.nodes[0].gflops == pytest.approx(flops / profile.nodes[0].seconds / 1e9)
    assert "GFLOP/s" in str(profile)


def test_a_timed_plan_is_still_one_native_call_and_the_sessions_own_is_untouched():
    session = layers("native")
    want = session.run(None, X)
    stopwatch = Stopwatch(session._main.request)
    assert_same(stopwatch.run([X["x"]]), want)
    assert all(action.is_native for action in stopwatch.stages[0].actions[:-1])
    assert len(session._main.planner.stages_at(0)[0].actions) == 3


@pytest.mark.parametrize(("condition", "taken"), [(True, "Exp"), (False, "Tanh")])
def test_it_follows_the_branch_taken_and_every_stage(engine, condition, taken):
    then, otherwise = (graph(node(op, "x", op), outputs=op) for op in ("Exp", "Tanh"))
    nodes = [
        node("If", "c", "a", then_branch=then, else_branch=otherwise),
        node("NonZero", "a", "places"),
        node("Neg", "places"),
    ]
    feeds = {**X, "c": np.array(condition)}
    profile = dataflow.InferenceSession(model(nodes, feeds), engine=engine).profile(feeds, runs=2)
    steps = [(one.position, one.op_type) for one in profile.nodes if one.op_type != "Copy"]
    assert steps == [(0, taken), (1, "CountNonZero"), (2, "NonZero"), (3, "Neg")]


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize(
    ("op_type", "shapes", "attributes", "multiply_adds"),
    [
        ("Gemm", [(5, 2), (5, 3)], {"transA": 1}, 2 * 5 * 3),
        ("Conv", [(1, 4, 6, 6), (8, 2, 3, 3)], {"group": 2}, 8 * 4 * 4 * 2 * 9),
        ("ConvTranspose", [(1, 4, 6, 6), (4, 2, 3, 3)], {}, 4 * 36 * 2 * 9),
        ("GRU", [(7, 1, 4), (1, 6, 4), (1, 6, 2)], {"hidden_size": 2}, 7 * 6 * (4 + 2)),
    ],
)
def test_arithmetic_is_counted(op_type, shapes, attributes, multiply_adds, optimize):
    feeds = {"x": normal(*shapes[0])}
    constants = {f"w{i}": normal(*shape) for i, shape in enumerate(shapes[1:])}
    one = node(op_type, " ".join(["x", *constants]), **attributes)
    session = dataflow.InferenceSession(model(one, feeds, "y", constants), optimize=optimize)
    assert sum(cost.flops for cost in session.profile(feeds, runs=1).nodes) == 2 * multiply_adds


def test_arithmetic_on_narrow_weights_is_counted():
    feeds = {"x": normal(3, 64, dtype=np.float16)}
    proto = model(node("MatMul", "x w"), feeds, "y", {"w": normal(64, 96, dtype=np.float16)})
    costs = dataflow.InferenceSession(proto).profile(feeds, runs=1).nodes
    assert sum(cost.flops for cost in costs) == 2 * 3 * 64 * 96


def test_the_chrome_trace_lays_the_nodes_end_to_end(tmp_path):
    layers("native").profile(X, runs=2).save_chrome_trace(tmp_path / "trace.json")
    first, second, _ = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert (first["ph"], first["args"]["name"], second["ts"]) == ("X", "first", first["dur"])


def scoped(name_by_metadata):
    nodes = []
    for n in range(4):
        for part, source, made in (("attention", f"x{n}", f"a{n}"), ("mlp", f"a{n}", f"x{n + 1}")):
            nodes.append(node("Softmax", source, made, name=f"/layers.{n}/{part}/Softmax"))
            if name_by_metadata:
                scopes = ["", f"layers.{n}", f"layers.{n}.{part}", "softmax"]
                nodes[-1].name = f"node_softmax_{len(nodes)}"
                nodes[-1].metadata_props.add(key="pkg.torch.onnx.name_scopes", value=repr(scopes))
    return dataflow.InferenceSession(model(nodes, {"x0": [16, 64]}, "x4"), engine="numpy")


@pytest.mark.parametrize("name_by_metadata", [False, True])
def test_modules_add_up_their_steps(name_by_metadata):
    session = scoped(name_by_metadata)
    profile = session.profile({"x0": X["x"]}, runs=2)
    modules = {one.name: one for one in profile.modules}
    assert len(modules) == 12 and modules["layers.1/mlp"].seconds == profile.nodes[3].seconds
    assert modules["layers.0"].seconds == pytest.approx(sum(x.seconds for x in profile.nodes[:2]))
    lines = profile.format(Page(), by="module").splitlines()
    assert lines[1].split()[:2] == ["layers.{0..3}", "8"] and lines[2].startswith("  ")
    assert "layers.3/mlp" in str(session)


def test_a_step_in_a_scan_counts_the_arithmetic_of_every_turn(engine):
    proto = parsed(
        """g (float[4, 32] h, float[50, 4, 32] xs) => (float[4, 32] last, float[50, 4, 32] ys) {
            last, ys = Scan(h, xs) <num_scan_inputs = 1, body = b (a, x) => (c, y) {
                p = MatMul(a, w)
                c = Add(p, x)
                y = Tanh(c)
            }>
        }""",
        w=normal(32, 32) / 32,
    )
    session = dataflow.InferenceSession(proto, engine=engine)
    nodes = session.profile(session.random_feeds(), runs=3).nodes
    assert sum(node.flops for node in nodes) == 50 * 2 * 4 * 32 * 32
    assert {node.position for node in nodes} == {0}


@pytest.mark.parametrize(("columns", "is_padding"), [(1, True), (256, False)])
def test_a_product_that_is_mostly_padding_is_named(columns, is_padding):
    proto = model(node("MatMul", "x w"), {"x": [500, 2]}, constants={"w": normal(2, columns)})
    session = dataflow.InferenceSession(proto, engine="native")
    profile = session.profile(session.random_feeds(), runs=3)
    assert (profile.nodes[0].padding > 0.5) == is_padding == ("padding" in str(profile))
