import queue

import onnx
import pytest

from dataflow.prepared import keeping
from tensor_map.process.releasing import WeakMembers
from tests.support import model, node, normal


@pytest.fixture(autouse=True)
def no_writer_thread(storing, monkeypatch):
    """The tests say when to write."""
    monkeypatch.setattr(keeping, "_keepers", set())
    monkeypatch.setattr(keeping, "_watching", WeakMembers())
    monkeypatch.setattr(keeping, "_news", queue.SimpleQueue())  # which no earlier thread reads
    monkeypatch.setattr(keeping, "_write_in_background", lambda: None)


@pytest.fixture
def save(tmp_path):
    """Saves a dense layer whose weights follow from a seed, and gives its path."""

    def save(name="model.onnx", seed=0, width=64, **options):
        nodes = [node("MatMul", "x w", "product"), node("Tanh", "product")]
        weights = {"w": normal(64, width, seed=seed) / 8}
        onnx.save(model(nodes, {"x": ["batch", 64]}, constants=weights), tmp_path / name, **options)
        return tmp_path / name

    return save
