"""The recipes of docs/extending.md, each on top of those before it."""

import re
import sys
import types
from pathlib import Path

import pytest

import dataflow
from dataflow.passes import pipeline
from dataflow.passes.editor import Editor
from nodes import registry
from tests.support import check, check_sizes, model, node, normal, op_types, operations

PAGE = Path(__file__).parents[1] / "docs" / "extending.md"
INPUTS = {"x": ["n", 21], "factors": ["n", 1]}


@pytest.fixture(scope="module")
def recipes():
    module = sys.modules["recipes"] = types.ModuleType("recipes")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(registry, "_classes", registry.registered())
        for code in re.findall(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.S):
            exec(code, vars(module))
        yield module
    del sys.modules["recipes"]


def feeds_of(rows):
    return {"x": normal(rows, 21), "factors": normal(rows, 1)}


def test_the_operator_runs_on_both_engines_and_its_kernel_serves_every_size(recipes):
    scaling = node("ScaleRows", "x factors", domain="com.example")
    proto, feeds = model(scaling, INPUTS, domains={"com.example": 1}), feeds_of(5)
    check(proto, feeds, want=[feeds["x"] * feeds["factors"]], native=True)
    check_sizes(proto, [feeds_of(2), feeds_of(3)], [feeds_of(40), feeds_of(7)])


def test_the_kernel_declines_other_types_and_says_so(recipes):
    scaling = node("ScaleRows", "x factors", domain="com.example")
    feeds = {name: value.astype("int32") for name, value in feeds_of(5).items()}
    proto = model(scaling, feeds, domains={"com.example": 1})
    (step,) = operations(check(proto, feeds, want=[feeds["x"] * feeds["factors"]]), feeds)
    assert step.declined.cause == "its kernel does not take int32"


def test_the_pass_fuses_its_pattern_and_says_why_not(recipes, monkeypatch):
    monkeypatch.setattr(pipeline, "AFTER_FOLDING", (recipes.fuse_scaled_rows,))
    session = check(model(node("Mul", "factors x"), INPUTS), feeds_of(4))
    assert op_types(session) == ["ScaleRows"]
    graph = dataflow.InferenceSession(model(node("Mul", "x x"), {"x": [4, 21]})).raw_graph
    editor = Editor(graph, graph.inputs, graph.outputs, memory_limit=1 << 30)
    editor.determine_specs()
    assert recipes.fuse_scaled_rows.why_not(editor, "y") == "the factors are no column"
