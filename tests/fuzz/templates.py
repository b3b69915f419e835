"""Random graphs on sequences of shapes: each call must give the bits of a fresh plan."""

from typing import NamedTuple

import numpy as np
import onnx
import pytest
from hypothesis import strategies as st

import dataflow
from dataflow.execution.executor import Executor
from tests import guards
from tests.fuzz.drafts import Draft
from tests.fuzz.patterns import PATTERNS
from tests.fuzz.sized_steps import SIZED_STEPS
from tests.fuzz.steps import STEPS

#: Around the edges of vectors, tiles and doubled capacities, and the drafts' own fixed sizes.
EDGES = (0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 13, 15, 16, 17, 24, 25, 31, 32, 33, 48, 64, 65)
_MOST_PRODUCT = 600  # of the two named sizes
_TOLERANCE = 2e-4  # the passes may add in another order
_LARGEST = 1e3


class Case(NamedTuple):
    model: onnx.ModelProto
    feed_sets: list
    landmarks: list  # the values whose size bounds the rounding errors
    side: str | None

    def __repr__(self):
        shapes = [{name: x.shape for name, x in feeds.items()} for feeds in self.feed_sets]
        return f"{onnx.printer.to_text(self.model.graph)}\nfed {shapes}, guarded at {self.side}"


def sizes_in_turn(random, count=10):
    """Pairs that grow, shrink, jump about, are equal, or keep one size."""
    pairs = [(random.choice(EDGES), random.choice(EDGES[1:])) for _ in range(count)]
    manner = random.choice(["any", "any", "growing", "shrinking", "equal at first", "one fixed"])
    if manner in ("growing", "shrinking"):
        pairs.sort(reverse=manner == "shrinking")
    elif manner == "equal at first":
        pairs[:3] = [(m, m) for _, m in pairs[:3]]
    elif manner == "one fixed":
        pairs = [(pairs[0][0], m) for _, m in pairs]
    return [{"n": min(n, _MOST_PRODUCT // m), "m": m} for n, m in pairs]


def _feeds(draft, sizes):
    feeds = {}
    for name, (dtype, shape) in draft.inputs.items():
        array = draft.numbers.normal(size=[sizes.get(size, size) for size in shape])
        if dtype is bool:
            array = array > 0
        elif np.issubdtype(dtype, np.integer):
            array = np.round(array * 3)
        feeds[name] = np.array(array).astype(dtype)
    return feeds


def random_case(random, pattern=None):
    draft = Draft(random)
    draft.input(draft.one_of(("n", "m"), ("m", 8), ("n", "m", 16), ("n",)))
    if pattern:
        draft.pool.append(pattern(draft))
    for _ in range(random.randint(0, 2) if pattern else random.randint(1, 6)):
        kinds = random.choice([STEPS, STEPS, SIZED_STEPS, SIZED_STEPS, PATTERNS])
        draft.pool.append(random.choice(kinds)(draft))
    read = {name for one in draft.nodes for name in one.input}
    draft.outputs += [value for value in draft.pool if value.name not in read or draft.chance(0.1)]
    feed_sets = [_feeds(draft, sizes) for sizes in sizes_in_turn(random)]
    landmarks = list(dict.fromkeys(value.name for value in draft.pool))
    return Case(draft.model(), feed_sets, landmarks, random.choice([*guards.SIDES, None]))


def cases(*patterns):
    """Graphs that start with one of the patterns; None stands for any start."""
    return st.builds(random_case, st.randoms(use_true_random=False), st.sampled_from(patterns))


def assert_templates_agree(case):
    oracle = dataflow.InferenceSession(case.model, engine="numpy", optimize=False)
    with pytest.MonkeyPatch.context() as patch:
        if case.side:
            guards.guard_buffers(patch, case.side)
        for engine in ("native", "numpy"):
            session = dataflow.InferenceSession(case.model, engine=engine, threads=2)
            kept = [{name: x.copy() for name, x in feeds.items()} for feeds in case.feed_sets]
            results = [_outcome(session.run, None, feeds) for feeds in case.feed_sets]
            for number, (feeds, got) in enumerate(zip(kept, results, strict=True)):
                what = f"{engine}: call {number}"
                for name, x in feeds.items():
                    np.testing.assert_array_equal(case.feed_sets[number][name], x, f"{what}: feed")
                fresh = _outcome(_fresh(session), list(feeds.values()))
                scale = _scale(oracle, case, feeds)
                _assert_same_bits(got, fresh, f"{what} against a fresh plan")
                plain = _outcome(_fresh(oracle), list(feeds.values()))
                if isinstance(plain, list):  # a pass may remove a node that would have failed
                    _assert_alike(got, plain, scale, f"{what} against no passes")


def _fresh(session):
    return Executor(session._main.request).run


def _outcome(run, *arguments):
    try:
        return run(*arguments)
    except (dataflow.ShapeError, dataflow.ExecutionError) as error:
        assert "unexpected" not in str(error), error
        return type(error)


def _scale(oracle, case, feeds):
    values = _outcome(oracle.run, case.landmarks, feeds)
    values = values if isinstance(values, list) else []
    return max([1, *(np.abs(x[np.isfinite(x)]).max(initial=1) for x in values)])


def _assert_alike(got, want, scale, what):
    if not isinstance(got, list) or not isinstance(want, list):
        assert not isinstance(got, list) and not isinstance(want, list), f"{what}: one failed"
        return
    for ours, theirs in zip(got, want, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), what
        if scale <= _LARGEST:
            np.testing.assert_allclose(ours, theirs, 0, _TOLERANCE * scale, err_msg=what)


def _assert_same_bits(got, want, what):
    if not isinstance(got, list) or not isinstance(want, list):
        assert got == want, f"{what}: one failed"
        return
    for ours, theirs in zip(got, want, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), what
        assert ours.tobytes() == theirs.tobytes(), what
