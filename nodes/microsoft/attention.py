"""Attention and MultiHeadAttention, as the standard's Attention with a mask that is added."""

from __future__ import annotations

from typing import Any

import numpy as np

from nodes.microsoft.vendor_attention import VendorAttention
from nodes.registry import MICROSOFT_DOMAIN, implements
from nodes.support.axes import require_rank
from nodes.support.composite import Composite, Definition, Operand
from nodes.support.input_types import FLOATS, INDICES, taking
from nodes.support.partial_specs import require_shape
from tensor_map.dtypes import INT64, DType, dtype_code
from tensor_map.errors import ModelError, ShapeError
from tensor_map.sizes.assumptions import assume_equal
from tensor_map.sizes.dimensions import Size
from tensor_map.sizes.specs import TensorSpec

_SCORES_WITH_MASK = 2  # as the standard's `qk_matmul_output_mode`
_SWAP_HEADS_AND_POSITIONS = (0, 2, 1, 3)


class MaskedAttention(Composite):
    """A masked key has `mask_filter_value` added to its score, so no row of weights is empty."""

    num_heads: int
    unidirectional: bool = False
    scale: float = 0.0  # stands for 1 / sqrt(head size)
    mask_filter_value: float = -10000.0

    def prepare(self) -> None:
        if self.num_heads < 1:
            raise ModelError("num_heads must be positive")

    def attend(
        self,
        graph: Definition,
        like: TensorSpec,
        projections: list[Operand],
        mask: TensorSpec | None,
        score_bias: TensorSpec | None,
        past: list[Operand],
    ) -> list[str]:
        """The result, the present keys and values, and the scores.

        `projections` are the queries, keys and values, and `past` is the past keys and values or
        empty. `like` has their dtype and batch size.
        """
        added: Operand = None
        if mask is not None:
            hidden = _HiddenKeys(graph, projections[1], *past[:1]).by_mask(mask, like.shape[0])
            penalty = _finite(self.mask_filter_value, like.dtype)
            added = graph.add("Where", hidden, penalty, np.zeros((), like.dtype))
        if score_bias is not None:
            require_rank(score_bias, "attention_bias", 4)
            added = score_bias if added is None else graph.add("Add", score_bias, added)
        return graph.add_several(
            4,
            VendorAttention,
            *projections,
            added,
            *past,
            q_num_heads=self.num_heads,
            kv_num_heads=self.num_heads,
            is_causal=self.unidirectional,
            scale=self.scale or None,
            qk_matmul_output_mode=_SCORES_WITH_MASK,
        )

    def attend_stacked(
        self,
        graph: Definition,
        like: TensorSpec,
        projections: list[Operand],
        mask: TensorSpec | None,
        score_bias: TensorSpec | None,
        past: TensorSpec | None,
    ) -> tuple[str, str]:
        """The result and the present, where the past and the present stack keys on values."""
        halves: list[Operand] = []
        if past is not None:
            require_rank(past, "past", 5)
            graph.require_shape(past, "past", (2, *past.shape[1:]))
            halves = [graph.add("Gather", past, np.int64(index)) for index in range(2)]
        y, *present, _ = self.attend(graph, like, projections, mask, score_bias, halves)
        stacked = [graph.add("Unsqueeze", half, [0]) for half in present]
        return y, graph.add("Concat", *stacked, axis=0)


@implements("Attention", domain=MICROSOFT_DOMAIN)
class ProjectingAttention(MaskedAttention):
    """Self-attention, with the product that makes its queries, keys and values."""

    qkv_hidden_sizes: tuple[int, ...] = ()
    do_rotary: bool = False
    rotary_embedding_dim: int = 0
    past_present_share_buffer: bool = False

    input_rules = taking(
        x=FLOATS, weights="x", bias="x", mask_index=INDICES, past="x", attention_bias="x"
    )

    def prepare(self) -> None:
        super().prepare()
        if self.do_rotary or self.past_present_share_buffer:
            raise ModelError(
                "do_rotary and past_present_share_buffer are for GPUs; export the model for a CPU"
            )
        if len(self.qkv_hidden_sizes) not in (0, 3):
            raise ModelError("qkv_hidden_sizes must hold three sizes")

    def define(
        self,
        graph: Definition,
        x: TensorSpec,
        weights: TensorSpec,
        bias: TensorSpec | None = None,
        mask_index: TensorSpec | None = None,
        past: TensorSpec | None = None,
        attention_bias: TensorSpec | None = None,
        past_sequence_length: TensorSpec | None = None,
    ) -> tuple[Operand, ...]:
        require_rank(x, "the input", 3)
        require_rank(weights, "the weight matrix", 2)
        require_shape(bias, "the bias", weights.shape[1:])
        packed = graph.add("MatMul", x, weights)
        if bias is not None:
            packed = graph.add("Add", packed, bias)
        widths = list(self.qkv_hidden_sizes) or [int(weights.shape[1]) // 3] * 3
        projections: list[Operand] = [*graph.add_several(3, "Split", packed, widths, axis=2)]
        return self.attend_stacked(graph, x, projections, mask_index, attention_bias, past)


@implements("MultiHeadAttention", domain=MICROSOFT_DOMAIN)
class MultiHeadAttention(MaskedAttention):
    """With `past_sequence_length`, the past is the start of a buffer, and the present is too."""

    input_rules = taking(
        query=FLOATS,
        key="query",
        value="query",
        bias="query",
        key_padding_mask=INDICES,
        attention_bias="query",
        past_key="query",
        past_value="query",
        past_sequence_length=INDICES,
    )

    def prepare(self) -> None:
        super().prepare()
        if any(self.inputs[9:]):
            raise ModelError("cache_indirection, which a beam search writes, is not supported")
        if any(self.inputs[8:9]) and not all(self.inputs[6:8]):
            raise ModelError("past_sequence_length needs past_key and past_value")

    def define(
        self,
        graph: Definition,
        query: TensorSpec,
        key: TensorSpec | None = None,
        value: TensorSpec | None = None,
        bias: TensorSpec | None = None,
        key_padding_mask: TensorSpec | None = None,
        attention_bias: TensorSpec | None = None,
        past_key: TensorSpec | None = None,
        past_value: TensorSpec | None = None,
        past_sequence_length: TensorSpec | None = None,
        cache_indirection: TensorSpec | None = None,
    ) -> tuple[Operand, ...]:
        projections, widths = _unpacked(graph, query, key, value)
        is_by_head = key is not None and key.rank == 4  # then it has had its bias already
        if bias is not None:
            require_shape(bias, "the bias", (sum(widths),))
            biases = graph.add_several(3, "Split", bias, list(map(int, widths)))
            for index in range(1 if is_by_head else 3):
                projections[index] = graph.add("Add", projections[index], biases[index])
        if is_by_head:
            split = graph.add("Reshape", projections[0], self._head_shape(widths[0]))
            projections[0] = graph.add("Transpose", split, perm=_SWAP_HEADS_AND_POSITIONS)
        past: list[Operand] = [past_key, past_value] if past_key or past_value else []
        if past_sequence_length is not None:
            length = graph.add("Cast", past_sequence_length, to=dtype_code(INT64))
            end = graph.add("Reshape", length, [1])
            past = [graph.add("Slice", buffer, [0], end, [2]) for buffer in past]
        y, *present, scores = self.attend(
            graph, query, projections, key_padding_mask, attention_bias, past
        )
        if past_sequence_length is not None:
            pairs = zip((past_key, past_value), present, strict=True)
            present = [graph.add("TensorScatter", buffer, filled) for buffer, filled in pairs]
        if is_by_head:
            joined = graph.add("Transpose", y, perm=_SWAP_HEADS_AND_POSITIONS)
            y = graph.add("Reshape", joined, [0, 0, int(widths[2])])
        return y, *present, scores

    def _head_shape(self, width: Size) -> list[int]:
        return [0, 0, self.num_heads, int(width) // self.num_heads]


def _unpacked(
    graph: Definition, query: TensorSpec, key: TensorSpec | None, value: TensorSpec | None
) -> tuple[list[Operand], list[Size]]:
    """The queries, keys and values, and how many features each has over all heads."""

    def parts_of(packed: TensorSpec, name: str, count: int) -> tuple[list[Operand], list[Size]]:
        require_rank(packed, name, 5)
        batch, length, heads, _, size = packed.shape
        graph.require_shape(packed, name, (batch, length, heads, count, size))
        parts = [graph.add("Gather", packed, np.int64(index), axis=3) for index in range(count)]
        width = int(heads * size)
        return [graph.add("Reshape", part, [0, 0, width]) for part in parts], [width] * count

    if key is None:
        return parts_of(query, "a query without a key", 3)
    require_rank(query, "the query", 3)
    if value is None:
        parts, widths = parts_of(key, "a key without a value", 2)
        return [query, *parts], [query.shape[2], *widths]
    require_rank(key, "the key", 3, 4)
    require_rank(value, "the value", key.rank)
    value_width = value.shape[2] if value.rank == 3 else value.shape[1] * value.shape[3]
    return [query, key, value], [query.shape[2], query.shape[2], value_width]


class _HiddenKeys:
    """Makes bool tensors that broadcast to [batch, head, query, key]."""

    def __init__(self, graph: Definition, key: Operand, past_key: Operand = None) -> None:
        self.graph = graph
        self.total = self._length(key)
        if past_key is not None:
            self.total = graph.add("Add", self._length(past_key), self.total)
        self.keys = graph.add("Range", np.int64(0), self.total, np.int64(1))

    def by_mask(self, mask: TensorSpec, batch: Size) -> str:
        require_rank(mask, "the mask", 1, 2, 3)
        if mask.rank == 1:
            return self._by_positions(mask, batch)
        spread = self.graph.add("Unsqueeze", mask, [1, 2] if mask.rank == 2 else [1])
        is_hidden = self.graph.add("LessOrEqual", spread, np.zeros((), mask.dtype))
        # One column for many keys hides none: the same number added to a row changes no weight.
        columns = self.graph.add("Gather", self.graph.add("Shape", mask), np.int64(-1))
        return self.graph.add("And", is_hidden, self.graph.add("Equal", columns, self.total))

    def _by_positions(self, mask: TensorSpec, batch: Size) -> str:
        """Where each sequence ends; then perhaps where each starts, or offsets that GPUs use."""
        graph, count = self.graph, mask.shape[0]
        positions = graph.add("Unsqueeze", graph.add("Cast", mask, to=dtype_code(INT64)), [1, 2, 3])
        if count == 2 * batch:
            ends, starts = graph.add_several(2, "Split", positions, num_outputs=2)
            is_early = graph.add("Less", self.keys, starts)
            return graph.add("Or", is_early, graph.add("GreaterOrEqual", self.keys, ends))
        if count == 3 * batch + 2:
            end = graph.add("Div", graph.add("Shape", mask), [3])
            positions = graph.add("Slice", positions, [0], end)
        elif not assume_equal(count, batch):
            raise ShapeError(f"a mask of {count} positions does not fit a batch of {batch}")
        return graph.add("GreaterOrEqual", self.keys, positions)

    def _length(self, tensor: Operand) -> str:
        """Positions lie on the last axis but one, with heads apart or together."""
        return self.graph.add("Gather", self.graph.add("Shape", tensor), np.int64(-2))


def _finite(number: float, dtype: DType) -> Any:
    """float32's lowest number, which tools write, must not become float16's infinity."""
    lowest = float(np.finfo(np.float16).min) if dtype == np.float16 else -np.inf
    return np.array(max(number, lowest), dtype)
