import numpy as np
import pytest

import dataflow
from tests.nodes.microsoft.vendor import check_vendor, vendor_model
from tests.support import ENGINES, assert_same, check, normal, reference_session

BATCH, LENGTH, HEADS, WIDTH, PAST = 2, 5, 2, 8, 3
X = normal(BATCH, LENGTH, WIDTH)
PROJECTION = {"weights": normal(WIDTH, 3 * WIDTH) / 3, "bias": normal(3 * WIDTH)}


def ones_and_zeros(*shape):
    mask = (normal(*shape) > 0).astype(np.int32)
    mask[..., 1] = 1
    return mask


def attention(feeds=None, constants=PROJECTION, inputs="x weights bias", **options):
    feeds = {"x": X, **(feeds or {})}
    return check_vendor("Attention", feeds, constants, inputs=inputs, num_heads=HEADS, **options)


@pytest.mark.parametrize("unidirectional", [0, 1])
@pytest.mark.parametrize(
    "mask",
    [
        np.int32([5, 3]),
        np.int32([5, 4, 0, 2]),
        np.int32([5, 3, 0, 5, 8, 0, 5, 8]),
        ones_and_zeros(BATCH, LENGTH),
        ones_and_zeros(BATCH, LENGTH, LENGTH),
    ],
    ids=["ends", "ends and starts", "ends and offsets", "by key", "by query and key"],
)
def test_masks(mask, unidirectional):
    """A small filter value shows how often it is added."""
    options = {"unidirectional": unidirectional, "mask_filter_value": -3.0}
    attention({"mask": mask}, inputs="x weights bias mask", **options)


def test_a_row_whose_keys_are_all_hidden_is_their_mean():
    mask = np.int32([0, 3])
    attention({"mask": mask}, inputs="x weights bias mask", mask_filter_value=-3e38)


@pytest.mark.parametrize("mask", ["-", "mask"])
def test_past_and_present(mask):
    feeds = {"past": normal(2, BATCH, HEADS, PAST, 4), "mask": ones_and_zeros(BATCH, PAST + LENGTH)}
    feeds["mask"][:, 0] = 1
    attention(feeds, inputs=f"x weights bias {mask} past", outputs="y present", unidirectional=1)


def test_unequal_widths_a_scale_and_a_bias_on_the_scores():
    attention(
        {"scores": normal(1, HEADS, LENGTH, LENGTH)},
        {"weights": normal(WIDTH, 14), "bias": normal(14)},
        "x weights bias - - scores",
        qkv_hidden_sizes=[4, 4, 6],
        scale=0.2,
    )


@pytest.mark.parametrize("engine", ENGINES)
def test_a_mask_of_open_length_may_hold_either_kind_of_positions(engine):
    declared = {"x": ["batch", "length", WIDTH], "mask": (np.int32, ["count"])}
    proto = vendor_model(
        "Attention", declared, PROJECTION, inputs="x weights bias mask", num_heads=2
    )
    session = dataflow.InferenceSession(proto, engine=engine)
    for mask in ([5, 3], [5, 4, 0, 2]):
        feeds = {"x": X, "mask": np.int32(mask)}
        assert_same(session.run(None, feeds), reference_session(proto).run(None, feeds))
    with pytest.raises(dataflow.ShapeError, match="mask of 3 positions does not fit a batch of 2"):
        session.run(None, {"x": X, "mask": np.int32([1, 2, 3])})


def with_open_sizes(feeds, inputs):
    declared = {name: (value.dtype, [None] * value.ndim) for name, value in feeds.items()}
    return vendor_model("Attention", declared, PROJECTION, "y present", inputs=inputs, num_heads=2)


def test_a_mask_of_one_column_hides_nothing():
    masks = ones_and_zeros(BATCH, LENGTH), np.int32([[1], [0]]), np.int32([[0]])
    feed_sets = [{"x": X, "mask": mask} for mask in masks]
    check(with_open_sizes(feed_sets[0], "x weights bias mask"), *feed_sets, native=True)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("name", "wrong", "message"),
    [
        ("mask", ones_and_zeros(BATCH, LENGTH), "covers 5 keys, but past and new make 8"),
        ("mask", ones_and_zeros(BATCH, LENGTH, 7), "covers 7 keys"),
        ("scores", normal(1, 1, LENGTH, LENGTH), "covers 5 keys"),
        ("past", normal(3, BATCH, HEADS, PAST, 4), "past has shape"),
    ],
)
def test_inputs_that_do_not_fit_the_keys_are_refused(engine, name, wrong, message):
    feeds = {"x": X, "past": normal(2, BATCH, HEADS, PAST, 4), name: wrong}
    given = " ".join(one if one in feeds else "-" for one in ("mask", "past", "scores"))
    proto = with_open_sizes(feeds, f"x weights bias {given}")
    with pytest.raises(dataflow.ShapeError, match=message):
        dataflow.InferenceSession(proto, engine=engine).run(None, feeds)


def test_options_for_gpus_are_refused():
    proto = vendor_model("Attention", {"x": X}, PROJECTION, num_heads=2, do_rotary=1)
    with pytest.raises(dataflow.ModelError, match="do_rotary"):
        dataflow.InferenceSession(proto)


KEYS = {"k": normal(BATCH, 7, WIDTH), "v": normal(BATCH, 7, WIDTH, seed=1)}
KEYS_BY_HEAD = {"k": normal(BATCH, HEADS, 7, 4), "v": normal(BATCH, HEADS, 7, 4, seed=1)}
OWN_KEYS = {"k": normal(BATCH, LENGTH, WIDTH, seed=1), "v": normal(BATCH, LENGTH, WIDTH, seed=2)}
CACHE = {"pk": normal(BATCH, HEADS, PAST, 4), "pv": normal(BATCH, HEADS, PAST, 4, seed=1)}


@pytest.mark.parametrize(
    ("feeds", "inputs", "outputs", "options"),
    [
        (KEYS | {"mask": ones_and_zeros(BATCH, 7)}, "bias mask", "y", {}),
        (KEYS | {"mask": np.int32([7, 2]), "s": normal(BATCH, 1, LENGTH, 7)}, "- mask s", "y", {}),
        (KEYS_BY_HEAD, "bias", "y", {"scale": 0.3}),
        (OWN_KEYS | CACHE, "bias - - pk pv", "y keys values", {"unidirectional": 1}),
        (OWN_KEYS | CACHE | {"mask": np.int32([8, 6])}, "- mask - pk pv", "y keys values", {}),
        (OWN_KEYS, "", "y", {"unidirectional": 1, "mask_filter_value": -3.0}),
    ],
)
def test_multi_head_attention(feeds, inputs, outputs, options):
    feeds, constants = {"q": X, **feeds}, {"bias": PROJECTION["bias"]}
    options |= {"inputs": f"q k v {inputs}", "num_heads": HEADS}
    check_vendor("MultiHeadAttention", feeds, constants, outputs, **options)


@pytest.mark.parametrize("queries", [1, 2])
@pytest.mark.parametrize("keys", [KEYS, KEYS_BY_HEAD], ids=["together", "by head"])
def test_the_last_causal_query_sees_every_key(queries, keys):
    feeds = {"q": X[:, :queries], **keys}
    check_vendor("MultiHeadAttention", feeds, native=queries == 1, num_heads=2, unidirectional=1)


def test_a_past_at_the_start_of_a_buffer():
    feeds = {"q": X[:, :1], "k": X[:, 1:2], "v": X[:, 2:3], "length": np.int32([2])}
    for name, past in CACHE.items():
        feeds[name] = np.concatenate([past[:, :, :2], np.zeros_like(past)], 2)
    options = {"inputs": "q k v - - - pk pv length", "num_heads": HEADS}
    check_vendor("MultiHeadAttention", feeds, None, "y keys values", **options)


def test_the_scores_are_given_with_their_mask_and_before_the_softmax():
    feeds = {"q": X, **OWN_KEYS, "mask": np.int32([5, 2])}
    options = {"inputs": "q k v - mask", "num_heads": HEADS}
    proto = vendor_model("MultiHeadAttention", feeds, None, "y keys values qk", **options)
    proto.graph.output[3].type.tensor_type.elem_type = 1  # which onnxruntime cannot infer
    check(proto, feeds)


@pytest.mark.parametrize("together", [3, 2])
def test_packed_projections_mean_the_same_as_separate_ones(together):
    apart = {"q": X, **OWN_KEYS}
    want = reference_session(vendor_model("MultiHeadAttention", apart, num_heads=2)).run(
        None, apart
    )
    parts = [one.reshape(BATCH, LENGTH, HEADS, -1) for one in apart.values()]
    feeds = ({} if together == 3 else {"q": X}) | {"packed": np.stack(parts[-together:], 3)}
    session = dataflow.InferenceSession(vendor_model("MultiHeadAttention", feeds, num_heads=2))
    assert_same(session.run(None, feeds), want)
