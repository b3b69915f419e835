"""The quantised forms of Attention and EmbedLayerNormalization."""

from __future__ import annotations

from typing import Any

from nodes.microsoft.attention import MaskedAttention
from nodes.microsoft.embedding import EmbedLayerNormalization
from nodes.microsoft.quantized.integer_products import real_product
from nodes.microsoft.quantized.linear_codes import SCALES, dequantized, scalar
from nodes.registry import MICROSOFT_DOMAIN, implements
from nodes.support.axes import require_rank
from nodes.support.composite import Composite, Definition, Operand
from nodes.support.input_types import BYTES, INDICES, taking
from nodes.support.partial_specs import require_shape
from tensor_map.errors import ModelError
from tensor_map.sizes.specs import TensorSpec


@implements("QAttention", domain=MICROSOFT_DOMAIN)
class QAttention(MaskedAttention):
    """Only the product that makes the queries, keys and values is of integers."""

    do_rotary: bool = False
    past_present_share_buffer: bool = False

    input_rules = taking(
        x=BYTES,
        weights=BYTES,
        bias=SCALES,
        x_scale=SCALES,
        weights_scale=SCALES,
        mask_index=INDICES,
        x_zero_point="x",
        weights_zero_point="weights",
        past=SCALES,
    )

    def prepare(self) -> None:
        super().prepare()
        if self.do_rotary or self.past_present_share_buffer:
            raise ModelError("no CPU takes do_rotary or past_present_share_buffer; export for one")

    def define(
        self,
        graph: Definition,
        x: TensorSpec,
        weights: TensorSpec,
        bias: TensorSpec,
        x_scale: TensorSpec,
        weights_scale: TensorSpec,
        mask_index: TensorSpec | None = None,
        x_zero: TensorSpec | None = None,
        weights_zero: TensorSpec | None = None,
        past: TensorSpec | None = None,
    ) -> tuple[Operand, ...]:
        require_rank(x, "the input", 3)
        require_rank(weights, "the weight matrix", 2)
        require_shape(bias, "the bias", weights.shape[1:])
        left = (x, scalar(graph, x_scale, "the input's scale"), x_zero)
        packed = real_product(graph, left, (weights, weights_scale, weights_zero), bias)
        thirds: list[Operand] = [*graph.add_several(3, "Split", packed, axis=2, num_outputs=3)]
        return self.attend_stacked(graph, x.with_dtype(bias.dtype), thirds, mask_index, None, past)


@implements("QEmbedLayerNormalization", domain=MICROSOFT_DOMAIN)
class QEmbedLayerNormalization(Composite):
    """The three tables, gamma and beta are codes. Their parameters follow the mask."""

    epsilon: float = 1e-12

    input_rules = taking(
        input_ids=INDICES,
        segment_ids=INDICES,
        word_embedding=BYTES,
        position_embedding=BYTES,
        segment_embedding=BYTES,
        gamma=BYTES,
        beta=BYTES,
        mask=INDICES,
        word_embedding_scale=SCALES,
        position_embedding_scale=SCALES,
        segment_embedding_scale=SCALES,
        gamma_scale=SCALES,
        beta_scale=SCALES,
        word_embedding_zero_point="word_embedding",
        position_embedding_zero_point="position_embedding",
        segment_embedding_zero_point="segment_embedding",
        gamma_zero_point="gamma",
        beta_zero_point="beta",
    )

    def prepare(self) -> None:
        if len(self.inputs) != len(self.input_rules):
            raise ModelError(f"it has {len(self.inputs)} inputs; expected {len(self.input_rules)}")
        if any(
            codes and not scale
            for codes, scale in zip(self.inputs[2:7], self.inputs[8:13], strict=True)
        ):
            raise ModelError("each quantised input needs its scale")

    def define(self, graph: Definition, *inputs: Any) -> tuple[Operand, ...]:
        parts = zip(inputs[2:7], inputs[8:13], inputs[13:], strict=True)
        reals = [codes and dequantized(graph, codes, scale, zero) for codes, scale, zero in parts]
        operands = (*inputs[:2], *reals, inputs[7])
        return tuple(graph.add_several(2, EmbedLayerNormalization, *operands, epsilon=self.epsilon))
