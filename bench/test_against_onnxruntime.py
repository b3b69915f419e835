import itertools
import os

import pytest

import dataflow
from tests.support import assert_same, bert_feeds, download, model, node, normal


def mlp():
    nodes = [node("Gemm", "x w1", "a"), node("Tanh", "a", "h"), node("Gemm", "h w2")]
    weights = {"w1": normal(48, 64) / 7, "w2": normal(64, 16) / 8}
    pool = [{"x": normal(1, 48, seed=seed)} for seed in range(64)]
    return model(nodes, {"x": ["n", 48]}, constants=weights).SerializeToString(), pool


def minilm():
    pool = [bert_feeds(16, seed=seed) for seed in range(4)]
    return download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), pool


def onnxruntime_session(source):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(source, options)


@pytest.mark.parametrize("runtime", ["dataflow", "onnxruntime"])
@pytest.mark.parametrize("build", [mlp, minilm])
def test_run(benchmark, build, runtime):
    source, pool = build()
    theirs = onnxruntime_session(source)
    session = dataflow.InferenceSession(source, threads=1) if runtime == "dataflow" else theirs
    assert_same(session.run(None, pool[0]), theirs.run(None, pool[0]), 1e-4)
    feeds = itertools.cycle(pool)
    benchmark.group = build.__name__
    benchmark(lambda: session.run(None, next(feeds)))
