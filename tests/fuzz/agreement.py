"""Random graphs, on which every way of running a model must agree."""

import dataclasses
from typing import NamedTuple

import numpy as np
import onnx
import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

import dataflow
from dataflow.execution.executor import Executor
from tests import guards
from tests.fuzz.drafts import Draft
from tests.fuzz.patterns import PATTERNS
from tests.fuzz.steps import STEPS
from tests.support import reference_session

SETTINGS = settings(deadline=None, database=None, suppress_health_check=list(HealthCheck))

_TOLERANCE = 2e-4  # of the largest number on the way; rounding grows through several layers
_LARGEST = 1e3  # beyond it, a Softmax or Sin makes much of a rounding error


class Case(NamedTuple):
    model: onnx.ModelProto
    feed_sets: list
    landmarks: list  # the values whose size bounds the rounding errors
    side: str

    def __repr__(self):
        shapes = [{name: x.shape for name, x in feeds.items()} for feeds in self.feed_sets]
        return f"{onnx.printer.to_text(self.model.graph)}\nfed {shapes}"


def random_case(random, pattern=None):
    draft = Draft(random)
    if pattern:
        draft.pool.append(pattern(draft))
    for _ in range(random.randint(0, 2) if pattern else random.randint(1, 8)):
        draft.pool.append(random.choice(PATTERNS if draft.chance(0.3) else STEPS)(draft))
    read = {name for one in draft.nodes for name in one.input}
    draft.outputs += [value for value in draft.pool if value.name not in read or draft.chance(0.1)]
    feed_sets = [draft.feeds(finite) for finite in (True, True, False)]
    landmarks = list(dict.fromkeys(value.name for value in draft.pool))
    return Case(draft.model(), feed_sets, landmarks, random.choice(guards.SIDES))


def cases(*patterns):
    """Graphs that start with one of the patterns; None stands for any start."""
    return st.builds(random_case, st.randoms(use_true_random=False), st.sampled_from(patterns))


def assert_agreement(case):
    """The unoptimised NumPy engine is the oracle. Each way runs every set of feeds twice."""
    oracle = dataflow.InferenceSession(case.model, engine="numpy", optimize=False)
    wanted = [oracle.run(None, feeds) for feeds in case.feed_sets]
    scales = [_largest(oracle.run(case.landmarks, feeds)) for feeds in case.feed_sets]
    names = [one.name for one in case.model.graph.output]
    rounds = list(zip(case.feed_sets, wanted, scales, strict=True)) * 2
    for way, run in _ways(case, oracle).items():
        results = [run(feeds) for feeds, *_ in rounds]
        for number, got in enumerate(results):  # only now, so that none has changed
            _, want, scale = rounds[number]
            for name, ours, theirs in zip(names, got or (), want, strict=bool(got)):
                what = f"{way}: {name} on call {number}"
                assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), what
                _assert_close(ours, theirs, scale, what)


def _ways(case, oracle):
    def session(**options):
        return dataflow.InferenceSession(case.model, **options)

    native, numpy = session(engine="native", threads=2), session(engine="numpy")
    plain = session(engine="native", optimize=False)
    return {
        "the oracle again": lambda feeds: oracle.run(None, feeds),
        "NumPy, optimised": lambda feeds: numpy.run(None, feeds),
        "NumPy, separate buffers": _separate(oracle, case.side),
        "native, separate buffers": _separate(native, case.side),
        "native, not optimised": lambda feeds: plain.run(None, feeds),
        "native": lambda feeds: native.run(None, feeds),
        "native, bound": lambda feeds: _bound(native, feeds),
        "onnxruntime": _onnxruntime(case, oracle),
    }


def _separate(session, side):
    request = session._main.request
    apart = request.engine.with_settings(reuse_memory=False)
    executor = Executor(dataclasses.replace(request, engine=apart))

    def run(feeds):
        with pytest.MonkeyPatch.context() as patch:
            guards.guard_buffers(patch, side)
            return executor.run([feeds[name] for name in request.graph.inputs])

    return run


def _bound(session, feeds):
    step = session.bind(feeds)
    step()
    step()
    return list(step.outputs.values())


def _onnxruntime(case, oracle):
    """It is asked only where all values are finite and none is empty: elsewhere it has faults."""
    try:
        session = reference_session(case.model)
    except Exception as error:
        if "NOT_IMPLEMENTED" not in str(error):  # it lacks many operators in float64
            raise
        return lambda feeds: None
    names = [name for one in case.model.graph.node for name in one.output]

    def run(feeds):
        values = [*feeds.values(), *oracle.run(names, feeds)]
        tensors = [x for x in values if not isinstance(x, list)]
        is_plain = all(x.size and not np.isnan(x).any() for x in tensors)
        return session.run(None, feeds) if is_plain and _are_finite(feeds.values()) else None

    return run


def _are_finite(arrays):
    return all(np.isfinite(x).all() for x in arrays)


def _largest(arrays):
    return max(np.abs(x[np.isfinite(x)]).max(initial=1) for x in arrays)


def _assert_close(got, want, scale, what):
    if scale <= _LARGEST:
        np.testing.assert_allclose(got, want, 0, _TOLERANCE * scale, err_msg=what)
