"""What to suggest for a name that is not known."""

from __future__ import annotations

from collections.abc import Collection

from tensor_map.process.uninterrupted import imported


def suggestion(name: object, names: Collection[str]) -> str:
    close = imported("difflib").get_close_matches(str(name), names, 1)
    if close:
        return f"; did you mean {close[0]!r}?"
    return f"; expected {' or '.join(map(repr, names)) or 'none'}" if len(names) < 20 else ""
