"""onnxruntime's surface, for code that was written against it. Pickles name these classes here."""

from dataflow.stand_in.options import (
    ExecutionMode,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)

__all__ = ["ExecutionMode", "GraphOptimizationLevel", "RunOptions", "SessionOptions"]
