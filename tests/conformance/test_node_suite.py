import numpy as np
import pytest

from dataflow import backend
from tests.conformance import suite

BFLOAT16_RTOL = 2**-6  # two units in the last place, as in ONNX's own runner


def assert_matches(got, want, case):
    if want is None:
        assert got is None
    elif isinstance(want, list):
        assert isinstance(got, list)
        for pair in zip(got, want, strict=True):
            assert_matches(*pair, case)
    else:
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if "float" in want.dtype.name or want.dtype.kind == "c":
            rtol = max(case.rtol, BFLOAT16_RTOL) if want.dtype.name == "bfloat16" else case.rtol
            wide = complex if want.dtype.kind == "c" else float
            np.testing.assert_allclose(got.astype(wide), want.astype(wide), rtol, case.atol)
        else:
            np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("index", range(suite.SLICES))
def test_only_the_known_failures_fail(engine, index):
    def run(case):
        prepared = backend.prepare(case.model, engine=engine)
        for inputs, outputs in suite.data_sets(case):
            assert_matches(list(prepared.run(inputs)), outputs, case)

    failures = suite.failures_in(index, run)
    assert {name: why for name, why in failures.items() if name not in suite.KNOWN_TO_FAIL} == {}
    names = {case.name for case in suite.node_tests()[index :: suite.SLICES]}
    assert names & suite.KNOWN_TO_FAIL - suite.RANDOM <= set(failures), "it passes: unlist it"
    assert all(why.startswith("AssertionError") for why in failures.values()), failures


def test_every_known_failure_is_a_node_test():
    assert {case.name for case in suite.node_tests()} >= suite.KNOWN_TO_FAIL
