"""The time of one call, for every model on every runtime that gets its answers right.

Each runtime takes turns with onnxruntime, so its lead over that one is free of the machine's drift.
"""

import importlib.metadata

import pytest

import dataflow
from bench.contestants import CONTESTANTS, open_call

SECONDS = 0.9
YARDSTICK = "onnxruntime"
LEAST_SNR_IF_ROUNDED = 14  # dB


@pytest.mark.parametrize("name", CONTESTANTS)
def test_call(dataflow_bench, benchmark, workload, name, threads):
    contestant = CONTESTANTS[name]
    if contestant.fixes_shapes and (workload.changes_shape or not workload.bindable):
        pytest.skip(f"{name} sits out: it takes fixed shapes of numbers")
    if contestant.is_slow and workload.is_large:
        pytest.skip(f"{name} sits out: the model is too large for it")
    package, opening = contestant.module, (workload.path, workload.pool[0], threads)
    benchmark.group = workload.name
    try:
        dataflow_bench(
            open_call(name, *opening),
            workload.pool,
            None if name == YARDSTICK else open_call(YARDSTICK, *opening),
            seconds=SECONDS,
            rtol=workload.tolerance,
            min_snr=LEAST_SNR_IF_ROUNDED if workload.is_rounded else None,
        )
    except (Exception, pytest.fail.Exception) as error:
        if package in ("dataflow", YARDSTICK):
            raise
        pytest.skip(f"{name} sits out: {' '.join(str(error).split())[:80]}")
    version = dataflow.__version__ if package == "dataflow" else importlib.metadata.version(package)
    benchmark.extra_info.update(runtime=name, version=version, threads=threads)
