"""A pytest-benchmark fixture that races a model. Opt in with `pytest -p dataflow.pytest_plugin`."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import pytest

from dataflow.debug.bench.bench import Agreement, Case, as_pool, bench
from dataflow.debug.bench.report import Benchmark
from dataflow.debug.bench.rivals import as_contestant
from dataflow.debug.bench.turns import Feeds
from dataflow.debug.compare.differences import Tolerance
from dataflow.session import InferenceSession

_MOST_ROUNDS = 10_000  # pytest-benchmark keeps, and may save, the time of each


class BenchFixture:
    """What the `dataflow_bench` fixture gives. Call it once in a test."""

    def __init__(self, benchmark: Any) -> None:
        self.benchmark = benchmark

    def __call__(
        self,
        model: Any,
        feeds: Feeds | Sequence[Feeds] | None = None,
        against: Any = "onnxruntime",
        *,
        min_lead: float | None = None,
        seconds: float = 1.0,
        rtol: float | None = None,
        atol: float | None = None,
        min_snr: float | None = None,
    ) -> Benchmark:
        """As `session.bench`, but the test fails if answers differ or the lead is too small.

        `model` is a session, or what one is made from. It may also be a function from feeds to
        outputs, to be timed against a session or another function. The default feeds are random.
        """
        __tracebackhide__ = True
        if self.benchmark.disabled:  # by --benchmark-disable: the answers are still checked
            seconds, min_lead = 1e-9, None
        if callable(model):
            ours, pool = as_contestant(model), as_pool([] if feeds is None else feeds)
            rival = None if against is None else as_contestant(against)
            agreement = Agreement(Tolerance.checked(rtol, atol), min_snr)
            result = bench(ours, rival, [Case(pool)], seconds, agreement, None)
        else:
            session = model if isinstance(model, InferenceSession) else InferenceSession(model)
            ours = as_contestant(session)
            pool = as_pool(session.random_feeds() if feeds is None else feeds)
            result = session.bench(
                pool, against, seconds=seconds, rtol=rtol, atol=atol, min_snr=min_snr
            )
            pool = [session.random_feeds(given=one) for one in pool]  # in the inputs' types
        (row,) = result.rows
        upcoming, call = itertools.cycle(pool), ours.call
        rounds = max(min(row.ours.calls // 2, _MOST_ROUNDS) // len(pool), 1) * len(pool)
        self.benchmark.pedantic(lambda: call(next(upcoming)), rounds=rounds, warmup_rounds=1)
        self.benchmark.extra_info.update(
            asdict(row), against=result.against, threads=result.threads
        )
        if failures := result.failures(min_lead):
            pytest.fail("\n".join([*failures, "", str(result)]))
        return result


@pytest.fixture
def dataflow_bench(request: pytest.FixtureRequest) -> BenchFixture:
    """Checks a model's answers against a rival's, times both, and records ours as a benchmark."""
    try:
        return BenchFixture(request.getfixturevalue("benchmark"))
    except pytest.FixtureLookupError:
        pytest.fail("dataflow_bench needs pytest-benchmark: pip install pytest-benchmark", False)
