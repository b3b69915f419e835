import pytest
from hypothesis import given, settings

from tests.fuzz.agreement import SETTINGS
from tests.fuzz.chains import NESTED_STEPS, PLAIN_STEPS, assert_chains_agree, cases


@pytest.mark.parametrize("start", [None, *PLAIN_STEPS, *NESTED_STEPS])
def test_stages_agree_with_barriers_and_loops_that_run_in_python(start):
    seeded = settings(SETTINGS, max_examples=4 if start else 8, derandomize=True)
    seeded(given(cases(start))(assert_chains_agree))()
