import numpy as np
import pytest

import dataflow
from dataflow.generation.options import Options
from dataflow.generation.sampling import Sampler

CHANCES = np.array([0.1, 0.4, 0.0, 0.3, 0.2])


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({"temperature": 0}, [0, 1, 0, 0, 0]),
        ({"temperature": 1e-30}, [0, 1, 0, 0, 0]),
        ({}, CHANCES),
        ({"temperature": 0.5, "top_k": 9}, CHANCES**2),
        ({"top_k": 3}, [0, 4, 0, 3, 2]),
        ({"top_p": 0.65}, [0, 4, 0, 3, 0]),
        ({"top_p": 0.75}, [0, 4, 0, 3, 2]),
        ({"top_k": 3, "top_p": 0.75}, [0, 4, 0, 3, 0]),
        ({"min_p": 0.4}, [0, 4, 0, 3, 2]),
    ],
)
def test_tokens_come_as_often_as_they_should(options, weights):
    with np.errstate(divide="ignore"):
        logits = np.log(CHANCES).astype(np.float32) + 7
    sampler = Sampler(Options(do_sample=True, seed=0, **options))
    chances = np.divide(weights, np.sum(weights))
    counts = np.bincount([sampler.choose(logits) for _ in range(2000)], minlength=5)
    assert list(counts > 0) == list(chances > 0)
    np.testing.assert_allclose(counts / 2000, chances, atol=0.035)


def test_a_nan_is_an_error_and_no_token():
    with pytest.raises(dataflow.ExecutionError, match="token 1 a logit of nan"):
        Sampler(Options()).choose(np.float32([1, np.nan, 2]))
