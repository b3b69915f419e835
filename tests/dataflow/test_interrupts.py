"""A session computes with its own weights, and an interrupt anywhere leaves everything usable."""

import gc
import itertools
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import dataflow
from tests.support import model, node

ROOT = Path(__file__).parents[2]
PACKAGES = tuple(str(ROOT / name) for name in ("dataflow", "nodes", "tensor_map"))
WIDTH = 24


def weighted(weight, **options):
    weights = np.full((WIDTH, WIDTH), weight, np.float32)
    proto = model(node("MatMul", "x w"), {"x": ["n", WIDTH]}, constants={"w": weights})
    return dataflow.InferenceSession(proto, threads=1, **options)


def weight_of(session, rows=1):
    (y,) = session.run(None, {"x": np.ones((rows, WIDTH), np.float32)})
    assert y.shape == (rows, WIDTH) and y.min() == y.max()
    return y[0, 0] / WIDTH


def is_interrupted(action, after_lines):
    """Raises KeyboardInterrupt before one of our lines, as Ctrl-C could."""
    lines = itertools.count()

    def trace(frame, event, _):
        if not frame.f_code.co_filename.startswith(PACKAGES):
            return None
        if event == "line" and next(lines) == after_lines:
            raise KeyboardInterrupt
        return trace

    earlier = sys.gettrace()
    sys.settrace(trace)
    try:
        action()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(earlier)
        gc.enable()  # a trace can fall between a `finally` and its first line; a signal cannot
    return False


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_own_weights_after_an_interrupt_anywhere_in_loading_or_planning(engine):
    assert weight_of(weighted(1, engine=engine), 3) == 1
    for lines in itertools.count(0, 37):
        made = []

        def load_and_run(made=made, weight=lines):
            made.append(weighted(weight, engine=engine))
            for rows in (2, 3, 40, 40):
                weight_of(made[0], rows)

        if not is_interrupted(load_and_run, lines):
            break
        for victim in made:
            assert [weight_of(victim, rows) for rows in (40, 2, 5)] == [lines] * 3
        assert weight_of(weighted(lines + 1, engine=engine)) == lines + 1
    assert lines > 1000


def test_own_weights_in_an_atexit_handler():
    program = """
import atexit, gc
from tests.dataflow.test_interrupts import weighted, weight_of

def at_exit():
    for weight in range(1, 31):
        print(weight_of(weighted(weight)) == weight)
        gc.collect(1)

atexit.register(at_exit)
weight_of(weighted(1))
"""
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True)
    assert printed.split() == ["True"] * 30


def test_packed_weights_count_under_the_memory_limit():
    weights = np.random.default_rng(0).normal(size=(4096, 64)).astype(np.float32)
    proto = model(node("MatMul", "x w"), {"x": [1, 4096]}, constants={"w": weights})
    feeds = {"x": np.ones((1, 4096), np.float32)}
    roomy = dataflow.InferenceSession(proto, engine="native")
    roomy.run(None, feeds)
    packed = roomy._main.request.engine.weights.nbytes
    assert packed >= weights.nbytes
    tight = dataflow.InferenceSession(proto, engine="native", memory_limit=packed + 1000)
    with pytest.raises(dataflow.MemoryLimitError):
        tight.run(None, feeds)
