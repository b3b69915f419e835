"""Gives memory back as an object goes, without running any Python."""

from __future__ import annotations

import operator
from collections.abc import Callable


class Releasing:
    """Calls its `release`, which must be native, when it is freed.

    Python runs signal handlers between bytecodes, and drops what one raises inside a finalizer.
    Releasing can take milliseconds, so a finalizer written in Python would lose time-outs.
    """

    release: Callable[[], object] = int  # which does nothing, until there is something to release
    __del__ = property(operator.attrgetter("release"))
