"""A pytest plugin that keeps the first model and feeds of each test, and skips the rest of it."""

import hashlib
import os
import pickle
from collections import defaultdict
from pathlib import Path

import onnx
import pytest

import dataflow

_LARGEST = 300_000  # bytes


@pytest.fixture(autouse=True)
def record_first_run(monkeypatch):
    start, sources = dataflow.InferenceSession.__init__, {}

    def remember(session, source, *arguments, **options):
        start(session, source, *arguments, **options)
        sources[session] = source.SerializeToString() if type(source) is onnx.ModelProto else source

    def record(session, names, feeds, *_):
        source = sources.get(session)
        if isinstance(source, bytes) and len(data := pickle.dumps((source, feeds))) < _LARGEST:
            kind = _digest(repr(sorted({one.op_type for one in session.raw_graph})).encode())
            Path(os.environ["FUZZ_CORPUS"], f"{kind}-{_digest(data)}").write_bytes(data)
        pytest.skip("recorded")

    monkeypatch.setattr(dataflow.InferenceSession, "__init__", remember)
    monkeypatch.setattr(dataflow.InferenceSession, "run", record)


def _digest(data):
    return hashlib.sha256(data).hexdigest()[:12]


def read_corpus(folder):
    """The recorded files, in groups by their operators, so that each group is as likely."""
    groups = defaultdict(list)
    for path in sorted(folder.iterdir()):
        groups[path.name.partition("-")[0]].append(path)
    return list(groups.values())
