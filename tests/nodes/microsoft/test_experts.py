import numpy as np
import pytest

import dataflow
from tests.nodes.microsoft.vendor import check_vendor, check_vendor_sizes, vendor_model
from tests.support import ENGINES, assert_same, check, normal

EXPERTS = 5
SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1, "k": 2}
LIMITED = SWIGLU | {"activation_alpha": 1.702, "activation_beta": 1.0, "swiglu_limit": 0.7}


def feeds_for(batch, length, hidden=20):
    return {"x": normal(batch, length, hidden), "router": normal(batch * length, EXPERTS)}


def floats(hidden=20, inner=11, is_gated=True):
    made = inner * (1 + is_gated)
    return {
        "first": normal(EXPERTS, made, hidden) / 4,
        "first_bias": normal(EXPERTS, made),
        "second": normal(EXPERTS, hidden, inner) / 4,
        "second_bias": normal(EXPERTS, hidden, seed=1),
    }


def codes(bits, block_size, hidden=64, inner=32):
    """With zero points for both layers last."""
    random, made, zeros = np.random.default_rng(bits), {}, {}
    for name, rows, depth in (("first", 2 * inner, hidden), ("second", hidden, inner)):
        shape = (EXPERTS, rows, depth // block_size) if block_size else (EXPERTS, rows)
        made[name] = random.integers(256, size=(EXPERTS, rows, depth * bits // 8), dtype=np.uint8)
        made[f"{name}_scales"] = normal(*shape) / np.float32(2 << bits)
        made[f"{name}_bias"] = normal(EXPERTS, rows, seed=1)
        packed = (*shape[:-1], -(-shape[-1] * bits // 8))
        zeros[f"{name}_zeros"] = random.integers(256, size=packed, dtype=np.uint8)
    return made, zeros


@pytest.mark.parametrize("length", [1, 19])
@pytest.mark.parametrize(
    "options",
    [
        SWIGLU,
        LIMITED | {"normalize_routing_weights": 1},
        {"activation_type": "relu"},
        {"activation_type": "gelu", "k": EXPERTS},
        {"activation_type": "silu", "k": 3},
        {"activation_type": "identity"},
    ],
    ids=str,
)
def test_experts_of_floats(length, options):
    constants = floats(is_gated="swiglu_fusion" in options)
    check_vendor("MoE", feeds_for(1, length), constants, native=True, **options)


def test_of_equal_logits_the_last_win():
    feeds = feeds_for(1, 3)
    feeds["router"] = np.float32([[0] * 5, [1, 1, 1, 0, 0], [-np.inf, 0, *[-np.inf] * 3]])
    check_vendor("MoE", feeds, floats(), **SWIGLU)


def test_a_nan_logit_spoils_only_its_token(engine):
    feeds = feeds_for(1, 3)
    feeds["router"][1, 2] = np.nan
    proto = vendor_model("MoE", feeds, floats(), **SWIGLU)
    (y,) = dataflow.InferenceSession(proto, engine=engine).run(None, feeds)
    assert np.isnan(y[0]).mean(1).tolist() == [0, 1, 0]


@pytest.mark.parametrize("activation", ["swiglu", "geglu"])
def test_gates_may_come_before_all_the_values(activation):
    """onnxruntime's CPU has neither this layout nor GEGLU."""
    feeds, constants = feeds_for(1, 1) | {"router": np.float32([[0, 0, 0, 99, 0]])}, floats()
    gates, values = np.split(
        constants["first"][3] @ feeds["x"][0, 0] + constants["first_bias"][3], 2
    )
    curve = gates if activation == "swiglu" else 1.5957691 * (gates + 0.044715 * gates**3)
    want = constants["second"][3] @ (values * gates / (1 + np.exp(-curve)))
    proto = vendor_model("MoE", feeds, constants, activation_type=activation, swiglu_fusion=2)
    check(proto, feeds, want=[(want + constants["second_bias"][3])[None, None]], native=True)


@pytest.mark.parametrize("length", [1, 19])
@pytest.mark.parametrize(
    ("bits", "block_size", "has_zeros"),
    [(4, 0, False), (4, 0, True), (4, 16, True), (4, 32, False), (8, 0, False), (2, 16, False)],
)
def test_experts_of_codes(length, bits, block_size, has_zeros):
    constants, zeros = codes(bits, block_size)
    inputs = ["x", "router", *constants, "- - -", *(zeros if has_zeros else ())]
    options = LIMITED | {"expert_weight_bits": bits, "inputs": " ".join(inputs), "tolerance": 1e-4}
    options |= {"block_size": block_size} if block_size else {}
    check_vendor("QMoE", feeds_for(1, length, 64), constants | zeros, native=True, **options)


@pytest.mark.parametrize("normalizes", [0, 1])
def test_shares_may_be_given_apart_from_the_logits(normalizes):
    feeds, (constants, _) = feeds_for(1, 4, 64), codes(4, 0)
    inputs = " ".join([*feeds, *constants, "- - - - - - shares"])
    feeds["shares"] = abs(normal(4, EXPERTS, seed=1))
    options = SWIGLU | {"normalize_routing_weights": normalizes, "tolerance": 1e-4}
    check_vendor("QMoE", feeds, constants, native=True, inputs=inputs, **options)


def test_activations_are_rounded_only_where_the_model_allows_it():
    feeds, (constants, _) = feeds_for(1, 9, 64), codes(4, 32)
    proto = vendor_model("QMoE", feeds, constants, block_size=32, accuracy_level=4, **LIMITED)
    rounded, exact = (
        dataflow.InferenceSession(proto, engine=one).run(None, feeds) for one in ENGINES
    )
    assert_same(rounded, exact, 0.03)


def test_threads_share_large_experts():
    feeds, constants = feeds_for(1, 40, 300), floats(300, 150)
    proto = vendor_model("MoE", feeds, constants, **LIMITED)
    want = dataflow.InferenceSession(proto, engine="numpy").run(None, feeds)
    assert_same(dataflow.InferenceSession(proto, threads=3).run(None, feeds), want, 1e-4)


def test_new_sizes_plan_nothing():
    check_vendor_sizes("MoE", feeds_for, floats(), **SWIGLU)


@pytest.mark.parametrize(
    ("changes", "options", "words"),
    [
        ({}, {"k": 6}, "k is 6, but there are only 5 experts"),
        ({}, {"use_sparse_mixer": 1}, "use_sparse_mixer"),
        ({}, {"swiglu_fusion": 0}, "needs a swiglu_fusion of 1 or 2"),
        ({"second": normal(EXPERTS, 20, 12)}, {}, "fc2_experts_weights has shape"),
        ({"third": normal(EXPERTS, 11, 20)}, {}, "fc3_experts_weights is not supported"),
    ],
)
def test_what_does_not_fit_is_an_error(changes, options, words):
    feeds = feeds_for(1, 2)
    proto = vendor_model("MoE", feeds, floats() | changes, **SWIGLU | options)
    with pytest.raises(dataflow.DataflowError, match=words):
        dataflow.InferenceSession(proto).run(None, feeds)
