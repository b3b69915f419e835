import json
import re

import numpy as np
import pytest

import dataflow
from dataflow.debug.text import Page, shorten
from tests.support import graph, model, node, normal

HOSTILE = 'a\x1b[31m\n"\\<script>&'


def forked(engine="native"):
    nodes = [
        node("MatMul", "x w", "product", name="project"),
        node("Relu", "product", "hidden", name="relu"),
        node("Flatten", "hidden", "flat", name="flatten", axis=0),
        node("Softmax", "hidden", "weights", name="softmax"),
        node("Exp", "weights", "grown", name="grow"),
        node("NonZero", "grown", "places", name="find"),
        node("Neg", "places", name="negate"),
    ]
    proto = model(nodes, {"x": ["rows", 4]}, "y flat", {"w": normal(4, 8)})
    return dataflow.InferenceSession(proto, engine=engine)


def branching(name="choose"):
    then, otherwise = (graph(node(op, "x", op), outputs=op) for op in ("Sin", "Cos"))
    choice = node("If", "c", name=name, then_branch=then, else_branch=otherwise)
    return dataflow.InferenceSession(model(choice, {"x": ["n"], "c": (bool, [])}))


def plans(chain):
    return {one["name"]: one["plan"] for one in chain.to_dict()["nodes"]}


def test_a_line_has_position_operator_name_values_and_successors():
    lines = forked().show(raw=True).format(Page(200)).splitlines()
    assert lines[0] == "inputs   x float32[rows,4]"
    assert re.split(" {2,}", lines[4]) == [
        *("1", "Relu", "relu"),
        *("product float32[rows,8]", "hidden float32[rows,8]", "2 3"),
    ]


def test_sizes_add_the_plan_up_to_the_first_size_from_data():
    chain = forked().show(dims={"ro": 3})
    found = plans(chain)
    kinds = [found[name]["kind"] for name in ("project", "flatten", "find", "negate")]
    assert kinds == ["native", "view", "sized by data", "not planned yet"]
    assert found["flatten"]["offsets"] == found["project"]["offsets"]
    assert not found["flatten"]["in_place"]
    assert "replaces MatMul project, Relu relu" in str(chain)
    assert "[3,8]" in str(chain) and "give feeds" in str(chain)


def test_a_node_that_writes_over_its_input_is_marked():
    nodes = [node("Softmax", "x", "a"), node("Exp", "a", "b", name="grow"), node("Softmax", "b")]
    chain = dataflow.InferenceSession(model(nodes, {"x": [3, 4]})).show(dims={})
    assert plans(chain)["grow"]["in_place"]


def test_a_numpy_step_says_why():
    nodes = [node("GlobalLpPool", "x", "a", name="pool"), node("CumSum", "a axis", name="sums")]
    proto = model(nodes, {"x": [2, 3, 3], "axis": np.array(0)})
    chain = dataflow.InferenceSession(proto, engine="native").show(dims={})
    whys = {name: plan["why"] for name, plan in plans(chain).items()}
    assert whys == {
        "pool": "there is no kernel for GlobalLpPool",
        "sums": "its axis is not a constant",
    }
    assert "because there is no kernel for GlobalLpPool" in str(chain)


def test_feeds_plan_every_stage(engine):
    chain = forked(engine).show({"x": normal(3, 4)}, raw=True)
    assert [plans(chain)[name]["kind"] for name in ("relu", "negate")] == [engine] * 2
    assert chain.to_dict()["nodes"][-1]["outputs"] == [{"name": "y", "type": "int64[2,24]"}]
    assert chain.to_dict()["totals"]["stages"] == 2


def test_subgraphs_are_indented():
    text = str(branching())
    assert re.search(r"\n +then_branch takes x float32\[n\]\n +0 Sin", text)
    inner = branching().show(dims={"n": 5}).to_dict()["nodes"][0]["subgraphs"]["else_branch"]
    assert inner["nodes"][0]["outputs"][0]["type"] == "float32[5]"


def test_text_from_the_model_stays_text():
    session = branching(HOSTILE)
    chain = session.show()
    assert all(line.isprintable() for line in str(chain).splitlines())
    assert r"a\x1b[31m\n" in str(chain)
    assert "<script>" not in session._repr_html_() and "&lt;script&gt;" in session._repr_html_()
    assert r'a\\x1b[31m\\n\"\\<script>&amp;"' in chain.to_dot()
    assert json.loads(json.dumps(chain.to_dict()))["nodes"][0]["name"] == HOSTILE


def test_graphviz_has_an_edge_for_each_value_read():
    edges = re.findall(r"(\w+) -> (\w+)", forked().show(raw=True).to_dot())
    assert {("nin0", "n0"), ("n1", "n2"), ("n1", "n3"), ("n6", "nout0")} < set(edges)
    assert len(edges) == 9


def test_no_successor_is_lost_to_the_width():
    readers = [node("Transpose", "a", f"b{i}") for i in range(40)]
    outputs = " ".join(f"b{i}" for i in range(40))
    session = dataflow.InferenceSession(
        model([node("Neg", "x", "a"), *readers], {"x": [2]}, outputs)
    )
    words = " ".join(str(session.show(raw=True)).split())
    assert " ".join(map(str, range(1, 41))) in words


def test_a_model_without_nodes():
    session = dataflow.InferenceSession(model([], {"y": [2]}))
    assert "0 nodes" in str(session.show({"y": np.zeros(2)}))


@pytest.mark.parametrize("options", [{}, {"raw": True}, {"dims": {"seq": 16}}])
def test_minilm_fits_100_columns_with_its_layers_told_apart(minilm, options):
    text = str(dataflow.InferenceSession(minilm).show(fold=False, **options))
    assert max(map(len, text.splitlines())) <= 100
    assert all(re.search(rf"layer\.{layer}/\S*query", text) for layer in range(6))


@pytest.mark.parametrize(
    ("width", "short"),
    [
        (40, "/encoder/layer.3/attention/self/query"),
        (30, "layer.3/attention/self/query"),
        (22, "layer.3/…/self/query"),
        (16, "layer.3/…/query"),
        (4, "3…ry"),
    ],
)
def test_a_path_loses_its_plain_parts_first(width, short):
    assert shorten("/encoder/layer.3/attention/self/query", width) == short


@pytest.mark.parametrize(
    ("dims", "words"), [({"columns": 2}, "no open size 'columns'.*'rows'"), ({"rows": -1}, "-1")]
)
def test_bad_sizes_are_named(dims, words):
    with pytest.raises(dataflow.FeedError, match=words):
        forked().show(dims=dims)
