import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import dataflow
from dataflow.native.runtime import threads
from tests.support import assert_same, model, node, normal, operations


def large(rows):
    nodes = [
        node("MatMul", "x w", "p"),
        node("Tanh", "p", "h"),
        node("LayerNormalization", "h scale", "n"),
        node("Transpose", "n", "t", perm=[0, 2, 1]),
        node("MatMul", "n t", "scores"),
        node("Softmax", "scores", "weights"),
        node("MatMul", "weights n", "mixed"),
        node("Softmax", "mixed", "columns", axis=1),
        node("Sub", "columns h", "d"),
        node("ReduceSum", "d last", "y"),
    ]
    constants = {"w": normal(70, 90) / 8, "scale": normal(90) / 4, "last": [-1]}
    feeds = {"x": normal(3, rows, 70)}
    return model(nodes, {"x": ["b", "n", 70]}, "y d t", constants), feeds


@pytest.mark.parametrize("count", [2, 3, 7])
@pytest.mark.parametrize("rows", [1, 5, 67])
def test_any_count_of_threads_gives_the_same_answer(monkeypatch, rows, count):
    monkeypatch.setattr(threads, "WORK_PER_THREAD", 100)
    proto, feeds = large(rows)
    alone, shared = (
        dataflow.InferenceSession(proto, engine="native", threads=n) for n in (1, count)
    )
    assert any(
        call.kernel.name == "dispatch" for one in operations(shared, feeds) for call in one.calls
    )
    want = alone.run(None, feeds)
    with ThreadPoolExecutor(3) as callers:
        for got in callers.map(lambda _: shared.run(None, feeds), range(12)):
            assert_same(got, want)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_small_model_starts_no_worker_and_idle_workers_sleep():
    program = """
import os, pathlib, time, numpy, dataflow
from tests.support import model, node, normal

def run(size):
    proto = model(node("MatMul", "x w"), {"x": [size, size]}, constants={"w": normal(size, size)})
    session = dataflow.InferenceSession(proto, engine="native", threads=2)
    session.run(None, {"x": normal(size, size)})

def new_threads(most):
    while len(new := set(os.listdir("/proc/self/task")) - before) > most:
        time.sleep(0.01)  # the thread that compiled has yet to end
    return new

before = set(os.listdir("/proc/self/task"))
run(32)
assert not new_threads(0)
run(256)
(worker,) = new_threads(1)
while "(sleeping)" not in pathlib.Path(f"/proc/self/task/{worker}/status").read_text():
    time.sleep(0.01)
print("asleep")
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=120)
    assert result.stdout.strip() == b"asleep", result.stderr
