"""The time of one call, for every model on every runtime that gets its answers right."""

import importlib.metadata
import itertools
import time

import numpy as np
import pytest

import dataflow
from bench.contestants import CONTESTANTS, open_call
from tests.support import assert_same

SECONDS = 0.15
TURNS = 3  # runtimes take turns, so that a slow spell of the machine spoils one turn at most
FEWEST_CALLS, MOST_CALLS = 5, 20_000


def checked_call(name, workload, threads):
    """Or else why the runtime sits out."""
    contestant = CONTESTANTS[name]
    if contestant.fixes_shapes and (workload.changes_shape or not workload.bindable):
        return "it takes fixed shapes of numbers"
    if contestant.is_slow and workload.is_large:
        return "the model is too large for it"
    expected = open_call("onnxruntime", workload.path, workload.pool[0], 1)
    try:
        call = open_call(name, workload.path, workload.pool[0], threads)
        for feeds in workload.pool[:4]:
            got, want = call(feeds), expected(feeds)
            if workload.is_rounded:
                assert np.corrcoef(got[0].ravel(), want[0].ravel())[0, 1] > 0.98
            else:
                assert_same(got, want, workload.tolerance)
    except Exception as error:
        if name.startswith(("dataflow", "onnxruntime")):
            raise
        return " ".join(str(error).split())[:80]
    return call


@pytest.mark.parametrize("name", CONTESTANTS)
@pytest.mark.parametrize("turn", range(TURNS))
def test_call(benchmark, workload, turn, name, threads):
    if name not in workload.calls:
        workload.calls[name] = checked_call(name, workload, threads)
    call = workload.calls[name]
    if isinstance(call, str):
        pytest.skip(f"{name} sits out: {call}")
    feeds = itertools.cycle(workload.pool)
    start = time.perf_counter()
    call(next(feeds))
    calls = int(np.clip(SECONDS / (time.perf_counter() - start), FEWEST_CALLS, MOST_CALLS))
    if workload.changes_shape:  # whole rounds of the pool, so that all runtimes do the same work
        calls = len(workload.pool) * max(calls // len(workload.pool), 1)

    benchmark.group = workload.name
    benchmark.pedantic(lambda: call(next(feeds)), rounds=calls, warmup_rounds=calls // 10)
    package, times = CONTESTANTS[name].module, benchmark.stats.stats.data
    is_ours = package == "dataflow"
    benchmark.extra_info.update(
        runtime=name,
        version=dataflow.__version__ if is_ours else importlib.metadata.version(package),
        threads=threads,
        seconds=float(np.mean(times) if workload.changes_shape else np.median(times)),
        p99=float(np.percentile(times, 99)),
    )
