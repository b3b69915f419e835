import pytest
from hypothesis import given, settings

from tests.fuzz.agreement import SETTINGS
from tests.fuzz.patterns import PATTERNS
from tests.fuzz.sized_steps import SIZED_STEPS
from tests.fuzz.templates import assert_templates_agree, cases


@pytest.mark.parametrize("start", [None, *SIZED_STEPS, *PATTERNS])
def test_each_call_of_a_template_agrees_with_a_fresh_plan(start):
    seeded = settings(SETTINGS, max_examples=8 if start else 30, derandomize=True)
    seeded(given(cases(start))(assert_templates_agree))()
