import numpy as np
import pytest

import dataflow
from dataflow.generation.sampling import Sampler

CHANCES = np.array([0.1, 0.4, 0.0, 0.3, 0.2])


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p", "weights"),
    [
        (0, None, None, [0, 1, 0, 0, 0]),
        (1e-30, None, None, [0, 1, 0, 0, 0]),
        (1, None, None, CHANCES),
        (0.5, 9, 1, CHANCES**2),
        (1, 3, None, [0, 4, 0, 3, 2]),
        (1, None, 0.65, [0, 4, 0, 3, 0]),
        (1, None, 0.75, [0, 4, 0, 3, 2]),
        (1, 3, 0.75, [0, 4, 0, 3, 0]),
    ],
)
def test_tokens_come_as_often_as_they_should(temperature, top_k, top_p, weights):
    with np.errstate(divide="ignore"):
        logits = np.log(CHANCES).astype(np.float32) + 7
    sampler, chances = Sampler(temperature, top_k, top_p, 0), np.divide(weights, np.sum(weights))
    counts = np.bincount([sampler.choose(logits) for _ in range(2000)], minlength=5)
    assert list(counts > 0) == list(chances > 0)
    np.testing.assert_allclose(counts / 2000, chances, atol=0.035)


def test_a_nan_is_an_error_and_no_token():
    with pytest.raises(dataflow.ExecutionError, match="token 1 a logit of nan"):
        Sampler(0, None, None, None).choose(np.float32([1, np.nan, 2]))
