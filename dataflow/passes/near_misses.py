"""Fusions that almost applied, and why they did not. `explain` asks for them.

With the logger `dataflow.passes` at DEBUG, each is also logged.
"""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from nodes.node import Node


class NearMiss(NamedTuple):
    """`nodes` are those that fitted the pattern of the pass `fusion`, the last one first."""

    fusion: str
    nodes: Sequence[Node]
    reason: str


_log = logging.getLogger("dataflow.passes")
_collected: ContextVar[list[NearMiss] | None] = ContextVar("near_misses", default=None)


def note_near_miss(fusion: str, nodes: Sequence[Node], reason: str) -> None:
    _log.debug("%s does not apply at %s: %s", fusion, nodes[0], reason)
    if (collected := _collected.get()) is not None:
        collected.append(NearMiss(fusion, nodes, reason))


@contextmanager
def collecting_near_misses() -> Iterator[list[NearMiss]]:
    """Those of the passes that run inside it, in this thread."""
    collected: list[NearMiss] = []
    token = _collected.set(collected)
    try:
        yield collected
    finally:
        _collected.reset(token)
