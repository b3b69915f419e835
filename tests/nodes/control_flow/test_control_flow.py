import itertools

import numpy as np
import pytest

import dataflow
from dataflow.graph.graph import Graph
from tests.support import check, declare, graph, model, node, normal

COUNT, FLAG = (np.int64, []), (np.bool_, [])
ANY = (np.float32, None)
TRUE, ONE = np.array(True), np.float32(1)


def loop(nodes, carried, results, inputs, outputs, going="going"):
    """The body reads `i`, `going` and the names in `carried`."""
    body = graph(
        [*nodes, node("Identity", going, "still_going")],
        {"i": COUNT, "going": FLAG} | carried,
        f"still_going {results}",
    )
    return node("Loop", inputs, outputs, body=body)


def branches(condition, then_node, else_node, outputs="y"):
    arms = [graph(one, outputs=one.output[0]) for one in (then_node, else_node)]
    return node("If", condition, outputs, then_branch=arms[0], else_branch=arms[1])


def trips(*counts, **feeds):
    return [{"n": np.array(count), **feeds} for count in counts]


def run(proto, feeds, **options):
    return dataflow.InferenceSession(proto, **options).run(None, feeds)


def test_if_with_arms_of_one_shape_is_native():
    one = branches("c", node("Relu", "x", "a"), node("Neg", "x", "b"))
    feeds = [{"c": np.array(c), "x": normal(2, 3)} for c in (True, False)]
    check(model(one, {"c": FLAG, "x": ["n", 3]}), *feeds, native=True)


def test_if_with_arms_of_different_ranks():
    one = branches("c", node("Relu", "x", "a"), node("ReduceSum", "x", "b", keepdims=0))
    feeds = [{"c": np.array(c), "x": normal(2, 3)} for c in (True, False)]
    check(model([one, node("Abs", "y", "z")], {"c": FLAG, "x": ["n", 3]}, "z"), *feeds)


def test_an_arm_that_does_not_fit_fails_only_if_it_is_taken(engine):
    one = branches("c", node("Relu", "x", "a"), node("MatMul", "x x", "b"))
    session = dataflow.InferenceSession(model(one, {"c": FLAG, "x": [2, 3]}), engine=engine)
    assert session.run(None, {"c": TRUE, "x": normal(2, 3)})[0].shape == (2, 3)
    with pytest.raises(dataflow.DataflowError, match="MatMul"):
        session.run(None, {"c": np.array(False), "x": normal(2, 3)})


def test_carried_values_change_at_once_and_scan_outputs_keep_each_iteration():
    nodes = [node("Identity", "b", "a2"), node("Add", "a b", "b2"), node("Mul", "a x", "item")]
    one = loop(nodes, {"a": [3], "b": [3]}, "a2 b2 item", "n - x w", "y z items")
    proto = model(one, {"n": COUNT, "x": [3], "w": [3]}, "y z items")
    check(proto, *trips(1, 5, 2, x=normal(3), w=normal(3, seed=1)))


@pytest.mark.parametrize("count", [0, -3])
def test_no_iteration_gives_the_initial_values_and_empty_scans(count):
    nodes = [node("Neg", "a", "a2"), node("Transpose", "a", "item")]
    one = loop(nodes, {"a": ANY}, "a2 item", "n - x", "y items")
    proto, x = model(one, {"n": COUNT, "x": ["rows", 3]}, "y items"), normal(2, 3)
    check(proto, *trips(count, x=x), want=[x, np.zeros((0, 3, 2), np.float32)])


@pytest.mark.parametrize("inputs", ["- go x", "n go x", "n - x"])
def test_the_body_ends_the_loop(inputs):
    nodes = [node("Add", "a one", "a2"), node("Less", "a2 four", "small"), node("Neg", "i", "item")]
    one = loop(nodes, {"a": []}, "a2 item", inputs, "y items", "small")
    constants = {"one": ONE, "four": 4 * ONE}
    proto = model(one, {"n": COUNT, "go": FLAG, "x": []}, "y items", constants)
    check(proto, *trips(2, 9, go=TRUE, x=np.array(0, np.float32)))


def test_a_carried_value_may_grow():
    nodes = [node("Concat", "a x", "a2", axis=0), node("Shape", "a", "size")]
    one = loop(nodes, {"a": ANY}, "a2 size", "n - x", "y sizes")
    proto = model([one, node("Shape", "y", "last")], {"n": COUNT, "x": [2, 3]}, "y sizes last")
    session = check(proto, *trips(1, 4, x=normal(2, 3)))
    assert repr(session.graph.specs["y"]) == "float32[?,3]"


@pytest.mark.parametrize("count", [3, 12])
def test_a_change_of_shape_that_takes_many_iterations_to_arrive(count):
    names = [f"a{index}" for index in range(count)]
    nodes = [node("Identity", a, f"{b}'") for a, b in itertools.pairwise(names)]
    nodes += [node("Concat", "a0 x", "a0'", axis=0), node("Shape", names[-1], "size")]
    results = " ".join(f"{name}'" for name in names)
    outputs = results.replace("'", "_last") + " sizes"
    one = loop(nodes, dict.fromkeys(names, ANY), f"{results} size", "n -" + " x" * count, outputs)
    check(model(one, {"n": COUNT, "x": [2]}, outputs), *trips(count + 3, x=normal(2)))


def test_a_carried_value_may_change_rank():
    one = loop([node("Unsqueeze", "a zero", "a2")], {"a": ANY}, "a2", "n - x", "y")
    proto, x = model(one, {"n": COUNT, "x": [2]}, constants={"zero": [0]}), normal(2)
    check(proto, *trips(3, x=x), want=[x.reshape(1, 1, 1, 2)])


def test_a_constant_initial_value_is_not_folded_into_the_body():
    one = loop([node("Add", "a a", "a2")], {"a": []}, "a2", "n - one", "y")
    check(model(one, {"n": COUNT}, constants={"one": ONE}), *trips(0, 5))


def test_a_fixed_trip_count_sizes_the_scan_outputs():
    one = loop([node("Mul", "x x", "item")], {}, "item", "three yes", "y")
    proto = model(one, {"x": ["batch"]}, constants={"three": 3, "yes": TRUE})
    assert repr(check(proto, {"x": normal(2)}).graph.specs["y"]) == "float32[3,batch]"


def test_a_body_may_declare_its_counter_as_a_vector():
    nodes = [node("Identity", "going", "on"), node("Concat", "i i", "item", axis=0)]
    body = graph(nodes, {"i": (np.int64, [1]), "going": (np.bool_, [1])}, "on item")
    check(model(node("Loop", "n -", body=body), {"n": COUNT}), *trips(3))


def test_nested_subgraphs_read_outer_values():
    choose = branches("odd", node("Add", "a early", "up"), node("Mul", "a w", "down"), "a2")
    nodes = [node("Mod", "i two", "rest"), node("Cast", "rest", "odd", to=9), choose]
    nodes = [node("Exp", "x", "early"), loop(nodes, {"a": ANY}, "a2", "n - x", "y")]
    proto = model(nodes, {"n": COUNT, "x": ["size"]}, constants={"two": 2, "w": normal(1)})
    check(proto, *trips(0, 5, x=normal(3)), *trips(2, x=normal(4)))


@pytest.mark.unguarded
@pytest.mark.parametrize("combine", ["Add", "Concat"])
def test_outer_values_stay_whole_through_a_loop_and_are_fresh_on_each_run(combine):
    options = {"axis": 0} if combine == "Concat" else {}
    nodes = [
        node("Neg", "x", "negative"),
        node("Gather", "negative i", "row"),
        node(combine, "a row", "a2", **options),
    ]
    one = loop(nodes, {"a": ANY}, "a2", "n - first", "y")
    proto = model(one, {"n": COUNT, "x": [4, 3]}, constants={"first": normal(3)})
    check(proto, *trips(4, x=normal(4, 3)), *trips(4, x=normal(4, 3, seed=1)))


def test_shape_passes_are_not_exponential_in_nesting(monkeypatch):
    depth, passes = 14, []
    inner = node("Concat", f"a{depth} x", f"y{depth}", axis=0)
    for level in range(depth, 0, -1):
        carried = {f"a{level}": ANY, f"b{level}": ANY}
        nodes = [inner, node("Concat", f"b{level} x", f"c{level}", axis=0)]
        outer = (f"n - a{level - 1} x", f"y{level - 1} unused{level}")
        inner = loop(nodes, carried, f"y{level} c{level}", *outer)
    determine = Graph.determine_output_shapes

    def counting(self, inputs):
        passes.append(self)
        assert len(passes) < 2**depth
        return determine(self, inputs)

    monkeypatch.setattr(Graph, "determine_output_shapes", counting)
    proto = model(inner, {"n": COUNT, "a0": [1], "x": [2]}, "y0")
    assert run(proto, {"n": np.array(1), "a0": normal(1), "x": normal(2)})[0].shape == (3,)


@pytest.mark.parametrize(("size", "limit"), [(1000, "n"), (1000, "-")])
def test_endless_scan_outputs_meet_the_memory_limit(size, limit):
    one = loop([node("Neg", "x", "item")], {}, "item", f"{limit} -", "y")
    with pytest.raises(dataflow.DataflowError, match=r"Loop.*memory limit"):
        proto = model(one, {"n": COUNT, "x": [size]})
        run(proto, *trips(10**5, x=normal(size)), memory_limit=1 << 20)


def test_a_scan_output_that_changes_shape_is_an_error(engine):
    nodes = [node("Concat", "a x", "a2", axis=0), node("Neg", "a", "item")]
    proto = model(loop(nodes, {"a": ANY}, "a2 item", "n - x", "z y"), {"n": COUNT, "x": [2]})
    with pytest.raises(dataflow.DataflowError, match=r"from float32\[2\] to float32\[4\]"):
        run(proto, *trips(2, x=normal(2)), engine=engine)


def running_sum(inputs="x", item_shape=None, **attributes):
    nodes = [node("Add", "total a", "next"), node("Mul", "next b", "item")]
    body = graph(nodes, dict.fromkeys(["total", "a", "b"], (np.float32, item_shape)), "next item")
    for output in body.output:
        output.CopyFrom(declare(output.name, (np.float32, item_shape)))
    return node("Scan", inputs, "last y", body=body, num_scan_inputs=2, **attributes)


@pytest.mark.parametrize("opset", [11, 21])
@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"scan_input_directions": [1, 0], "scan_output_directions": [1]},
        {"scan_input_axes": [1, -2], "scan_output_axes": [-1]},
    ],
    ids=str,
)
def test_scan_axes_and_directions(opset, attributes):
    feeds = {"first": normal(3, 2), "x": normal(3, 3, 2), "w": normal(3, 3, 2, seed=1)}
    proto = model(running_sum("first x w", [3, 2], **attributes), feeds, "last y", opset=opset)
    check(proto, feeds)


def test_scan_of_nothing():
    one = running_sum("first x x", scan_output_axes=[1])
    proto, first = model(one, {"first": [2], "x": ["steps", 2]}, "last y"), normal(2)
    session = check(proto, {"first": first, "x": normal(0, 2)}, want=[first, normal(2, 0)])
    assert repr(session.graph.specs["y"]) == "float32[2,steps]"


def test_scan_of_opset_8_has_a_batch_and_lengths():
    feeds = {"lengths": np.array([4, 1, 3]), "first": normal(3, 2), "x": normal(3, 4, 2)}
    one = running_sum("lengths first x x", [2], directions=[0, 1])
    check(model(one, feeds, "last y", opset=8), feeds)


def test_scan_inputs_of_different_lengths_are_an_error(engine):
    proto = model(running_sum("first x w"), {"first": [], "x": ["a"], "w": ["b"]})
    with pytest.raises(dataflow.DataflowError, match="lengths differ: 2 and 3"):
        run(proto, {"first": normal(), "x": normal(2), "w": normal(3)}, engine=engine)


@pytest.mark.parametrize(
    ("one", "message"),
    [
        (loop([], {"a": ANY}, "a", "n - x x", "y"), "body has 3 inputs; expected 4"),
        (loop([], {"a": ANY}, "a", "n - x", "y z"), "body has 2 outputs; expected 3"),
        (loop([], {"a": ANY}, "a", "x - x", "y"), "takes int64"),
        (loop([], {"a": ANY}, "a", "n - x", "y", "a"), "expected one bool"),
        (running_sum("x x x", scan_input_axes=[0]), "has 1 entries; expected 2"),
        (running_sum("x x x", scan_input_axes=[0, 1]), "axis 1 is out of range"),
        (running_sum("x"), "num_scan_inputs is 2"),
        (branches("x", node("Neg", "x", "a"), node("Neg", "x", "b")), "takes bool"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_malformed_nodes_are_named(one, message):
    with pytest.raises(dataflow.DataflowError, match=f"{one.op_type} node.*{message}"):
        run(model(one, {"n": COUNT, "x": [2]}), *trips(1, x=normal(2)))


def test_flex_attention_modifiers_read_outer_values():
    change = graph(node("Add", "scores bias", "biased"), {"scores": ANY}, "biased")
    one = node("FlexAttention", "q k k", domain="ai.onnx.preview", score_mod=change, scale=0.5)
    feeds = {"q": normal(2, 4, 3, 5), "k": normal(2, 1, 6, 5), "bias": normal(3, 6)}
    powers = np.exp(feeds["q"] @ feeds["k"].swapaxes(2, 3) / 2 + feeds["bias"])
    want = powers / powers.sum(3, keepdims=True) @ feeds["k"]
    check(model(one, feeds, domains={"ai.onnx.preview": 1}), feeds, want=[want])
