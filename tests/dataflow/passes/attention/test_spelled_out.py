import numpy as np
import pytest

from tests.dataflow.passes.support import fused
from tests.support import check, model, node, normal, op_types

MASKINGS = {
    "added": [node("Div", "scores scale", "s"), node("Add", "s mask", "masked")],
    "chosen": [node("Less", "mask zero", "off"), node("Where", "off lowest scores", "masked")],
    "none": [node("Identity", "scores", "masked")],
}
GUARD = [node("IsNaN", "soft", "lost"), node("Where", "lost zero soft", "weights")]


def attention(masking, shapes, outputs="y", axis=-1, guard=False, turn=(0, 2, 1, 3), zero=0.0):
    nodes = []
    for name, order in (("q", [0, 2, 1, 3]), ("k", [0, 2, 3, 1]), ("v", [0, 2, 1, 3])):
        nodes += [
            node("Reshape", f"{name} heads", f"{name}4"),
            node("Transpose", f"{name}4", f"{name}t", perm=order),
        ]
    nodes += [node("Mul", "qt scale", "qs"), node("MatMul", "qs kt", "scores"), *MASKINGS[masking]]
    nodes += [node("Softmax", "masked", "soft", axis=axis)]
    nodes += GUARD if guard else [node("Identity", "soft", "weights")]
    nodes += [node("MatMul", "weights vt", "mixed"), node("Transpose", "mixed", perm=turn)]
    numbers = {"scale": 0.7, "zero": zero, "lowest": -np.inf}
    constants = {"heads": [0, 0, 3, -1]} | {name: np.float32(n) for name, n in numbers.items()}
    inputs = {
        "q": ["b", "n", 15],
        "k": ["b", "m", 15],
        "v": ["b", "m", 57],
        "mask": ["b", 1, 1, "m"],
    }
    feed_sets = [
        {"q": normal(b, n, 15), "k": normal(b, m, 15, seed=1), "v": normal(b, m, 57)}
        | {"mask": normal(b, 1, 1, m)}
        for b, n, m in shapes
    ]
    proto = model(nodes, inputs, outputs, constants)
    return op_types(check(proto, *feed_sets, native=True))


SHAPES = [(1, 1, 1), (2, 7, 7), (1, 3, 16), (3, 55, 33), (4, 2, 1)]


@pytest.mark.parametrize("guard", [False, True])
@pytest.mark.parametrize("masking", MASKINGS)
def test_attention_is_fused(masking, guard):
    left = attention(masking, SHAPES, guard=guard)
    assert [one for one in left if one != "Less"] == ["FusedAttention"]


def test_attention_leaves_what_it_cannot_stand_for():
    assert attention("added", SHAPES, turn=(0, 1, 3, 2)) == ["FusedAttention", "Transpose"]
    assert attention("added", SHAPES, "y kt") == ["Reshape", "Transpose", "FusedAttention"]


@pytest.mark.parametrize(
    "change",
    [{"axis": 2}, {"outputs": "y soft"}, {"outputs": "y scores"}, {"guard": True, "zero": 1.0}],
)
def test_near_attention_is_left_alone(change):
    assert "FusedAttention" not in attention("added", SHAPES[1:3], **change)


@pytest.mark.parametrize(
    ("scoring", "mixing", "is_attention"),
    [
        ("bhid,bhjd->bhij", "bhij,bhjd->bhid", True),
        ("bihd,bjhd->bhij", "bhij,bjhd->bihd", True),
        ("...id,...jd->...ij", "...ij,...jd->...id", True),
        ("bhid,bhjd->bhij", "bhij,bhid->bhjd", False),
        ("bhid,bhje->bhij", "bhij,bhjd->bhid", False),
    ],
)
def test_attention_written_with_einsum(scoring, mixing, is_attention):
    nodes = [
        node("Einsum", "q k", "scores", equation=scoring),
        node("Mul", "scores scale", "scaled"),
        node("Softmax", "scaled", "weights"),
        node("Einsum", "weights v", equation=mixing),
    ]
    feeds = {name: normal(2, 3, 5, 4, seed=seed) for seed, name in enumerate("qkv")}
    left = fused(nodes, {"scale": 0.5}, feeds=feeds, native=is_attention)
    assert (left == ["FusedAttention"]) == is_attention
