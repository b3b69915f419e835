import random

import pytest
from hypothesis import given, settings

import dataflow
from tests.fuzz import patterns
from tests.fuzz.agreement import SETTINGS, assert_agreement, cases, random_case


@settings(SETTINGS, max_examples=50, derandomize=True)
@given(cases(None))
def test_every_way_of_running_a_random_graph_agrees(case):
    assert_agreement(case)


@pytest.mark.parametrize("pattern", patterns.PATTERNS)
def test_every_way_of_running_a_near_fusable_pattern_agrees(pattern):
    settings(SETTINGS, max_examples=12, derandomize=True)(given(cases(pattern))(assert_agreement))()


@pytest.mark.parametrize(
    ("pattern", "sign"),
    [
        (patterns.attention, "Attention"),
        (patterns.gelu, "Gelu"),
        (patterns.layer_normalization, "LayerNormalization"),
        (patterns.product, "Dense"),
    ],
)
def test_the_patterns_fall_on_both_sides_of_their_fusion(pattern, sign):
    models = [random_case(random.Random(seed), pattern).model for seed in range(40)]
    fused = [sign in str(dataflow.InferenceSession(one, engine="numpy")) for one in models]
    assert 4 <= sum(fused) <= 36
