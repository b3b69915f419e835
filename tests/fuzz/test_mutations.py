import multiprocessing.connection
import os
import random
import signal

import pytest

from tests.fuzz import __main__ as fuzzer
from tests.fuzz.agreement import random_case
from tests.fuzz.mutations import mutated
from tests.fuzz.survival import assert_runs_or_is_refused


@pytest.mark.parametrize("seed", range(20))
def test_a_mutated_model_runs_or_is_refused(seed):
    draws = random.Random(seed)
    case = random_case(draws)
    while b"Loop" in case.model.SerializeToString():  # it may become endless, which needs a timer
        case = random_case(draws)
    for _ in range(15):
        assert_runs_or_is_refused(
            *mutated(draws, case.model.SerializeToString(), case.feed_sets[0])
        )


@pytest.mark.parametrize(
    ("fault", "report"),
    [(lambda case: os._exit(11), "crash: exit code 11"), (lambda case: signal.pause(), "hang")],
)
def test_the_fuzzer_survives_and_reports(fault, report, monkeypatch):
    monkeypatch.setitem(fuzzer.CHECKS, "graphs", fault)
    poll = multiprocessing.connection.Connection.poll
    patience = iter([60, 60 if report != "hang" else 0])
    monkeypatch.setattr(
        multiprocessing.connection.Connection, "poll", lambda pipe, _: poll(pipe, next(patience))
    )
    (case, nothing), (same_case, failure) = fuzzer.shift("graphs", 0, 60, [])
    assert (same_case, nothing) == (case, None)
    assert failure.startswith(report)
