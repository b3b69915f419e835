import numpy as np
import pytest

import dataflow
from tests.decoders import CARRY, SHARED, SIZE, STYLES, decoder, feeds_for
from tests.support import (
    assert_same,
    check,
    check_sizes,
    model,
    node,
    normal,
    op_types,
    reference_session,
)


def attention(feeds, **attributes):
    declared = {name: (value.dtype, [None] * 4) for name, value in feeds.items()}
    return model(node("Attention", "q k v", **attributes), declared, opset=25)


def by_definition(q, k, v, visible):
    k, v = (one.repeat(q.shape[1] // k.shape[1], 1).astype(float) for one in (k, v))
    powers = np.exp(q @ k.swapaxes(2, 3) / q.shape[3] ** 0.5) * visible
    return (powers / np.maximum(powers.sum(3, keepdims=True), 1e-300) @ v).astype(q.dtype)


@pytest.mark.parametrize(
    ("heads", "shared", "queries", "keys", "depth", "width"),
    [
        (2, 2, 1, 1, 1, 1),
        (9, 3, 1, 700, 64, 64),
        (40, 1, 3, 17, 5, 3),
        (4, 2, 2, 33, 147, 211),
        (3, 1, 4, 65, 16, 33),
        (1, 1, 200, 130, 24, 8),
        (3, 3, 97, 97, 32, 32),
    ],
)
@pytest.mark.parametrize("window", [None, 37])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sizes_around_tiles_and_blocks(heads, shared, queries, keys, depth, width, window, dtype):
    shapes = {"q": (heads, queries, depth), "k": (shared, keys, depth), "v": (shared, keys, width)}
    feeds = {name: normal(2, *shape, seed=ord(name), dtype=dtype) for name, shape in shapes.items()}
    ahead = np.arange(keys) - np.arange(queries)[:, None]
    visible = window is None or (ahead <= 0) & (ahead >= -window)
    options = {} if window is None else {"is_causal": 1, "left_window_size": window}
    for threads in (1, 2):
        session = dataflow.InferenceSession(attention(feeds, **options), threads=threads)
        assert_same(session.run(None, feeds), [by_definition(*feeds.values(), visible)])


@pytest.mark.parametrize("style", STYLES)
def test_a_decoder_plans_nothing_for_new_lengths(style):
    proto = decoder(style)
    inputs = reference_session(proto)

    def step(length, past):
        caches = [normal(1, SHARED, past, SIZE, seed=seed) for seed in range(len(CARRY))]
        return feeds_for(inputs, np.arange(length)[None] % 40, caches)

    warm_up = [step(5, 0), step(6, 0), step(1, 6), step(1, 7)]
    later = [step(1, 31), step(1, 32), step(2, 0), step(49, 0), step(1, 200), step(1, 2)]
    check_sizes(proto, warm_up, later, tolerance=1e-4)


@pytest.mark.parametrize("hidden", [-np.inf, np.finfo(np.float32).min, -5.0])
@pytest.mark.parametrize("masking", ["added", "chosen", "shrunk"])
def test_keys_that_a_mask_hides_may_be_skipped(hidden, masking):
    """The first item is causal, the second padded, and the third has rows that see no key."""
    nodes = {
        "added": [node("Add", "scores mask", "masked")],
        "chosen": [node("Where", "visible scores hidden", "masked")],
        "shrunk": [node("Add", "scores mask", "sum"), node("Tanh", "sum", "masked")],
    }[masking]
    nodes = [node("MatMul", "q k", "scores"), *nodes, node("Softmax", "masked", "weights")]
    visible = np.stack(
        [np.tri(110, 110, 0, bool), np.ones((110, 110), bool), np.tri(110, 110, -60)]
    )
    visible[1, :, 35:] = False
    visible = visible[:, None] > 0
    feeds = {
        "q": normal(3, 2, 110, 8),
        "k": normal(3, 2, 8, 110),
        "v": normal(3, 2, 110, 8, seed=1),
    }
    feeds |= {"visible": visible, "mask": np.where(visible, 0, hidden).astype(np.float32)}
    constants = {"hidden": np.float32(hidden)}
    proto = model([*nodes, node("MatMul", "weights v")], feeds, "y", constants)
    assert op_types(check(proto, feeds, tolerance=1e-4)) == ["FusedAttention"]


@pytest.mark.parametrize("queries", [1, 60])
def test_values_near_the_largest_float_do_not_overflow(queries):
    feeds = {"q": normal(1, 2, queries, 8) / 8, "k": normal(1, 2, 70, 8)}
    feeds["v"] = np.tanh(normal(1, 2, 70, 5) + 2) * np.float32(3e38)
    check(attention(feeds), feeds, want=[by_definition(**feeds, visible=True)], native=True)


@pytest.mark.parametrize("queries", [1, 60])
@pytest.mark.parametrize(
    ("operand", "number"), [("k", np.nan), ("k", 1e35), ("v", np.nan), ("v", np.inf), ("q", 1e35)]
)
def test_an_added_mask_does_not_hide_awkward_numbers(queries, operand, number):
    """Only the second head has one. It makes NaN there, or gives the last key all the weight."""
    nodes = [node("MatMul", "q k", "scores"), node("Add", "scores mask", "masked")]
    nodes += [node("Softmax", "masked", "weights"), node("MatMul", "weights v")]
    feeds = {"q": abs(normal(1, 3, queries, 8)), "k": normal(1, 3, 8, 140)}
    feeds["k"][..., -1] = 9
    feeds["v"] = normal(1, 3, 140, 8, seed=1)
    feeds["mask"] = np.where(np.arange(140) < 20, 0, -1e30).astype(np.float32)
    feeds[operand][0, 1, -1, -1] = number
    proto = model(nodes, feeds, "y")
    want = dataflow.InferenceSession(proto, engine="numpy", optimize=False).run(None, feeds)
    assert op_types(check(proto, feeds, want=want, tolerance=1e-4)) == ["FusedAttention"]
