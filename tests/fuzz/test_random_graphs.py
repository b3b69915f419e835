from hypothesis import given, settings

from tests.fuzz.agreement import CASES, SETTINGS, assert_agreement


@settings(SETTINGS, max_examples=80, derandomize=True)
@given(CASES)
def test_every_way_of_running_a_random_graph_agrees(case):
    assert_agreement(case)
