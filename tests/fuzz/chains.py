"""Chains of barriers and loops, on sequences of data whose counts are 0, 1 and past each capacity.

All values are small integers, so every way of running a chain must give the very same numbers.
Some calls fail in the middle, or are cut short where native code asks Python for something.
"""

import random
from typing import NamedTuple

import numpy as np
import onnx
import pytest
from hypothesis import strategies as st

import dataflow
from dataflow.execution.native_workspace import NativeWorkspace
from dataflow.machine.words import WorkspaceRequest
from tests import guards

LENGTHS = (0, 0, 1, 1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 31, 32, 33, 65)
COUNTS = (0, 0, 1, 1, 2, 3, 4, 5, 8, 9, 17)
HUGE = (-1, 2**31, 2**32 + 1, 2**62, 2**63 - 1, -(2**63))
_LIMIT = 64 << 20
_CONSTANTS = {"zero": 0, "one": 1, "two": 2, "three": 3, "seven": 7, "many": 24}
_VECTORS = {"first": [0], "second": [1], "all": [-1], "head": [6]}


class Case(NamedTuple):
    model: onnx.ModelProto
    feed_sets: list
    side: str | None
    seed: int

    def __repr__(self):
        feeds = [{name: x.tolist() for name, x in one.items()} for one in self.feed_sets]
        return f"{onnx.printer.to_text(self.model.graph)}\nfed {feeds}, guarded at {self.side}"


class Writer:
    """Each step takes a vector of any length, and gives another."""

    def __init__(self, draws, vectors, names, depth=0):
        self.draws, self.vectors, self.names, self.depth = draws, list(vectors), names, depth
        self.lines = []

    def add(self, text, count=1):
        made = [f"v{next(self.names)}" for _ in range(count)]
        self.lines.append(f"{', '.join(made)} = {text}")
        return made if count > 1 else made[0]

    def steps(self, count):
        kinds = PLAIN_STEPS + (NESTED_STEPS if self.depth < 2 else [])
        for _ in range(count):
            self.vectors.append(self.draws.choice(kinds)(self, self.vector()))
        return self.vectors[-1]

    def vector(self):
        return self.draws.choice([self.vectors[-1], self.draws.choice(self.vectors)])

    def scalar(self):
        """From 0 to 6, and known only once the run has got there."""
        total = self.add(f"ReduceSum <keepdims = 0> ({self.vector()})")
        return self.add(f"Mod({total}, seven)")

    def size(self):
        return self.add(f"Unsqueeze({self.scalar()}, first)")

    def mask(self, x):
        return self.add(f"Greater({x}, {self.draws.choice(['zero', 'two', 'three', 'seven'])})")

    def short(self, x):
        return self.add(f"Slice({x}, first, head)")

    def inner(self, *vectors):
        return Writer(self.draws, [*self.vectors, *vectors], self.names, self.depth + 1)

    def as_graph(self, inputs, outputs):
        copies = [self.add(f"Identity({name})") for name in outputs]
        return (
            f"g{next(self.names)} ({inputs}) => ({', '.join(copies)}) {{ {'  '.join(self.lines)} }}"
        )


def non_zero(w, x):
    places = w.add(f"Transpose({w.add(f'NonZero({w.mask(x)})')})")
    return w.add(f"GatherND({x}, {places})")


def compress(w, x):
    return w.add(f"Compress{w.draws.choice(['', ' <axis = 0>'])} ({x}, {w.mask(x)})")


def unique(w, x):
    settings = f"sorted = {w.draws.randrange(2)}{w.draws.choice(['', ', axis = 0'])}"
    return w.draws.choice(w.add(f"Unique <{settings}> ({x})", 4))


def top_k(w, x):
    count = w.add(f"Min({w.size()}, {w.add(f'Shape({x})')})")
    return w.draws.choice(w.add(f"TopK({x}, {count})", 2))


def sliced(w, x):
    return w.add(f"Slice({x}, {w.draws.choice(['first', w.size()])}, {w.size()})")


def counted(w, x):
    limit, kind = w.scalar(), w.draws.choice(["whole", "stepped", "float"])
    if kind == "float":
        bounds = ", ".join(w.add(f"Cast <to = 1> ({name})") for name in ("zero", limit, "two"))
        return w.add(f"Cast <to = 7> ({w.add(f'Range({bounds})')})")
    step = w.add(f"Add({w.scalar()}, one)") if kind == "stepped" else "one"
    return w.add(f"Range(zero, {limit}, {step})")


def repeated(w, x):
    if w.draws.random() < 0.5:
        return w.add(f"Tile({w.short(x)}, {w.size()})")
    shape = w.add(f"Concat <axis = 0> ({w.size()}, second)")
    return w.add(f"Reshape({w.add(f'Expand({w.short(x)}, {shape})')}, all)")


def joined(w, x):
    others = [w.short(w.vector()) for _ in range(w.draws.randint(1, 3))]
    return w.add(f"Concat <axis = 0> ({', '.join([x, *others])})")


def shifted(w, x):
    return w.add(f"Mod({w.add(f'Add({x}, {w.scalar()})')}, seven)")


def failing(w, x):
    """Out of range for some data."""
    return w.add(f"Gather({x}, {w.size()})") if w.draws.random() < 0.3 else shifted(w, x)


def chosen(w, x):
    condition, arms = w.add(f"Greater({w.scalar()}, two)"), []
    for name in ("then_branch", "else_branch"):
        arm = w.inner(x)
        arms.append(f"{name} = {arm.as_graph('', [arm.steps(w.draws.randint(0, 2))])}")
    return w.add(f"If({condition}) <{', '.join(arms)}>")


def _loop(w, x, second=None):
    """The start of a Loop that carries `x`: its inputs, its body, and the body's own inputs."""
    counter, flag, carried, other = (f"v{next(w.names)}" for _ in range(4))
    body = w.inner(carried)
    body.vectors.insert(0, body.add(f"Unsqueeze({counter}, first)"))
    count = w.draws.choice(["count", "three", w.scalar()]) if not w.depth else "two"
    declared = f"int64 {counter}, bool {flag}, int64[?] {carried}"
    if second:
        declared += f", {second[1]} {other}"
    inputs = f"{count}, , {x}" + (f", {second[0]}" if second else "")
    stops_early = w.draws.random() < 0.4
    condition = body.add(f"Less({body.scalar()}, head)") if stops_early else flag
    return inputs, body, declared, condition, (carried, other)


def _bounded(body, x):
    return body.add(f"Slice({x}, first, {body.add('Unsqueeze(many, first)')})")


def carrying(w, x):
    inputs, body, declared, condition, (carried, other) = _loop(w, x, (w.vector(), "int64[?]"))
    body.vectors.insert(0, other)
    following = [_bounded(body, body.steps(w.draws.randint(1, 2)))]
    following.insert(w.draws.randrange(2), w.draws.choice([carried, other]))
    graph = body.as_graph(declared, [condition, *following])
    return w.draws.choice(w.add(f"Loop({inputs}) <body = {graph}>", 2))


def scanning(w, x):
    inputs, body, declared, condition, _ = _loop(w, x)
    following = _bounded(body, body.steps(w.draws.randint(0, 2)))
    item = body.add(f"Concat <axis = 0> ({body.size()}, {body.size()})")
    if w.draws.random() < 0.1:  # its shape may change, which is an error
        item = following
    graph = body.as_graph(declared, [condition, following, item])
    last, items = w.add(f"Loop({inputs}) <body = {graph}>", 2)
    return w.draws.choice([last, w.add(f"Reshape({w.add(f'Flatten <axis = 0> ({items})')}, all)")])


def collecting(w, x):
    start = w.add(f"SequenceConstruct({w.short(x)})")
    inputs, body, declared, condition, (_, items) = _loop(w, x, (start, "seq(int64[?])"))
    following = _bounded(body, body.steps(w.draws.randint(1, 2)))
    grown = body.add(f"SequenceInsert({items}, {body.short(following)})")
    graph = body.as_graph(declared, [condition, following, grown])
    _, sequence = w.add(f"Loop({inputs}) <body = {graph}>", 2)
    return w.add(f"ConcatFromSequence <axis = 0> ({sequence})")


PLAIN_STEPS = [
    non_zero,
    compress,
    unique,
    top_k,
    sliced,
    counted,
    repeated,
    joined,
    shifted,
    failing,
]
NESTED_STEPS = [chosen, carrying, scanning, collecting]


def _feeds(draws):
    highest = draws.choice([0, 1, 3, 9, 9])
    feeds = {
        name: np.array([draws.randint(0, highest) for _ in range(draws.choice(LENGTHS))], np.int64)
        for name in ("a", "b")
    }
    copies = draws.choice(HUGE) if draws.random() < 0.1 else draws.choice((0, 1, 2))
    return feeds | {"count": np.array(draws.choice(COUNTS)), "copies": np.array([copies] * 2)}


def random_case(draws, first_step=None):
    writer = Writer(draws, ["a", "b"], iter(range(10**6)))
    if first_step:
        writer.vectors.append(first_step(writer, "a"))
    writer.steps(draws.randint(1, 2 if first_step else 6))
    outputs = [writer.vectors[-1], *draws.sample(writer.vectors, 2)]
    if draws.random() < 0.3:  # a size that may overflow, after the other stages
        shape = writer.add(f"Add(copies, {writer.add(f'Mod({writer.size()}, one)')})")
        outputs.append(writer.add(f"Expand({writer.scalar()}, {shape})"))
    constants = [f"int64 {name} = {{{value}}}" for name, value in _CONSTANTS.items()]
    constants += [f"int64[1] {name} = {{{value}}}" for name, (value,) in _VECTORS.items()]
    text = f"""<ir_version: 10, opset_import: ["" : 21]>
        chain (int64[n] a, int64[m] b, int64 count, int64[2] copies) => ({", ".join(outputs)})
        <{", ".join(constants)}> {{ {"  ".join(writer.lines)} }}"""
    feed_sets = [_feeds(draws) for _ in range(8)]
    side = draws.choice([*guards.SIDES, None])
    proto = onnx.parser.parse_model(text)
    drop_unread_nodes(proto.graph)
    return Case(proto, feed_sets, side, draws.getrandbits(32))


def drop_unread_nodes(graph):
    """So that every failure of the oracle is one that a result depends on. Gives the names read."""
    read = {one.name for one in graph.output}
    for position, node in reversed(list(enumerate(graph.node))):
        if read.isdisjoint(node.output):
            del graph.node[position]
            continue
        read.update(node.input)
        for attribute in node.attribute:
            if attribute.HasField("g"):
                read |= drop_unread_nodes(attribute.g)
    return read


def cases(first_step=None):
    return st.builds(random_case, st.integers(0, 2**32).map(random.Random), st.just(first_step))


def assert_chains_agree(case):
    """The oracle runs each barrier and each loop in Python, on the model as it was written."""
    oracle = dataflow.InferenceSession(
        case.model, engine="numpy", optimize=False, memory_limit=_LIMIT
    )
    wanted = [_outcome(oracle, feeds) for feeds in case.feed_sets]
    draws = random.Random(case.seed)
    with pytest.MonkeyPatch.context() as patch:
        if case.side:
            guards.guard_buffers(patch, case.side)
        for engine in ("native", "numpy"):
            session = dataflow.InferenceSession(case.model, engine=engine, memory_limit=_LIMIT)
            for number, (feeds, want) in enumerate(zip(case.feed_sets, wanted, strict=True)):
                if engine == "native" and draws.random() < 0.3:
                    _run_interrupted(session, feeds, draws)
                given = {name: x.copy() for name, x in feeds.items()}
                _assert_alike(_outcome(session, given), want, f"{engine}: call {number}")
                for name, x in feeds.items():
                    np.testing.assert_array_equal(given[name], x, f"{engine}: a feed was written")


def _run_interrupted(session, feeds, draws):
    """Ctrl-C comes just before or just after Python answers one of native code's requests."""
    left = [draws.randrange(12)]

    def count_down():
        left[0] -= 1
        if left[0] == -1:
            raise KeyboardInterrupt

    def interrupting(method):
        return lambda workspace: (count_down(), method(workspace), count_down())

    with pytest.MonkeyPatch.context() as patch:
        for name in (request.name.lower() for request in WorkspaceRequest):
            patch.setattr(NativeWorkspace, name, interrupting(getattr(NativeWorkspace, name)))
        try:
            _outcome(session, feeds)
        except KeyboardInterrupt:
            return
    assert left[0] >= 0, "an interrupt was swallowed"


def _outcome(session, feeds):
    try:
        return session.run(None, feeds)
    except dataflow.DataflowError as error:
        assert "unexpected" not in str(error) and "kernel refused" not in str(error), error
        return error


def _assert_alike(got, want, what):
    if not isinstance(want, list):
        assert not isinstance(got, list), f"{what}: it did not fail with {want}"
        return
    assert isinstance(got, list), f"{what}: {got}"
    for ours, theirs in zip(got, want, strict=True):
        np.testing.assert_array_equal(ours, theirs, what, strict=True)
