import numpy as np
import pytest

from tests.decoders import decoder, feeds_for
from tests.support import check, model, node, normal, op_types, reference_session


def repeated(x, out, axis="two", shape="wide"):
    return [
        node("Unsqueeze", f"{x} {axis}", f"{x}1"),
        node("Expand", f"{x}1 {shape}", f"{x}2"),
        node("Reshape", f"{x}2 heads", out),
    ]


CONSTANTS = {
    "one": [1],
    "two": [2],
    "wide": [1, 1, 3, 1, 1],
    "tiled": [1, 3, 1, 1, 1],
    "heads": [2, 6, 11, 8],
    "flat": [12, 11, 8],
    "parted": [2, 6, 8, 11],
}
TURNS = {
    "transposed": [node("Transpose", "keys", "turned", perm=(0, 1, 3, 2))],
    "flattened": [
        node("Reshape", "keys flat", "merged"),
        node("Transpose", "merged", "swapped", perm=(0, 2, 1)),
        node("Reshape", "swapped parted", "turned"),
    ],
    "reshaped": [node("Reshape", "keys parted", "turned")],
}


def attention(before, outputs="y", value_heads=2):
    nodes = [
        *before,
        node("MatMul", "q turned", "scores"),
        node("Softmax", "scores", "weights"),
        node("MatMul", "weights values"),
    ]
    fixed = {"k": normal(2, 2, 11, 8), "v": normal(2, value_heads, 11, 8, seed=1)}
    proto = model(nodes, {"q": [2, 6, "n", 8], **fixed}, outputs, CONSTANTS)
    feeds = [fixed | {"q": normal(2, 6, n, 8)} for n in (1, 3, 50)]
    return op_types(check(proto, *feeds, native=True))


@pytest.mark.parametrize("turn", TURNS)
def test_attention_takes_in_repeated_heads(turn):
    before = [*repeated("k", "keys"), *repeated("v", "values"), *TURNS[turn]]
    assert attention(before) == ["FusedAttention"]


def test_only_the_keys_repeat():
    before = [*repeated("k", "keys"), node("Identity", "v", "values"), *TURNS["transposed"]]
    assert attention(before, value_heads=6) == ["FusedAttention"]


def test_repeated_heads_that_others_read_are_made():
    before = [*repeated("k", "keys"), *repeated("v", "values"), *TURNS["transposed"]]
    assert attention(before, "y values") == ["RepeatHeads", "FusedAttention"]


def test_heads_that_are_tiled_are_not_taken_for_repeated():
    before = [
        *repeated("k", "keys", "one", "tiled"),
        *repeated("v", "values"),
        *TURNS["transposed"],
    ]
    assert attention(before).count("Expand") == 1


def test_a_decoder_keeps_one_copy_for_each_cache():
    proto = decoder("optimum")
    reference = reference_session(proto)
    prompt = feeds_for(reference, np.arange(12).reshape(2, 6))
    past = reference.run(None, prompt)[1:]
    steps = [feeds_for(reference, ids, past) for ids in ([[1], [2]], [[3] * 5, [4] * 5])]
    left = op_types(check(proto, prompt, *steps, tolerance=1e-4))
    assert [left.count(name) for name in ("Concat", "FusedRotary", "FusedAttention")] == [4, 4, 2]
    assert not {"Expand", "Slice", "RepeatHeads"} & set(left)


@pytest.mark.parametrize(("outputs", "repeats"), [("y", 0), ("y present_keys present_values", 2)])
def test_the_attention_operator_needs_no_repeats(outputs, repeats):
    one = node("Attention", "q keys values", outputs)
    feeds = {"q": normal(2, 6, 5, 8), "k": normal(2, 2, 11, 8), "v": normal(2, 2, 11, 8, seed=1)}
    nodes = [*repeated("k", "keys"), *repeated("v", "values"), one]
    session = check(model(nodes, feeds, outputs, CONSTANTS, 23), feeds, native=True)
    assert op_types(session) == [*["RepeatHeads"] * repeats, "Attention"]
