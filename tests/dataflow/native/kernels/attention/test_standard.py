import numpy as np
import pytest

import dataflow
from tests.support import check, model, node, normal, reference_session

BATCH, HEADS, QUERIES, KEYS, DEPTH, WIDTH = 2, 4, 7, 19, 6, 10
ORDER = ["q", "k", "v", "mask", "past_key", "past_value", "lengths"]


def attention(feeds, outputs="y", opset=25, **attributes):
    inputs = " ".join(name if name in feeds else "-" for name in ORDER[: 6 if opset < 24 else 7])
    one = node("Attention", inputs, outputs, **attributes)
    declared = {name: (value.dtype, [None] * value.ndim) for name, value in feeds.items()}
    return model(one, declared, outputs.replace("-", ""), opset=opset)


def operands(shared=HEADS, past=0, dtype=np.float32):
    shapes = {
        "q": (HEADS, QUERIES, DEPTH),
        "k": (shared, KEYS - past, DEPTH),
        "v": (shared, KEYS - past, WIDTH),
    }
    if past:
        shapes |= {"past_key": (shared, past, DEPTH), "past_value": (shared, past, WIDTH)}
    return {name: normal(BATCH, *shape, dtype=dtype) for name, shape in shapes.items()}


def by_definition(feeds, visible):
    scores = np.einsum("bhqd,bhkd->bhqk", feeds["q"], feeds["k"]) / DEPTH**0.5
    powers = np.exp(scores.astype(float)) * visible
    weights = powers / np.maximum(powers.sum(3, keepdims=True), 1e-300)
    return [(weights @ feeds["v"]).astype(feeds["q"].dtype)]


@pytest.mark.parametrize("rank", [3, 4])
@pytest.mark.parametrize("shared", [4, 2, 1])
@pytest.mark.parametrize("past", [0, 12])
@pytest.mark.parametrize("options", [{}, {"is_causal": 1, "scale": 0.3}, {"softcap": 1.5}], ids=str)
def test_layouts_groups_and_caches(rank, shared, past, options):
    feeds = operands(shared, past)
    if rank == 3:
        for name in "qkv":
            feeds[name] = feeds[name].swapaxes(1, 2).reshape(BATCH, feeds[name].shape[2], -1)
        options = {"q_num_heads": HEADS, "kv_num_heads": shared, **options}
    check(attention(feeds, "y key value" if past else "y", 23, **options), feeds, native=True)


@pytest.mark.parametrize("mask", [None, (BATCH, 1, 1, KEYS), (BATCH, HEADS, 1, KEYS)], ids=str)
@pytest.mark.parametrize("past", [KEYS - 1, KEYS - 3])
@pytest.mark.parametrize("causal", [0, 1])
def test_one_query_with_grouped_heads(mask, past, causal):
    feeds = operands(2, past) | ({"mask": normal(*mask)} if mask else {})
    feeds["q"] = normal(BATCH, HEADS, 1, DEPTH)
    whole = {"q": feeds["q"]}
    for new, old in (("k", "past_key"), ("v", "past_value")):
        whole[new] = np.concatenate([feeds[old], feeds[new]], 2).repeat(2, 1)
    visible = np.exp(feeds.get("mask", 0)) * (np.arange(KEYS) <= (past if causal else KEYS))
    proto = attention(feeds, is_causal=causal)
    check(proto, feeds, want=by_definition(whole, visible), native=True)


def test_the_first_step_has_an_empty_cache():
    feeds = operands()
    want = by_definition(feeds, np.tri(QUERIES, KEYS))
    feeds |= {"past_key": feeds["k"][:, :, :0], "past_value": feeds["v"][:, :, :0]}
    proto = attention(feeds, "y key value", is_causal=1)
    check(proto, feeds, want=[*want, feeds["k"], feeds["v"]], native=True)


def test_the_cache_need_not_be_an_output_or_an_input():
    feeds = operands(past=5)
    y, key, value = reference_session(attention(feeds, "y key value", 23)).run(None, feeds)
    check(attention(feeds), feeds, want=[y], native=True)
    whole = {"q": feeds["q"], "k": key, "v": value}
    check(attention(whole, "y key value"), whole, want=[y, key, value], native=True)


@pytest.mark.parametrize("shape", [(KEYS,), (QUERIES, KEYS), (HEADS, 1, KEYS), (BATCH, 1, 1, KEYS)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_masks_broadcast(shape, dtype):
    feeds, bias = operands(dtype=dtype), normal(*shape, dtype=dtype)
    for mask, factors in ((bias > -0.5, bias > -0.5), (bias, np.exp(bias))):
        given = feeds | {"mask": mask}
        check(attention(given), given, want=by_definition(feeds, factors), native=True)


@pytest.mark.parametrize("as_float", [False, True])
def test_a_row_with_no_key_is_zero(as_float):
    feeds, visible = operands(), np.tri(QUERIES, KEYS, -2, bool)
    feeds["mask"] = np.where(visible, 0, -np.inf).astype(np.float32) if as_float else visible
    check(attention(feeds), feeds, want=by_definition(feeds, visible), native=True)


def test_nan_in_a_query_stays_and_nan_in_a_hidden_key_does_not():
    feeds, visible = operands(), np.arange(KEYS) != 4
    feeds["q"][0, 0, 0] = np.nan
    want = by_definition(feeds, visible)
    feeds["k"][:, :, 4], feeds["mask"] = np.nan, visible
    check(attention(feeds), feeds, want=want, native=True)


@pytest.mark.parametrize("queries", [2, QUERIES])
@pytest.mark.parametrize("name", ["k", "v"])
def test_nan_reaches_only_the_queries_whose_window_holds_it(queries, name):
    feeds = operands()
    feeds["q"] = feeds["q"][:, :, :queries]
    visible = np.tri(queries, KEYS, dtype=bool) & ~np.tri(queries, KEYS, -3, bool)
    want = by_definition(feeds, visible)
    feeds[name][:, 1, 1], want[0][:, 1, 1:4] = np.nan, np.nan
    check(attention(feeds, is_causal=1, left_window_size=2), feeds, want=want, native=True)


@pytest.mark.parametrize(("opset", "columns", "seen"), [(24, 5, 5), (24, 1, 1), (23, 1, KEYS)])
def test_a_short_mask_rules_out_the_last_keys(opset, columns, seen):
    feeds = operands() | {"mask": np.ones((QUERIES, columns), bool)}
    check(attention(feeds, opset=opset), feeds, want=by_definition(feeds, np.arange(KEYS) < seen))


@pytest.mark.parametrize("lengths", [None, [KEYS, 3], [0, 11]], ids=str)
@pytest.mark.parametrize(
    ("left", "right", "causal"), [(-1, -1, 1), (2, 1, 0), (3, 5, 1), (0, -1, 0)]
)
def test_windows_and_padding(lengths, left, right, causal):
    feeds, keys = operands(), np.arange(KEYS)
    ahead, visible = keys - np.arange(QUERIES)[:, None], True
    if lengths:
        feeds["lengths"] = np.array(lengths)
        ends = feeds["lengths"].reshape(-1, 1, 1, 1)
        ahead, visible = ahead - (ends - QUERIES), keys < ends
    visible = visible & ((left < 0) | (ahead >= -left))
    visible = visible & ((right < 0) | (ahead <= right)) & ((not causal) | (ahead <= 0))
    proto = attention(feeds, left_window_size=left, right_window_size=right, is_causal=causal)
    check(proto, feeds, want=by_definition(feeds, visible), native=True)


def test_the_widest_window_hides_nothing():
    feeds, most = operands(), 2**63 - 1
    proto = attention(feeds, left_window_size=most, right_window_size=most)
    check(proto, feeds, want=by_definition(feeds, True), native=True)


@pytest.mark.parametrize("mode", range(4))
def test_the_scores_at_each_phase(mode):
    feeds = operands() | {"mask": normal(QUERIES, KEYS)}
    raw = feeds["q"] @ feeds["k"].swapaxes(2, 3) / DEPTH**0.5
    capped = 2 * np.tanh(raw / 2)
    powers = np.exp(capped + feeds["mask"])
    phases = [raw, capped, capped + feeds["mask"], powers / powers.sum(3, keepdims=True)]
    proto = attention(feeds, "y - - scores", softcap=2.0, qk_matmul_output_mode=mode)
    check(proto, feeds, want=[phases[3] @ feeds["v"], phases[mode]])


def test_no_keys_give_zeros():
    feeds = operands()
    feeds |= {name: feeds[name][:, :, :0] for name in "kv"}
    check(attention(feeds), feeds, want=[np.zeros((BATCH, HEADS, QUERIES, WIDTH), np.float32)])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"k": normal(BATCH, 3, KEYS, DEPTH), "v": normal(BATCH, 3, KEYS, WIDTH)}, "cannot share"),
        ({"k": normal(BATCH, HEADS, KEYS, DEPTH + 1)}, "head sizes"),
        ({"v": normal(BATCH, HEADS, KEYS - 1, WIDTH)}, "V, by head, has shape"),
        ({"q": normal(1, HEADS, QUERIES, DEPTH)}, "batch sizes"),
        ({"mask": normal(QUERIES, KEYS + 1)}, "does not fit"),
        ({"mask": normal(QUERIES - 1, KEYS)}, "does not fit"),
        ({"past_key": normal(BATCH, HEADS, 2, DEPTH)}, "together"),
        ({"lengths": np.array([1])}, "nonpad_kv_seqlen has shape"),
        ({"lengths": np.array([1, KEYS + 1])}, "between 0 and 19"),
        (dict.fromkeys("qkv", normal(1, 2, 8)), "need a positive kv_num_heads"),
    ],
)
def test_inputs_that_do_not_fit_are_an_error(engine, changes, message):
    feeds = operands() | changes
    with pytest.raises(dataflow.DataflowError, match=f"Attention.*{message}"):
        dataflow.InferenceSession(attention(feeds), engine=engine).run(None, feeds)
