"""What a prepared model holds. A pickle is loaded only by a process that must plan or look."""

from __future__ import annotations

from typing import NamedTuple

from dataflow.execution.variants import Variant
from dataflow.interface import Interface
from dataflow.machine.table import Table
from dataflow.prepared.archive import StoredPickle


class StoredPlans(NamedTuple):
    graph: StoredPickle
    fallback_graph: StoredPickle | None
    numbering: StoredPickle
    tables: dict[int, dict[int, list[Table]]]  # by the count of threads, and then by place
    converters: list[dict[type, str | None]]


class Contents(NamedTuple):
    interface: Interface
    model: StoredPickle
    tensor_bytes: int  # of the model's own
    weights: list[StoredPickle]  # each a list of what was derived from constants
    weight_bytes: int
    entry_points: dict[str, str]
    plans: dict[Variant, StoredPlans]


def has_room_to_spare(tensor_bytes: int, memory_limit: int) -> bool:
    """Under a tighter limit the passes may fold less, so one plan would not serve every limit."""
    return 2 * tensor_bytes <= memory_limit
