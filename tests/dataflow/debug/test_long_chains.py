import re

import numpy as np
import pytest

import dataflow
from dataflow.debug.text import name_cell, spelled
from tests.support import assert_same, model, node, normal


def stack(count=20, change=lambda n, nodes: None, named=True):
    """Layers of three nodes, each with a state that goes in and comes out."""
    nodes, inputs, constants = [node("Neg", "x", "h0")], {"x": ["n", 4]}, {}
    for n in range(count):
        inputs[f"past.{n}.key"], constants[f"w{n}"] = ["n", 4], normal(4, 4, seed=n)
        layer = [
            node("MatMul", f"h{n} w{n}", f"p{n}", name=f"/model/layers.{n}/q_proj/MatMul"),
            node("Softmax", f"p{n}", f"s{n}", name=f"/model/layers.{n}/Softmax", axis=1),
            node("Sum", f"s{n} h{n} past.{n}.key", f"h{n + 1}", name=f"/model/layers.{n}/Sum"),
        ]
        change(n, layer)
        nodes += layer
    for one in nodes if not named else ():
        one.name = ""
    proto = model(nodes, inputs, f"h{count}", constants)
    return dataflow.InferenceSession(proto, engine="numpy", optimize=False)


def folds(session):
    return [fold["text"] for fold in session.show().to_dict()["folds"]]


def test_repeated_layers_fold_with_their_inputs():
    session = stack()
    text = str(session)
    assert "#4 to #60  layers 1 to 19: as layer 0 (#1 to #3)" in text
    assert "past.{0..19}.key" in text and len(text.splitlines()) < 15
    assert "layers 1 to 19" in session._repr_html_()
    assert len(session.show().to_dict()["nodes"]) == 61
    assert len(re.findall(r"\d  MatMul ", str(session.show(fold=False)))) == 20


def test_blocks_without_names_fold_and_a_short_chain_does_not():
    assert folds(stack(named=False)) == ["as #1 to #3, 19 more times"]
    assert folds(stack(10)) == []


def other_attribute(n, nodes):
    nodes[1].attribute[0].i = 0 if n == 10 else 1


def other_wiring(n, nodes):
    nodes[2].input[1] = f"p{n}" if n == 10 else f"h{n}"


@pytest.mark.parametrize("change", [other_attribute, other_wiring])
def test_a_layer_that_differs_stays_in_view(change):
    chain = stack(change=change).show()
    hidden = {n for fold in chain.to_dict()["folds"] for n in range(fold["start"], fold["stop"])}
    odd = 32 if change is other_attribute else 33
    assert odd not in hidden and len(hidden) >= 45


def positions(chain):
    return [one["position"] for one in chain.to_dict()["nodes"]]


def test_a_pattern_or_a_name_cuts_the_chain_down():
    session = stack()
    assert positions(session.show(match=r"layers\.1[01]/q_")) == [31, 34]
    assert positions(session.show(match="^w7$")) == [22]
    for name in ("s10", "#32", "/model/layers.10/Softmax"):
        assert positions(session.show(around=name)) == [27, *range(29, 38), 39]
    assert positions(session.show(around="s10", match="MatMul")) == [31, 34, 37]
    assert "n33" not in session.show(match="MatMul").to_dot()
    assert "No node to show" in str(session.show(match="nothing"))


def test_one_node_is_shown_whole():
    chain = stack().show()
    assert "axis = 1" in str(chain.node(32)) and "p10 float32[n,4] from #31" in str(chain.node(32))
    assert chain.node("s10").to_dict()["attributes"] == {"axis": 1}
    with pytest.raises(dataflow.FeedError, match="fits 20 nodes"):
        chain.node("q_proj")


def test_a_position_fetches_even_a_value_that_only_the_chain_has():
    feeds, w = {"x": normal(1, 4, 6, 6)}, normal(4, 4, 3, 3)
    nodes = [node("Conv", "x w", "a"), node("Conv", "a w")]
    session = dataflow.InferenceSession(model(nodes, feeds, "y", {"w": w}))
    position = next(n for n, one in enumerate(session.graph) if "Conv" in one.op_type)
    fetched = session.fetch(["a", f"#{position}"], feeds)
    assert_same(np.moveaxis(fetched[f"#{position}"], -1, 1), fetched["a"])


@pytest.mark.parametrize(
    ("name", "width", "short"),
    [
        ("/model/layers.7/self_attn/q_proj/MatMul_quant", 18, "layers.7/…/q_proj"),
        ("/model/layers.27/self_attn/q_proj/MatMul", 12, "…27/…/q_proj"),
        ("/model/layers.27/input_layernorm/Pow", 20, "…27/input_layernorm"),
    ],
)
def test_a_name_keeps_its_module_and_its_layer(name, width, short):
    assert spelled(name_cell(name), width) == short


def test_a_size_that_is_named_as_a_sum_has_parentheses_in_a_product():
    proto = model(node("Flatten", "x", axis=2), {"x": ["batch", "past + seq"]})
    assert "batch*(past + seq)" in str(dataflow.InferenceSession(proto).show().node(0))


def test_an_ensemble_counts_its_trees_and_nodes():
    leaves = {"target_treeids": [0, 1], "target_nodeids": [0, 0], "target_ids": [0, 0]}
    fields = dict.fromkeys(["nodeids", "featureids", "truenodeids", "falsenodeids"], (0, 0))
    fields |= {"treeids": [0, 1], "modes": ["LEAF"] * 2, "values": [0.0, 0.0]}
    attributes = {f"nodes_{name}": value for name, value in fields.items()} | leaves
    trees = node(
        "TreeEnsembleRegressor", "x", domain="ai.onnx.ml", target_weights=[1.0, 2.0], **attributes
    )
    text = str(dataflow.InferenceSession(model(trees, {"x": ["n", 1]}, domains={"ai.onnx.ml": 3})))
    assert text.endswith("1 node, 2 trees with 2 nodes")


def test_minilm_folds(minilm):
    text = str(dataflow.InferenceSession(minilm, engine="numpy"))
    assert "layers 2 to 5: as layer 1" in text and len(text.splitlines()) < 45
