"""The word that stands for a value's kind: for a tensor's dtype, or for another value's spec."""

from __future__ import annotations

from typing import Any

import numpy as np

#: Of equal kinds, the one that stands for all. NumPy has two types for some sizes of integer.
_usual: dict[Any, Any] = {
    dtype: dtype for dtype in map(np.dtype, (np.int32, np.uint32, np.int64, np.uint64))
}
_by_word: dict[int, Any] = {}


def usual(kind: Any) -> Any:
    """An equal kind that lives as long as the process."""
    return _usual.setdefault(kind, kind)


def word_for(kind: Any) -> int:
    """For a dtype it is the address of its scalar type, which native code can read off an array."""
    kind = usual(kind)
    word = id(kind.type if isinstance(kind, np.dtype) else kind)
    _by_word[word] = kind
    return word


def kind_for(word: int) -> Any:
    return _by_word[word]
