"""The engine that lowers nothing: Python walks a stage's NumPy steps."""

from __future__ import annotations

from dataflow.planning.actions import Operation
from dataflow.planning.engine import Engine
from dataflow.planning.stage import Stage


class NumpyEngine(Engine):
    is_native = False

    def lower(self, operation: Operation) -> None:
        pass

    def encode(self, stage: Stage) -> int:
        return 0
