"""Brings the state of a stored session, or of stored options, to what today's classes hold.

This is the only place that knows what an earlier release left out.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tensor_map.errors import ModelError

FORMAT = 1
#: The attributes that a session of format 1 may lack.
_SESSION_DEFAULTS: dict[str, Any] = {"_plain_options": {}, "_model_path": None}


def session_state(stored: Mapping[str, Any]) -> dict[str, Any]:
    state = _SESSION_DEFAULTS | dict(stored)
    if state.pop("_format") > FORMAT:
        raise ModelError("this session was pickled by a newer onnx-dataflow: upgrade to load it")
    return state


def options_state(defaults: object, stored: Mapping[str, Any]) -> dict[str, Any]:
    """An option that was not yet known has its default."""
    return vars(defaults) | dict(stored)
