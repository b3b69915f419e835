"""The time of one call, for every model on every runtime that gets its answers right."""

import importlib.metadata
import itertools
import subprocess
import sys
import time

import numpy as np
import pytest

import dataflow
from bench.contestants import CONTESTANTS, open_call
from tests.support import assert_same

SECONDS = 0.25
TURNS = 3  # runtimes take turns, so that a slow spell of the machine spoils one turn at most
FEWEST_CALLS, MOST_CALLS = 3, 20_000


def checked_call(name, workload, threads):
    call = open_call(name, workload.path, workload.pool[0], threads)
    expected = open_call("onnxruntime", workload.path, workload.pool[0], 1)
    for feeds in workload.pool[:3]:
        assert_same(call(feeds), expected(feeds), workload.tolerance)
    return call


def first_result_seconds(name, workload, threads):
    arguments = ["-m", "bench.contestants", name, workload.path, workload.feeds_path, str(threads)]
    return float(subprocess.check_output([sys.executable, *arguments]).split()[-1])


@pytest.mark.parametrize("name", CONTESTANTS)
@pytest.mark.parametrize("turn", range(TURNS))
def test_call(benchmark, workload, turn, name, threads):
    if CONTESTANTS[name].binds and not workload.bindable:
        pytest.skip("text is not bound")
    try:
        call = checked_call(name, workload, threads)
    except Exception as error:
        if name.startswith(("dataflow", "onnxruntime")):
            raise
        pytest.skip(f"{name} sits out: {' '.join(str(error).split())[:80]}")
    feeds = itertools.cycle(workload.pool)
    start = time.perf_counter()
    call(next(feeds))
    calls = int(np.clip(SECONDS / (time.perf_counter() - start), FEWEST_CALLS, MOST_CALLS))

    benchmark.group = workload.name
    benchmark.pedantic(lambda: call(next(feeds)), rounds=calls, warmup_rounds=calls // 10)
    package = CONTESTANTS[name].module.split(".")[0]
    benchmark.extra_info.update(
        runtime=name,
        version=dataflow.__version__
        if package == "dataflow"
        else importlib.metadata.version(package),
        threads=threads,
        p99=float(np.percentile(benchmark.stats.stats.data, 99)),
    )
    if turn == 0 or name in ("dataflow", "onnxruntime"):
        benchmark.extra_info["first_result"] = first_result_seconds(name, workload, threads)
    if name == "dataflow":
        step = dataflow.InferenceSession(workload.path, threads=threads).bind(workload.pool[0])
        benchmark.extra_info["arena_bytes"] = step.tensor_map.nbytes
