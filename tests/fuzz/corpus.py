"""The models that are mutated.

As a pytest plugin, it keeps a model and its feeds for each set of operators that a test runs.
"""

import hashlib
import itertools
import os
import pickle
from collections import defaultdict
from pathlib import Path

import onnx
import pytest

import dataflow
from nodes.custom import is_custom
from nodes.registry import canonical_domain, registered
from tests.conformance import suite
from tests.fuzz.mutations import graphs

_LARGEST = 300_000  # bytes
_MOST_RUNS = 20  # in one test, which then stops: a model that it would run later is not kept


@pytest.fixture(autouse=True)
def record_first_runs(monkeypatch):
    start, run = dataflow.InferenceSession.__init__, dataflow.InferenceSession.run
    sources, kinds, calls = {}, set(), itertools.count(1)

    def remember(session, source, *arguments, **options):
        start(session, source, *arguments, **options | {"engine": "numpy"})  # it compiles nothing
        sources[session] = source.SerializeToString() if type(source) is onnx.ModelProto else source

    def record(session, names, feeds, *others):
        source = sources.pop(session, None)
        if isinstance(source, bytes) and (kind := frozenset(_operators(source))) not in kinds:
            kinds.add(kind)
            _keep(Path(os.environ["FUZZ_CORPUS"]), source, feeds)
        if next(calls) >= _MOST_RUNS:
            pytest.skip("recorded")
        return run(session, names, feeds, *others)

    monkeypatch.setattr(dataflow.InferenceSession, "__init__", remember)
    monkeypatch.setattr(dataflow.InferenceSession, "run", record)


def add_node_tests(folder):
    """The standard's own, without the copies in which a function is spelled out."""
    for case in suite.node_tests():
        if "_expanded" not in case.name and case.name not in suite.KNOWN_TO_FAIL - suite.RANDOM:
            names = [one.name for one in case.model.graph.input]
            feeds = dict(zip(names, suite.data_sets(case)[0][0], strict=False))
            _keep(folder, case.model.SerializeToString(), feeds)


def absent_operators(folder):
    """Those of our operators that no recorded model holds."""
    held = set()
    for path in folder.iterdir():
        held |= _operators(pickle.loads(path.read_bytes())[0])
    ours = (key for key, kinds in registered().items() if not any(map(is_custom, kinds.values())))
    return [".".join(filter(None, key)) for key in ours if key not in held]


def _keep(folder, source, feeds):
    if len(data := pickle.dumps((source, feeds))) < _LARGEST:
        kind = _digest(repr(sorted(_operators(source))).encode())
        (folder / f"{kind}-{_digest(data)}").write_bytes(data)


def _operators(source):
    nodes = (one for graph in graphs(onnx.load_from_string(source).graph) for one in graph.node)
    return {(canonical_domain(one.domain), one.op_type) for one in nodes}


def _digest(data):
    return hashlib.sha256(data).hexdigest()[:12]


def read_corpus(folder):
    """The recorded files, in groups by their operators, so that each group is as likely."""
    groups = defaultdict(list)
    for path in sorted(folder.iterdir()):
        groups[path.name.partition("-")[0]].append(path)
    return list(groups.values())
