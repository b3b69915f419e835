"""EmbedLayerNormalization: the front of a BERT-like encoder."""

from __future__ import annotations

from typing import Any

import numpy as np

from nodes.registry import MICROSOFT_DOMAIN, implements
from nodes.support.axes import require_rank
from nodes.support.composite import Composite, Definition, Operand
from nodes.support.input_types import FLOATS, INDICES, taking
from nodes.support.partial_specs import require_shape
from tensor_map.dtypes import INT32, dtype_code
from tensor_map.errors import ModelError
from tensor_map.sizes.specs import TensorSpec


@implements("EmbedLayerNormalization", domain=MICROSOFT_DOMAIN)
class EmbedLayerNormalization(Composite):
    """It makes the normalised sum of the embeddings, each mask's count of ones, and the sum."""

    epsilon: float = 1e-12
    mask_index_type: int = 1  # only for shape inference

    input_rules = taking(
        input_ids=INDICES,
        segment_ids=INDICES,
        word_embedding=FLOATS,
        position_embedding="word_embedding",
        segment_embedding="word_embedding",
        gamma="word_embedding",
        beta="word_embedding",
        mask=INDICES,
        position_ids=INDICES,
    )

    def prepare(self) -> None:
        for position in (2, 3, 5, 6):  # they follow an optional input
            if not any(self.inputs[position : position + 1]):
                raise ModelError(
                    f"input {position} ({self.input_rules[position].name}) is required"
                )
        if bool(self.inputs[1]) != bool(self.inputs[4]):
            raise ModelError("segment_ids and segment_embedding must be given together")

    def define(
        self,
        graph: Definition,
        input_ids: TensorSpec,
        segment_ids: TensorSpec | None = None,
        word_embedding: Any = None,
        position_embedding: Any = None,
        segment_embedding: TensorSpec | None = None,
        gamma: Any = None,
        beta: Any = None,
        mask: TensorSpec | None = None,
        position_ids: TensorSpec | None = None,
    ) -> tuple[Operand, ...]:
        require_rank(input_ids, "input_ids", 2)
        graph.require_shape(segment_ids, "segment_ids", input_ids.shape)
        graph.require_shape(mask, "the mask", input_ids.shape)
        require_rank(gamma, "gamma", 1)
        require_shape(beta, "beta", gamma.shape)
        for table in filter(None, (word_embedding, position_embedding, segment_embedding)):
            require_shape(table, "an embedding table", (*table.shape[:1], *gamma.shape))
        positions: Operand = position_ids
        if position_ids is None:
            length = graph.add("Gather", graph.add("Shape", input_ids), np.int64(1))
            positions = graph.add("Range", np.int64(0), length, np.int64(1))
        else:
            require_shape(
                position_ids, "position_ids", (*position_ids.shape[:1], input_ids.shape[1])
            )
        words = graph.add("Gather", word_embedding, input_ids)
        total = graph.add("Add", words, graph.add("Gather", position_embedding, positions))
        if segment_ids is not None:
            total = graph.add("Add", total, graph.add("Gather", segment_embedding, segment_ids))
        y = graph.add("LayerNormalization", total, gamma, beta, epsilon=self.epsilon)
        return y, _count_ones(graph, mask, input_ids), total


def _count_ones(graph: Definition, mask: TensorSpec | None, input_ids: TensorSpec) -> str:
    if mask is None:
        batch = graph.add("Shape", input_ids, end=1)
        return graph.add("ConstantOfShape", batch, value=np.zeros(1, INT32))
    is_one = graph.add("Equal", mask, np.ones((), mask.dtype))
    return graph.add("ReduceSum", graph.add("Cast", is_one, to=dtype_code(INT32)), [1], keepdims=0)
