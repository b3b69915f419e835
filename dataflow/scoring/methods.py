"""The method of a session that scores rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tensor_map.dtypes import Array
from tensor_map.process.uninterrupted import LazyModule

if TYPE_CHECKING:
    from dataflow.scoring import scorer
else:
    scorer = LazyModule("dataflow.scoring.scorer")


class ScoringCalls:
    def score(
        self: scorer.Scorable,
        rows: Any,
        *,
        columns: Sequence[str] | None = None,
        outputs: Sequence[str] | None = None,
        given: Mapping[str, Any] | None = None,
        batch_size: int | None = None,
    ) -> dict[str, Array]:
        """Flat columns named after the outputs, for a DataFrame, dicts or a dict of columns.

        Columns feed the inputs of their names. A model's only input takes `columns`, or else the
        numeric ones in order. `given` are feeds that all rows share.
        """
        return scorer.score(scorer.TableScorer(self, columns, outputs, given, batch_size), rows)
