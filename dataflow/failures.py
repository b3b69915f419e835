"""The last line of defence: a fault that no check foresaw still reaches the caller as our error."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from tensor_map.errors import DataflowError, ExecutionError, MemoryLimitError
from tensor_map.process.interruptions import reraise_interruption


class CompileError(ExecutionError):
    """LLVM could not make or link a kernel. Its work is then left to NumPy."""


_fallbacks: list[str] = []


def warn_of_fallback(message: str) -> None:
    """Once in a process: what stops one kernel from compiling is likely to stop many."""
    if not _fallbacks:
        _fallbacks.append(message)
        warnings.warn(message, RuntimeWarning, 2)


@contextmanager
def reported_as(kind: type[DataflowError], doing: str) -> Iterator[None]:
    try:
        yield
    except DataflowError:
        raise
    except MemoryError as error:
        raise MemoryLimitError(f"the process ran out of memory while {doing}") from error
    except Exception as error:
        reraise_interruption(error)
        raise kind(f"unexpected {type(error).__name__} while {doing}: {error}") from error
