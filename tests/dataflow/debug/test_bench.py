"""On a clock that only the calls move, so that no test here depends on time."""

import itertools
import json
import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

import dataflow
from dataflow.debug.bench import turns
from tests.support import model, node, normal

X = {"x": normal(2, 8)}
QUICK = {"seconds": 1e-3}


def session(op_type="Tanh", name="x"):
    return dataflow.InferenceSession(model(node(op_type, name), {name: ["n", 8]}), engine="numpy")


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0, sleep=lambda seconds: None, process_time=lambda: 0)
    clock.perf_counter_ns, clock.perf_counter = lambda: clock.now, lambda: clock.now / 1e9
    monkeypatch.setattr(turns, "time", clock)
    return clock


def test_turns_cancel_a_slow_spell_and_the_first_call_stands_apart(clock):
    order = []

    def runner(name, nanoseconds):
        def call(feeds):
            slowness = 1000 if name not in order else 3 if clock.now > 0.05e9 else 1
            order.append(name)
            clock.now += nanoseconds * slowness

        return turns.Runner(call, [X])

    ours, rival = runner("ours", 10_000), runner("rival", 20_000)
    ours.first_call(), rival.first_call()
    turns.take_turns([ours, rival], 0.05)
    assert turns.lead_of(ours, rival).median == pytest.approx(2)
    assert (ours.times().first, ours.times().p99) == pytest.approx((1e-2, 3e-5))
    assert sum(a != b for a, b in itertools.pairwise(order)) >= 10


def test_feeds_of_many_sizes_all_count_and_interruptions_do_not(clock):
    calls = itertools.count(1)

    def call(feeds):
        clock.now += feeds["cost"] + (0 if next(calls) % 4 else 5000)

    runner = turns.Runner(call, [{"cost": cost} for cost in (1000, 1000, 10_000)])
    turns.take_turns([runner], 0.001)
    assert runner.times().seconds == pytest.approx(4e-6)


@pytest.mark.parametrize("against", ["onnxruntime", "numpy", lambda feeds: np.tanh(feeds["x"])])
def test_a_rival_that_agrees_gets_a_lead(against):
    result = session().bench({"x": X["x"].tolist()}, against, **QUICK)
    assert result.agrees and result.lead > 0 and not result.failures()


def test_answers_that_differ_are_a_failure(tmp_path):
    onnx.save(model(node("Sigmoid", "other"), {"other": ["n", 8]}), tmp_path / "other.onnx")
    result = session().bench(X, tmp_path / "other.onnx", **QUICK)
    assert not result.agrees and "output 'y'" in result.failures()[0]
    assert "The answers differ" in str(result)
    assert session().bench(X, tmp_path / "other.onnx", min_snr=-100, **QUICK).agrees


def test_every_feed_of_a_pool_and_not_only_nan_must_agree():
    pool = [{"x": abs(X["x"])}, X]
    assert not session("Abs").bench(pool, session("Relu"), **QUICK).agrees
    assert not session("Sqrt").bench({"x": -abs(X["x"])}, "numpy", **QUICK).agrees


def test_a_model_can_be_timed_alone_at_each_size():
    result = session().bench(against=None, dims={"n": [1, 3]}, **QUICK)
    assert [(row.dims, row.lead) for row in result.rows] == [({"n": 1}, None), ({"n": 3}, None)]
    assert "not measured" in result.failures(min_lead=1)[0]


USERS_TESTS = """
import numpy as np

def test_agrees(dataflow_bench):
    assert dataflow_bench("model.onnx", seconds=0.01).lead > 0

def test_too_slow(dataflow_bench):
    dataflow_bench("model.onnx", {"x": [[1.0]]}, "numpy", seconds=0.01, min_lead=1e9)

def test_differs(dataflow_bench):
    dataflow_bench(lambda feeds: np.ones(1), {}, lambda feeds: np.zeros(1), seconds=0.01)
"""


def test_the_fixture_records_a_benchmark_and_fails_a_users_test(tmp_path, request):
    pytest.importorskip("pytest_benchmark")
    onnx.save(model(node("Neg", "x"), {"x": ["n", 1]}), tmp_path / "model.onnx")
    (tmp_path / "test_speed.py").write_text(USERS_TESTS)
    options = ["-p", "dataflow.pytest_plugin", "--benchmark-json=out.json", "--tb=line"]
    environment = {n: one for n, one in os.environ.items() if not n.startswith("PYTEST_")}
    environment |= {"PYTHONPATH": str(request.config.rootpath), "DATAFLOW_ENGINE": "numpy"}
    command = [sys.executable, "-m", "pytest", *options]
    ran = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert "2 failed, 1 passed" in ran.stdout
    assert "expected at least 1e+09x" in ran.stdout and "the answers differ" in ran.stdout
    saved = json.loads((tmp_path / "out.json").read_text())["benchmarks"][0]
    assert saved["stats"]["median"] > 0 and saved["extra_info"]["lead"] > 0
