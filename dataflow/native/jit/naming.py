"""The symbol of a kernel's variant. It stands for all that the variant's code depends on."""

from __future__ import annotations

import dataclasses
import enum
import functools
import hashlib
import itertools
import sys
from collections.abc import Callable, Hashable

import llvmlite
import numpy as np

from dataflow import installation
from dataflow.native.codegen.symbols import LASTING, PASSING
from dataflow.native.codegen.target import host
from tensor_map.process.uninterrupted import run_uninterrupted

_PLAIN = (type(None), bool, int, float, str, bytes, np.generic, enum.Enum)
_FLOATS = (float, np.floating)
_serials = itertools.count()


def symbol_for(generate: Callable[..., None], variant: object) -> str:
    """The same in every process, where that can be known to mean the same code."""
    code = generate.__code__
    path, spelled = installation.own_path(code.co_filename), spelling(variant)
    if path is None or spelled is None or code.co_freevars or _surroundings() is None:
        return f"{PASSING}{code.co_name}-{next(_serials)}"
    key = f"{_surroundings()} {path}:{code.co_firstlineno} {spelled}"
    return f"{LASTING}{code.co_name}-{hashlib.sha256(key.encode()).hexdigest()[:32]}"


def exact_key(value: Hashable) -> Hashable:
    """For a dict, where 0.0 would equal -0.0 and NaN nothing. It is quicker than `spelling`."""
    if isinstance(value, tuple):
        return tuple(map(exact_key, value))
    if isinstance(value, _FLOATS):
        return type(value).__name__, float(value).hex()
    if isinstance(value, frozenset) or hasattr(value, "__dataclass_fields__"):
        return value, spelling(value)
    return value


def spelling(value: object) -> str | None:
    """Text that only an equal value of the same type has. None where a repr cannot be trusted."""
    if isinstance(value, np.dtype):
        return repr(value)
    if isinstance(value, np.generic):
        return f"{value.dtype}({value.item()!r})"
    if isinstance(value, _PLAIN):
        return repr(value)
    if isinstance(value, tuple | frozenset):
        items = list(value)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        items = [getattr(value, field.name) for field in dataclasses.fields(value)]
    else:
        return None
    parts = list(filter(None, map(spelling, items)))
    if len(parts) < len(items):
        return None
    if isinstance(value, frozenset):
        parts.sort()
    return f"{type(value).__qualname__}({', '.join(parts)})"


@functools.cache
def _surroundings() -> str | None:
    source = run_uninterrupted(
        installation.source_digest
    )  # it would take a time-out for a missing file
    return source and repr((source, llvmlite.__version__, np.__version__, sys.version, host()))
