"""Runs models here, prepares them, and runs them again in a new process."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np

import dataflow

ROOT = Path(__file__).parents[1]


def bits(value):
    if isinstance(value, list):
        return [bits(item) for item in value]
    if isinstance(value, np.ndarray):
        contents = value.tolist() if value.dtype.hasobject else value.tobytes()
        return value.dtype.name, value.shape, contents
    return repr(value)


def outcomes(session, feed_sets):
    """Each call is made twice, since the second takes another road."""
    found = []
    for feeds in [*feed_sets, *feed_sets]:
        try:
            found.append(bits(session.run(None, feeds)))
        except dataflow.DataflowError as error:
            found.append(f"{type(error).__name__}: {error}")
    return found


def is_resumed(session):
    return session._keeper is not None and session._keeper.record.archive is not None


def has_planned(session):
    return not is_resumed(session) or session._keeper.record.has_planner


def restart(cases):
    """`cases` has feed sets by path. Gives the paths whose bits differ, and those planned again."""
    fresh = {}
    for path, feed_sets in cases.items():
        session = dataflow.InferenceSession(path, engine="native")
        fresh[path] = outcomes(session, feed_sets)
        try:
            session.prepare()
        except dataflow.ExecutionError as error:
            assert "nothing has been planned" in str(error), (path, error)
    command = [sys.executable, "-m", "tests.restarts"]
    done = subprocess.run(command, cwd=ROOT, input=pickle.dumps(cases), stdout=subprocess.PIPE)
    assert done.returncode == 0
    later, planned = pickle.loads(done.stdout)
    return [path for path in cases if later[path] != fresh[path]], planned


def main():
    later, planned = {}, []
    os.environ["DATAFLOW_CACHE_GIB"] = "0"
    for path, feed_sets in pickle.load(sys.stdin.buffer).items():
        session = dataflow.InferenceSession(path, engine="native")
        later[path] = outcomes(session, feed_sets)
        if has_planned(session):
            planned.append(path)
    pickle.dump((later, planned), sys.stdout.buffer)


if __name__ == "__main__":
    main()
