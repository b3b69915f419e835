import os

import numpy as np
import pytest

import dataflow
from tests.support import model, node, normal

threadpoolctl = pytest.importorskip("threadpoolctl")


def counts():
    return {
        one["num_threads"] for one in threadpoolctl.threadpool_info() if one["user_api"] == "blas"
    }


@pytest.mark.skipif(os.cpu_count() == 1 or not counts(), reason="no threads to limit")
def test_a_numpy_step_is_held_to_the_sessions_threads(monkeypatch):
    seen, matmul = [], np.matmul

    def watched(*arguments, **options):
        seen.append(min(counts()))
        return matmul(*arguments, **options)

    monkeypatch.setattr(np, "matmul", watched)
    feeds = {"x": normal(100, 100)}
    session = dataflow.InferenceSession(
        model(node("MatMul", "x x"), feeds), engine="numpy", threads=1
    )
    with threadpoolctl.threadpool_limits(2, "blas"):
        session.run(None, feeds)
        assert (seen, counts()) == ([1], {2})
