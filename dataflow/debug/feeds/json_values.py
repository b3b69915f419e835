"""Values to and from JSON, with NaN and infinity as text."""

from __future__ import annotations

import json
import math
from typing import Any

import numpy as np

from tensor_map.dtypes import STRING, is_float, is_integer
from tensor_map.errors import FeedError
from tensor_map.sizes.specs import MapSpec, OptionalSpec, SequenceSpec, Spec

#: JSON has no such numbers, so they travel as text.
_NOT_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}


def to_json(value: Any) -> str:
    return json.dumps(_plain(value), allow_nan=False)


def parse_json(data: bytes | str, what: str) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        members: dict[str, Any] = {}
        for key, value in pairs:
            if key in members:
                raise FeedError(f"{what} gives {key!r} twice")
            members[key] = value
        return members

    try:
        return json.loads(data, object_pairs_hook=without_repeats)
    except json.JSONDecodeError as error:
        if not error.doc.strip():
            raise FeedError(f"{what} is empty") from None
        near = error.doc[max(error.pos - 10, 0) : error.pos + 10]
        where = f"line {error.lineno}, column {error.colno}, near {near!r}"
        raise FeedError(f"{what} is not JSON: {_cause(error)} at {where}") from None
    except UnicodeDecodeError as error:
        cause = f"byte {error.start} is not valid {error.encoding.upper()}"
        raise FeedError(f"{what} is not JSON: {cause}. Save it as UTF-8") from None
    except (RecursionError, ValueError) as error:
        raise FeedError(f"{what} cannot be read as JSON: {error}") from None


def from_json(value: Any, spec: Spec) -> Any:
    """Restores what JSON cannot say: integer keys, NaN and infinity. Raises ValueError."""
    if isinstance(spec, OptionalSpec):
        return None if value is None else from_json(value, spec.element)
    if isinstance(spec, SequenceSpec):
        return [from_json(one, spec.element) for one in value] if type(value) is list else value
    if isinstance(spec, MapSpec):
        if type(value) is list:
            return [from_json(one, spec) for one in value]
        if type(value) is dict and spec.key is not None and is_integer(spec.key):
            return {int(key): one for key, one in value.items()}
        return value
    return value if spec.dtype is None or spec.dtype == STRING else _numbers(value)


def _cause(error: json.JSONDecodeError) -> str:
    before, rest = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    if before.endswith(",") and rest.startswith(("]", "}")):
        return "a comma before the closing bracket"
    if rest.startswith(("//", "/*", "#")):
        return "a comment"
    if rest.startswith("```"):
        return "a Markdown fence"
    if rest.startswith(("'", "“", "’")) or rest[:1].isalpha():
        return "text outside straight double quotes"
    return error.msg.removesuffix(" at").lower()


def _numbers(value: Any) -> Any:
    if type(value) is list:
        return [one if type(one) is float else _numbers(one) for one in value]
    if type(value) is str and value in _NOT_FINITE:
        return _NOT_FINITE[value]
    if not isinstance(value, int | float):
        raise ValueError(f"expected a number, got {json.dumps(value, ensure_ascii=False)[:40]}")
    return value


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        if not is_float(value.dtype):
            return _plain(value.tolist()) if value.dtype.kind == "c" else value.tolist()
        wide = value.astype(np.float64)
        return wide.tolist() if np.isfinite(wide).all() else _plain(wide.tolist())
    if isinstance(value, dict):
        return {key: _plain(one) for key, one in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(one) for one in value]
    if isinstance(value, complex):
        return [_plain(value.real), _plain(value.imag)]
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    return value
