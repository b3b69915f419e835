import numpy as np
import pytest

import dataflow
from tests.nodes.microsoft.vendor import check_vendor, check_vendor_sizes, vendor_model
from tests.support import normal

DEPTH = 6


def feeds_for(batch, length, heads=(2, 2, 2), width=8, by_feature=False):
    """`heads` are those of the query, the key and the states."""
    queries, keys, states = heads
    return {
        "query": normal(batch, length, queries * DEPTH),
        "key": normal(batch, length, keys * DEPTH, seed=1) / 3,
        "value": normal(batch, length, states * width, seed=2),
        "past": normal(batch, states, DEPTH, width),
        "decay": -abs(normal(batch, length, states * (DEPTH if by_feature else 1), seed=3)),
        "beta": abs(normal(batch, length, 1 if by_feature else states, seed=4)) / 3,
    }


def check_attention(feeds, heads=(2, 2, 2), **options):
    options |= {"q_num_heads": heads[0], "kv_num_heads": heads[2]}
    check_vendor("LinearAttention", feeds, None, "y present", native=True, **options)


@pytest.mark.parametrize("rule", ["linear", "gated", "delta", "gated_delta"])
@pytest.mark.parametrize(("length", "by_feature"), [(1, False), (5, True)])
def test_update_rules(rule, length, by_feature):
    check_attention(feeds_for(2, length, width=70, by_feature=by_feature), update_rule=rule)


@pytest.mark.parametrize("heads", [(6, 2, 2), (2, 2, 4), (2, 4, 4), (4, 1, 2)], ids=str)
def test_heads_are_shared_either_way(heads):
    check_attention(feeds_for(2, 3, heads), heads, scale=0.3)


def test_the_state_starts_at_zero():
    feeds = feeds_for(2, 3)
    del feeds["past"]
    check_attention(feeds, inputs="query key value - decay beta")


def test_new_sizes_plan_nothing():
    check_vendor_sizes("LinearAttention", feeds_for, None, "y s", q_num_heads=2, kv_num_heads=2)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"key": normal(1, 3, 18)}, "key has 18 features; expected 6 or 12"),
        ({"decay": normal(1, 3, 3)}, "decay has 3 features; expected 2 or 12"),
        ({"beta": normal(1, 2, 2)}, r"beta has shape \[1, 2, 2\]"),
        ({"beta": None}, "needs the input beta"),
    ],
)
def test_what_does_not_fit_is_an_error(changes, words):
    feeds = {name: x for name, x in (feeds_for(1, 3) | changes).items() if x is not None}
    proto = vendor_model("LinearAttention", feeds, None, "y s", q_num_heads=2, kv_num_heads=2)
    with pytest.raises(dataflow.DataflowError, match=words):
        dataflow.InferenceSession(proto).run(None, feeds)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float16, 2e-3)])
def test_the_gates(dtype, tolerance):
    a, b = (normal(2, 3, 8, seed=seed, dtype=dtype) for seed in (0, 1))
    constants = {"bias": normal(8) * 30, "scale": -abs(normal(8, seed=1))}
    options = {"tolerance": tolerance, "inputs": "a bias scale b"}
    check_vendor("LinearAttentionGate", {"a": a, "b": b}, constants, "decay beta", **options)
    for activation in ("silu", "sigmoid"):
        options = {"tolerance": tolerance, "inputs": "a scale b", "activation": activation}
        check_vendor("GatedRMSNorm", {"a": a, "b": b}, {"scale": normal(4, dtype=dtype)}, **options)
    check_vendor("GatedAdd", {"a": a, "b": b, "gate": a[..., :1].copy()}, tolerance=tolerance)


def test_new_sizes_of_a_gated_norm_plan_nothing():
    def feeds(batch, length):
        return {"x": normal(batch, length, 8), "gate": normal(batch, length, 8, seed=1)}

    check_vendor_sizes("GatedRMSNorm", feeds, {"scale": normal(4)}, inputs="x scale gate")
