"""Whatever the model, both engines give the same values, or refuse it with our own words."""

import traceback

import numpy as np

import dataflow
from tests.fuzz.values import assert_same_values
from tests.support import ENGINES

MEMORY_LIMIT = 32 << 20


def assert_runs_or_is_refused(data, feeds):
    outcomes = [_outcome(data, feeds, engine) for engine in ENGINES]
    if not any(isinstance(one, dataflow.MemoryLimitError) for one in outcomes):  # scratch differs
        refused = [one for one in outcomes if isinstance(one, Exception)]
        assert len(refused) != 1, f"only one engine refuses it: {refused[0]}"
        if not refused:
            assert_same_values(data, feeds, *outcomes, MEMORY_LIMIT)


def _outcome(data, feeds, engine):
    try:
        session = dataflow.InferenceSession(data, engine=engine, memory_limit=MEMORY_LIMIT)
        for _ in range(2):
            results = session.run(None, feeds)
    except dataflow.DataflowError as error:
        cause = error
        while cause.__cause__ is not None:
            cause = cause.__cause__
        is_explained = isinstance(cause, dataflow.DataflowError) or _was_foreseen(error)
        assert is_explained, f"{type(cause).__name__} at {origin(cause)} is passed on: {error}"
        return error
    largest = max((one.nbytes for one in results if isinstance(one, np.ndarray)), default=0)
    assert largest <= MEMORY_LIMIT, f"an output of {largest} bytes passed the memory limit"
    return results


def _was_foreseen(error):
    """Whether the first of our errors has words of its own, and not only the foreign one's."""
    while isinstance(error.__cause__, dataflow.DataflowError):
        error = error.__cause__
    wrappers = ("evaluation.py", "chain.py", "node.py", "failures.py", "members.py")
    return not origin(error).partition(":")[0].endswith(wrappers)


def origin(error):
    """The innermost line of this project that the error passed."""
    frames = traceback.extract_tb(error.__traceback__)
    frame = next((one for one in frames[::-1] if "site-packages" not in one.filename), frames[-1])
    return f"{'/'.join(frame.filename.split('/')[-2:])}:{frame.lineno}"
