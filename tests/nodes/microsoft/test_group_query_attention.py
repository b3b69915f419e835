import numpy as np
import pytest

import dataflow
from nodes.microsoft.group_query_attention import GroupQueryInputs
from tests.nodes.microsoft.vendor import DOMAIN
from tests.support import (
    ENGINES,
    assert_one_native_call,
    assert_same,
    check,
    model,
    node,
    normal,
    reference_session,
)

HEADS, SHARED, SIZE = 6, 2, 16
ANGLES = np.arange(160)[:, None] * 0.7 ** np.arange(SIZE // 2)
TABLES = {"cos_cache": np.cos(ANGLES, dtype="f"), "sin_cache": np.sin(ANGLES, dtype="f")}


def step(queries, past, batch=1, packed=False, size=SIZE):
    """`total` has an element for each key, as an attention mask has."""
    widths = {"query": HEADS, "key": SHARED, "value": SHARED}
    widths = {"query": HEADS + 2 * SHARED} if packed else widths
    feeds = {n: normal(batch, queries, h * size, seed=len(n)) for n, h in widths.items()}
    for seed, name in enumerate(("past_key", "past_value")):
        feeds[name] = normal(batch, SHARED, past, size, seed=seed)
    feeds["seqlens_k"] = np.full(batch, past + queries - 1, np.int32)
    return feeds | {"total": np.zeros(past + queries, np.float32)}


def attention(feeds, constants=None, outputs="y keys values", **attributes):
    given = {*feeds, *(constants or {}), "total_sequence_length"}
    inputs = " ".join(name if name in given else "-" for name in GroupQueryInputs._fields)
    attributes = {"num_heads": HEADS, "kv_num_heads": SHARED, **attributes}
    nodes = [node("GroupQueryAttention", inputs, outputs, domain=DOMAIN, **attributes)]
    if "total" in feeds:
        nodes[:0] = [node("Shape", "total", "n"), node("Cast", "n", "total_sequence_length", to=6)]
    declared = {name: (value.dtype, [None] * value.ndim) for name, value in feeds.items()}
    declared["query"] = (feeds["query"].dtype, [None, None, feeds["query"].shape[2]])
    return model(nodes, declared, outputs, constants, domains={DOMAIN: 1})


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"do_rotary": 1, "scale": 0.4},
        {"do_rotary": 1, "rotary_interleaved": 1, "local_window_size": 5},
        {"softcap": 1.5, "smooth_softmax": 1},
        {"softcap": -1.5},
        {"causal": 0},
    ],
    ids=str,
)
def test_prompts_and_tokens(packed, options):
    sizes = [(7, 0, 2), (1, 7, 2), (3, 40, 1), (101, 33, 1), (1, 0, 1)]
    steps = [step(*one, packed) for one in sizes]
    constants = TABLES if "do_rotary" in options else None
    check(attention(steps[0], constants, **options), *steps, native=True)


def test_only_some_features_turn():
    feeds = step(4, 3, size=48)
    check(attention(feeds, TABLES, do_rotary=1), feeds, step(1, 20, size=48), native=True)


def test_items_have_their_own_lengths():
    feeds = step(1, 9, batch=3) | {"seqlens_k": np.int32([9, 0, 4])}
    check(attention(feeds, TABLES, do_rotary=1), feeds, native=True)


def test_a_past_with_room_to_spare_keeps_its_length():
    feeds = step(1, 20) | {"seqlens_k": np.int32([6]), "total": np.zeros(7, np.float32)}
    session = check(attention(feeds), feeds, native=True)
    assert session.run(None, feeds)[1].shape == (1, SHARED, 20, SIZE)


@pytest.mark.parametrize(("queries", "past", "batch"), [(5, 0, 1), (5, 4, 1), (1, 6, 2)])
def test_positions_biases_and_sinks(queries, past, batch):
    feeds = step(queries, past, batch)
    feeds["position_ids"] = np.arange(batch * queries).reshape(batch, queries) * 3 + 2
    feeds["attention_bias"] = normal(1, HEADS, queries, past + queries)
    feeds["head_sink"] = normal(HEADS)
    check(attention(feeds, TABLES, do_rotary=1, softcap=2.0), feeds, native=True)


def test_padded_chunks(engine):
    feeds = step(4, 6, 2) | {"seqlens_k": np.int32([9, 4]), "query_seqlens": np.int32([4, 2])}
    proto = attention(feeds, TABLES, do_rotary=1)
    got = dataflow.InferenceSession(proto, engine=engine).run(None, feeds)
    want = reference_session(proto).run(None, feeds)
    for item, (queries, keys) in enumerate([(4, 10), (2, 5)]):
        assert_same(got[0][item, :queries], want[0][item, :queries])
        assert_same(got[1][item, :, :keys], want[1][item, :, :keys])


@pytest.mark.parametrize("phase", [1, 2])
def test_the_scores_as_an_output(phase):
    feeds = step(3, 4)
    check(attention(feeds, outputs="y keys values scores", qk_output=phase, softcap=2.0), feeds)


def test_the_total_length_may_be_fed():
    feeds = step(1, 5)
    feeds["total_sequence_length"] = np.array(len(feeds.pop("total")), np.int32)
    check(attention(feeds), feeds)


@pytest.mark.parametrize("capacity", [4, 7])
@pytest.mark.parametrize("has_bias", [False, True])
def test_a_sliding_cache_evicts_its_oldest_keys(capacity, has_bias):
    feeds = step(1, capacity) | ({"attention_bias": normal(1, 1, 1, 1)} if has_bias else {})
    proto = attention(feeds, TABLES, do_rotary=1, local_window_size=4, sliding_window_cache=1)
    native, plain = (dataflow.InferenceSession(proto, engine=engine) for engine in ENGINES)
    reference = reference_session(proto)
    pasts, total = {name: feeds[name] for name in ("past_key", "past_value")}, 0
    for queries in (3, 1, 1, 2, 1, 11, 1, 1, 1, 1):
        feeds, total = step(queries, total) | pasts, total + queries
        feeds |= {"attention_bias": normal(1, 1, queries, total)} if has_bias else {}
        y, *presents = native.run(None, feeds)
        want = reference.run(None, feeds)
        assert_same([y, *presents], plain.run(None, feeds))
        assert_same(y, want[0])
        assert_same(presents[0][:, :, : min(total, 4)], want[1][:, :, : min(total, 4)])
        pasts = dict(zip(pasts, presents, strict=True))
    if not has_bias:
        assert_one_native_call(native, feeds)


@pytest.mark.parametrize("queries", [1, 3])
def test_items_of_a_sliding_cache_have_their_own_lengths(queries):
    feeds = step(queries, 5, batch=3) | {"total": np.zeros(20, np.float32)}
    feeds["seqlens_k"], feeds["query_seqlens"] = np.int32([2, 19, 5]), np.int32([queries, 1, 0])
    proto = attention(feeds, TABLES, do_rotary=1, local_window_size=3, sliding_window_cache=1)
    want = dataflow.InferenceSession(proto, engine="numpy").run(None, feeds)
    check(proto, feeds, want=want, native=True)


@pytest.mark.parametrize("queries", [1, 3])
@pytest.mark.parametrize("options", [{}, {"do_rotary": 1, "local_window_size": 4}], ids=str)
def test_empty_keys_read_a_cache_that_another_layer_extended(queries, options):
    feeds = step(queries, 7) | {"seqlens_k": np.int32([6]), "total": np.zeros(7, np.float32)}
    feeds["key"] = feeds["value"] = normal(1, 0, SHARED * SIZE)
    session = check(attention(feeds, TABLES, **options), feeds, native=True)
    with pytest.raises(dataflow.ExecutionError, match="needs 8 past keys, but there are 7"):
        session.run(None, feeds | {"seqlens_k": np.int32([7]), "total": np.zeros(8, np.float32)})


@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize("kind", ["PER_TENSOR", "PER_CHANNEL"])
@pytest.mark.parametrize(("queries", "past"), [(5, 0), (1, 6), (3, 4)])
def test_quantised_caches(bits, kind, queries, past):
    feeds, random = step(queries, past), np.random.default_rng(0)
    shape = (1,) if kind == "PER_TENSOR" else (1, SHARED, 1, SIZE)
    for name, scale in (("past_key", "k_scale"), ("past_value", "v_scale")):
        codes = random.integers(0, 256, (1, SHARED, past, SIZE * bits // 8), np.uint8)
        feeds[name] = codes.view(np.int8) if bits == 8 else codes
        feeds[scale] = random.uniform(3, 5, shape).astype(np.float32) / 2**bits
    options = {"k_quant_type": kind, "v_quant_type": kind, "kv_cache_bit_width": bits}
    check(attention(feeds, **options), feeds, tolerance=1e-4)


def test_float16():
    feeds = {n: x.astype(np.float16) if x.dtype == "f" else x for n, x in step(2, 5).items()}
    check(attention(feeds), feeds, tolerance=5e-3)


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"seqlens_k": np.int32([6])}, {}, "seqlens_k must lie between 0 and 5"),
        ({"seqlens_k": np.int32([-1])}, {}, "seqlens_k must lie between"),
        (
            {"seqlens_k": np.int32([8]), "total": normal(9)},
            {},
            "needs 8 past keys, but there are 5",
        ),
        ({"seqlens_k": np.int64([5])}, {}, r"\(seqlens_k\) cannot be int64"),
        ({"query_seqlens": np.int32([2])}, {}, "query_seqlens cannot"),
        ({"position_ids": np.array([[160]])}, {}, "position 160 is not among the 160"),
        ({"past_value": normal(1, SHARED, 4, SIZE)}, {}, "past_value has shape"),
        ({"attention_bias": normal(1, 2, 1, 6)}, {}, "attention_bias has shape"),
        ({"q_norm_weight": normal(SIZE)}, {}, "k_norm_weight are not supported"),
        ({}, {"kv_num_heads": 4}, "cannot share"),
        ({}, {"sliding_window_cache": 1}, "needs a local_window_size"),
        ({}, {"sliding_window_cache": 1, "local_window_size": 6}, "must hold at least"),
        ({}, {"k_quant_type": "PER_TENSOR"}, "both be quantised"),
    ],
)
def test_what_does_not_fit_is_an_error(engine, changes, options, message):
    feeds = step(1, 5) | changes
    proto = attention(feeds, TABLES, do_rotary=1, **options)
    with pytest.raises(dataflow.DataflowError, match=f"GroupQueryAttention.*{message}"):
        dataflow.InferenceSession(proto, engine=engine).run(None, feeds)


@pytest.mark.parametrize("queries", [3, 9])
def test_nan_in_the_last_value_reaches_only_the_last_query(queries):
    feeds = step(queries, 4)
    proto = attention(feeds)
    want = reference_session(proto).run(None, feeds)
    feeds["value"][:, -1] = want[0][:, -1] = want[2][:, :, -1] = np.nan
    check(proto, feeds, want=want)


def test_a_window_of_no_keys_is_refused():
    with pytest.raises(dataflow.ModelError, match="local_window_size of 0"):
        dataflow.InferenceSession(attention(step(1, 4), local_window_size=0))
