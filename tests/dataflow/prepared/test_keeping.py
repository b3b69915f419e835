"""When the thread writes. Each program starts its own, since other tests here have none."""

import subprocess
import sys

from tests.restarts import ROOT

_START = """
import gc, os, sys, time, weakref
import numpy as np, dataflow
from dataflow.prepared import keeping

def load():
    return dataflow.InferenceSession(sys.argv[1], engine="native")

def run(session, names=None):
    session.run(names, {"x": np.ones((1, 64), np.float32)})

def wait_until(condition):
    while not condition():
        gc.collect()
        time.sleep(0.01)

load()  # a model is stored from its second load on
session = load()
record = session._keeper.record
"""


def finishes(program, path):
    words = [sys.executable, "-c", _START + program + "print('ended')", path]
    return subprocess.check_output(words, cwd=ROOT, text=True, timeout=100).split() == ["ended"]


def test_a_dropped_session_is_written_and_then_freed(save):
    program = """
keeping._SETTLING_SECONDS = 1000
run(session)
executors = weakref.ref(session._executors)
del session
wait_until(lambda: record.archive is not None and executors() is None)

session = load()
executors = weakref.ref(session._executors)
run(session)
del session
gc.collect()
assert executors() is None  # it had nothing to write
"""
    assert finishes(program, save())


def test_settled_plans_are_written_also_by_a_session_that_resumed(save):
    program = """
keeping._SETTLING_SECONDS = 0.5
run(session)
keeping.wake()
wait_until(lambda: record.archive is not None)

later = load()
record = later._keeper.record
time.sleep(0.6)
run(later, ["product"])
later = None if later._keeper.was_tried else later  # planning was slow, so its end must do
wait_until(lambda: len(record.archive.headers) == 2)
"""
    assert finishes(program, save())
