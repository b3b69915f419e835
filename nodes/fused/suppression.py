"""The part of NonMaxSuppression that does the work, and has outputs of known size."""

from __future__ import annotations

from collections.abc import Sequence

from nodes.node import Node, Step
from nodes.vision.regions import NonMaxSuppression
from tensor_map.dtypes import INT64, Array
from tensor_map.sizes.dimensions import maximum, minimum
from tensor_map.sizes.specs import TensorSpec


class SurvivingBoxes(Node):
    """A table with room for the most rows that there can be, and the count of those it holds."""

    def __init__(self, suppression: NonMaxSuppression, outputs: Sequence[str]) -> None:
        super().__init__("SurvivingBoxes", suppression.inputs, outputs)
        self.suppression = suppression.copy()
        self.input_types = suppression.input_types

    def determine_output_shape(
        self,
        boxes: TensorSpec,
        scores: TensorSpec,
        most: TensorSpec | None = None,
        *thresholds: TensorSpec | None,
    ) -> tuple[TensorSpec, TensorSpec]:
        self.suppression.determine_output_shape(boxes, scores, most, *thresholds)
        batch, classes, count = scores.shape
        if most is not None and (known := most.sizes()):
            count = minimum(count, maximum(known[0], 0))
        return TensorSpec(INT64, (batch * classes * count, 3)), TensorSpec(INT64, ())

    def bind(self, *inputs: Array, outputs: tuple[Array, Array]) -> Step:
        table, count = outputs

        def step() -> None:
            rows = self.suppression.compute(*inputs)
            table[: len(rows)], table[len(rows) :], count[...] = rows, 0, len(rows)

        return step
