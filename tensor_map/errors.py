"""The errors that every package raises. They live here because this one imports no other."""


class DataflowError(Exception):
    """The base of every error that this runtime raises on purpose."""


class ModelError(DataflowError):
    """The model cannot be read, is malformed, or asks for something unsupported."""


class ShapeError(DataflowError):
    """An operator was given shapes or types that do not fit together."""


class InvalidArgumentError(DataflowError):
    """The errors that onnxruntime's `InvalidArgument` stands for."""


class FeedError(InvalidArgumentError, ValueError):
    """The arguments of a call do not fit the model."""


class ExecutionError(DataflowError):
    """A node failed on the values that it met, such as an index out of range."""


class OutOfRangeError(ExecutionError, InvalidArgumentError):
    """An index or position lies outside what it selects from."""


class MemoryLimitError(DataflowError, MemoryError):
    """More memory is needed than the session's `memory_limit` allows."""
