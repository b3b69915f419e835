import pytest

import dataflow
from tests.support import check, model, node, normal, op_types

SLICES = [node("Slice", "x zero half last", "low"), node("Slice", "x half end last", "high")]
SPLIT = [node("Split", "x", "low high", axis=-1, num_outputs=2)]


def rotary(halves=SLICES, joined="negated low", perm=(0, 2, 1, 3), outputs="y", table=40):
    nodes = [
        node("Transpose", "given", "x", perm=perm),
        *halves,
        node("Neg", "high", "negated"),
        node("Concat", joined, "turned", axis=-1),
        node("Mul", "cos x", "a"),
        node("Mul", "turned sin", "b"),
        node("Add", "a b"),
    ]
    inputs = {"given": [2, "n", 3, 40], "cos": [2, 1, "n", table], "sin": ["n", table]}
    constants = {"zero": [0], "half": [20], "end": [2**63 - 1], "last": [-1]}
    feeds = [
        {"given": normal(2, n, 3, 40), "cos": normal(2, 1, n, table), "sin": normal(n, table)}
        for n in (1, 5)
    ]
    return op_types(check(model(nodes, inputs, outputs, constants), *feeds, native=True))


@pytest.mark.parametrize("halves", [SLICES, SPLIT], ids=["slices", "split"])
def test_it_becomes_one_node_with_the_transpose_before_it(halves):
    assert rotary(halves) == ["FusedRotary"]


def test_a_transpose_that_others_read_stays():
    assert rotary(outputs="y x") == ["Transpose", "FusedRotary"]


@pytest.mark.parametrize(
    "change",
    [
        {"joined": "low negated"},
        {"halves": [node("Split", "x", "high low", axis=-1, num_outputs=2)]},
        {"halves": [SLICES[0], node("Slice", "x zero half last", "high")]},
        {"table": 1},
    ],
    ids=["order", "swapped", "same half", "one angle"],
)
def test_what_only_looks_like_it_is_left(change):
    assert "FusedRotary" not in rotary(**change)


@pytest.mark.parametrize("turned", [0, 16])
def test_the_body_of_the_standard_operator(turned):
    half = (turned or 40) // 2
    one = node("RotaryEmbedding", "x cos sin", rotary_embedding_dim=turned, num_heads=3)
    inputs = {"x": [2, "n", 120], "cos": [2, "n", half], "sin": [2, "n", half]}
    feeds = [
        {"x": normal(2, n, 120), "cos": normal(2, n, half), "sin": normal(2, n, half, seed=1)}
        for n in (1, 5)
    ]
    left = op_types(check(model(one, inputs, opset=23), *feeds, native=True))
    assert left.count("FusedRotary") == 1
    assert left.count("Concat") == left.count("Split") == bool(turned)


def test_tables_that_do_not_fit_are_an_error(engine):
    inputs = {"x": [1, 2, 5, 8], "cos": [1, "n", 4], "sin": [1, "n", 4]}
    proto = model(node("RotaryEmbedding", "x cos sin"), inputs, opset=23)
    session = dataflow.InferenceSession(proto, engine=engine)
    assert "FusedRotary" in op_types(session)
    with pytest.raises(dataflow.ShapeError, match="cannot be broadcast"):
        session.run(None, {"x": normal(1, 2, 5, 8), "cos": normal(1, 3, 4), "sin": normal(1, 3, 4)})
