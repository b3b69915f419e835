"""onnxruntime's GroupQueryAttention: a decoder's attention, with its cache and rotary embedding."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from nodes.microsoft.group_query_attention_caches import Cache
from nodes.microsoft.rotary import by_head, check_tables, rotated
from nodes.nn.attention import scale_for
from nodes.nn.weighted_values import leave_out_hidden_values
from nodes.node import Node, Step
from nodes.registry import MICROSOFT_DOMAIN, implements
from nodes.support.axes import require_rank
from nodes.support.input_types import BYTES, FLOATS, taking
from nodes.support.partial_specs import require_shape
from nodes.support.steps import in_float32
from tensor_map.dtypes import FLOAT32, INT8, INT32, INT64, UINT8, Array, DType, dtype_name
from tensor_map.errors import ExecutionError, ModelError, ShapeError
from tensor_map.memory.scratch import Scratch
from tensor_map.sizes.assumptions import same_size
from tensor_map.sizes.dimensions import (
    Shape,
    Size,
    ceiling_divide,
    is_number,
    maximum,
    size_from_data,
)
from tensor_map.sizes.specs import TensorSpec

Quantization: TypeAlias = Literal["NONE", "PER_TENSOR", "PER_CHANNEL"]


class GroupQueryInputs(NamedTuple):
    """The operator's inputs, as specs, arrays or entries. An omitted one is None."""

    query: Any
    key: Any = None
    value: Any = None
    past_key: Any = None
    past_value: Any = None
    seqlens_k: Any = None
    total_sequence_length: Any = None
    cos_cache: Any = None
    sin_cache: Any = None
    position_ids: Any = None
    attention_bias: Any = None
    head_sink: Any = None
    k_scale: Any = None
    v_scale: Any = None
    q_norm_weight: Any = None
    k_norm_weight: Any = None
    query_seqlens: Any = None

    @property
    def past_length(self) -> Any:
        return 0 if self.past_key is None else self.past_key.shape[2]

    @property
    def only_reads(self) -> bool:
        """Whether `key` is empty, since the past is a cache that another layer has extended."""
        if self.key is None or self.past_key is None or len(self.key.shape) != 3:
            return False
        return bool(is_number(self.key.shape[1]) and self.key.shape[1] == 0)


_OWN_DTYPES: dict[str, Iterable[DType] | str] = {
    "past_key": (*FLOATS, *BYTES),
    "past_value": "past_key",
    "seqlens_k": [INT32],
    "total_sequence_length": [INT32],
    "position_ids": [INT64],
    "k_scale": [FLOAT32],
    "v_scale": [FLOAT32],
    "query_seqlens": [INT32],
}


@implements("GroupQueryAttention", domain=MICROSOFT_DOMAIN)
class GroupQueryAttention(Node):
    """Each item has `seqlens_k + 1` keys after the step, of which the last are the new ones.

    Without `key` and `value`, `query` holds all three side by side. The present has room for
    `total_sequence_length` keys, or for as many as the past, and zeros where it has none. If
    `key` and `value` are empty, the past holds the new keys already.
    """

    input_rules = taking(
        query=FLOATS,
        **{name: _OWN_DTYPES.get(name, "query") for name in GroupQueryInputs._fields[1:]},
    )

    num_heads: int
    kv_num_heads: int
    causal: bool = True
    do_rotary: bool = False
    rotary_interleaved: bool = False
    local_window_size: int = -1
    scale: float = 0.0
    softcap: float = 0.0
    smooth_softmax: int = 0
    qk_output: Literal[0, 1, 2] = 0
    k_quant_type: Quantization = "NONE"
    v_quant_type: Quantization = "NONE"
    kv_cache_bit_width: Literal[0, 4, 8] = 0
    sliding_window_cache: bool = False
    # For inputs that onnxruntime's CPU refuses too.
    qk_norm_epsilon: float = 1e-6
    q_norm_epsilon: float = 1e-6
    k_norm_epsilon: float = 1e-6

    def prepare(self) -> None:
        if min(self.num_heads, self.kv_num_heads) < 1 or self.num_heads % self.kv_num_heads:
            raise ModelError(
                f"{self.num_heads} query heads cannot share {self.kv_num_heads} key heads"
            )
        if self.local_window_size == 0:
            raise ModelError("a local_window_size of 0 hides every key; -1 means no window")
        if self.local_window_size > 0 and not self.causal:
            raise ModelError("local_window_size needs causal attention")
        if len(self.inputs) > (most := len(GroupQueryInputs._fields)):
            raise ModelError(f"it has {len(self.inputs)} inputs; at most {most} fit")
        given = {
            role for role, name in zip(GroupQueryInputs._fields, self.inputs, strict=False) if name
        }
        for pair in (("key", "value"), ("past_key", "past_value")):
            if len(given.intersection(pair)) == 1:
                raise ModelError(f"{' and '.join(pair)} must be given together")
        if (self.k_quant_type == "NONE") != (self.v_quant_type == "NONE"):
            raise ModelError("keys and values must both be quantised, or neither")
        if self.sliding_window_cache and self.local_window_size < 1:
            raise ModelError("sliding_window_cache needs a local_window_size")
        required = ["query", "seqlens_k", "total_sequence_length"]
        required += ["cos_cache", "sin_cache"] if self.do_rotary else []
        required += ["past_key", "k_scale", "v_scale"] if self.cache_bits else []
        required += ["past_key"] if self.sliding_window_cache else []
        for name in required:
            if name not in given:
                raise ModelError(f"input {name} is required")
        if given & {"q_norm_weight", "k_norm_weight"}:
            raise ModelError("inputs q_norm_weight and k_norm_weight are not supported")

    @property
    def cache_bits(self) -> int:
        """Of each element of a quantised cache; zero for one of floats."""
        return 0 if self.k_quant_type == "NONE" else self.kv_cache_bit_width or 8

    @property
    def reach(self) -> tuple[int | None, int | None]:
        """How many keys before, and after, its own position a query sees; None for all."""
        before = self.local_window_size - 1 if self.local_window_size > 0 else None
        return before, 0 if self.causal else None

    def heads_in_query(self, given: GroupQueryInputs) -> int:
        return self.num_heads + (2 * self.kv_num_heads if given.key is None else 0)

    def scale_for(self, head_size: int) -> float:
        return scale_for(self.scale or None, head_size)

    def determine_output_shape(self, *specs: TensorSpec | None) -> tuple[TensorSpec, ...]:
        given = GroupQueryInputs(*specs)
        require_rank(given.query, "query", 3)
        batch, queries, features = given.query.shape
        heads, shared = self.heads_in_query(given), self.kv_num_heads
        if is_number(features) and features % heads:
            raise ShapeError(f"{features} features cannot be shared among {heads} heads")
        if given.past_key is not None:
            require_rank(given.past_key, "past_key", 4)
        size, past = features // heads, given.past_length
        stored = ceiling_divide(size, 2) if self.cache_bits == 4 else size
        added = 0 if given.only_reads else queries
        if given.only_reads and (self.sliding_window_cache or given.query_seqlens is not None):
            raise ShapeError("with sliding_window_cache or query_seqlens, key cannot be empty")
        for name, shape in (
            ("key", (batch, added, shared * size)),
            ("value", (batch, added, shared * size)),
            ("past_key", (batch, shared, past, stored)),
            ("past_value", (batch, shared, past, stored)),
            ("position_ids", (batch, queries)),
            ("head_sink", (self.num_heads,)),
            ("query_seqlens", (batch,)),
        ):
            require_shape(getattr(given, name), name, shape)
        same_size(given.seqlens_k.size, batch, "the size of seqlens_k and the batch")
        same_size(given.total_sequence_length.size, 1, "the size of total_sequence_length and 1")
        if self.do_rotary:
            check_tables(given.cos_cache, given.sin_cache, size)
        (total,) = given.total_sequence_length.sizes() or (size_from_data(),)
        if is_number(total) and total < 1:
            raise ShapeError(f"total_sequence_length is {total}; it must be positive")
        if given.attention_bias is not None:
            _check_bias(given.attention_bias, (batch, self.num_heads, queries))
        cache = self._cache_like(given, size)
        room = past if self.sliding_window_cache else maximum(total, past)
        present = cache.with_shape((batch, shared, room, stored))
        y, scores = (batch, queries, self.num_heads * size), (batch, self.num_heads, queries, total)
        return given.query.with_shape(y), present, present, given.query.with_shape(scores)

    def _cache_like(self, given: GroupQueryInputs, size: Size) -> TensorSpec:
        """Checks what quantised and sliding caches need."""
        cache: TensorSpec = given.past_key or given.query
        wanted = {0: given.query.dtype, 4: UINT8, 8: INT8}[self.cache_bits]
        if cache.dtype != wanted:
            raise ShapeError(f"past_key must be {dtype_name(wanted)} with these attributes")
        pairs = ((given.k_scale, self.k_quant_type), (given.v_scale, self.v_quant_type))
        for scale, kind in pairs if self.cache_bits else ():
            count = 1 if kind == "PER_TENSOR" else self.kv_num_heads * size
            same_size(scale.size, count, f"the size of a scale and that of one {kind}")
        capacity = cache.shape[2]
        if self.sliding_window_cache and is_number(capacity) and capacity < self.local_window_size:
            raise ShapeError("a sliding cache must hold at least local_window_size keys")
        return cache

    @in_float32
    def bind(self, *arrays: Any, outputs: tuple[Any, ...], scratch: Scratch) -> Step:
        given, (y, present_key, present_value, shown) = GroupQueryInputs(*arrays), outputs
        query, key, value = self._by_head(given)
        _, heads, queries, size = query.shape
        window = self.local_window_size if self.sliding_window_cache else None
        key_cache = Cache(given.past_key, present_key, given.k_scale, self.cache_bits, window)
        value_cache = Cache(given.past_value, present_value, given.v_scale, self.cache_bits, window)
        room = None if window else room_for_keys(given, (present_key, present_value))
        scores = scratch((heads, queries, given.past_length + queries), query.dtype)
        mixed = scratch.like(query) if y is None else by_head(y, heads)

        def step() -> None:
            counts = given.seqlens_k.ravel().astype(INT64) + 1
            places = _offsets(given, counts, room)[:, None] + np.arange(queries)
            turned = self._turned(query, given, places)
            new = key if given.only_reads else self._turned(key, given, places)
            for item, count in enumerate(counts):
                before = count if given.only_reads else places[item, 0]
                keys = key_cache.extend(item, new[item], before, count)
                values = value_cache.extend(item, value[item], before, count)
                weights = scores[:, :, : keys.shape[1]]
                grouped = weights.reshape(self.kv_num_heads, -1, *weights.shape[1:])  # a view
                rows = turned[item].reshape(*grouped.shape[:3], size)
                np.matmul(rows, keys[:, None].swapaxes(2, 3), grouped)
                columns = range(count - keys.shape[1], count)
                hidden = self._out_of_reach(places[item], columns)
                self._weigh(weights, given, item, hidden, columns, shown)
                mixed[item] = (grouped @ values[:, None]).reshape(mixed.shape[1:])
                leave_out_hidden_values(weights, values, hidden, mixed[item])

        return step

    def _by_head(self, given: GroupQueryInputs) -> list[Array]:
        query = by_head(given.query, self.heads_in_query(given))
        if given.key is None:
            return np.split(query, [self.num_heads, -self.kv_num_heads], 1)
        return [query, *(by_head(one, self.kv_num_heads) for one in (given.key, given.value))]

    def _turned(self, x: Array, given: GroupQueryInputs, places: Array) -> Array:
        if not self.do_rotary:
            return x
        if given.position_ids is not None:
            is_first_prompt = given.total_sequence_length.item() == x.shape[2]
            run = given.position_ids[:1, :1] + np.arange(x.shape[2])
            places = run if is_first_prompt else given.position_ids
        return rotated(x, places, given.cos_cache, given.sin_cache, self.rotary_interleaved)

    def _out_of_reach(self, places: Array, columns: range) -> Array:
        """For each [query, key], from their positions."""
        (before, after), ahead = self.reach, np.array(columns) - places[:, None]
        hidden: Array = np.zeros(ahead.shape, bool) if after is None else ahead > after
        if before is not None:
            hidden |= ahead < -before
        return hidden

    def _weigh(
        self,
        scores: Array,
        given: GroupQueryInputs,
        item: int,
        hidden: Array,
        columns: range,
        shown: Any,
    ) -> None:
        """Turns one item's products, [head, query, key], into weights in place.

        `columns` are the positions of its keys.
        """
        scores *= self.scale_for(given.query.shape[2] // self.heads_in_query(given))
        if self.softcap > 0:
            scores[...] = np.tanh(scores / self.softcap) * self.softcap
        if (bias := given.attention_bias) is not None:
            scores += bias[item % len(bias), :, :, columns.start : columns.stop]
        if shown is not None and self.qk_output == 1:
            _show(np.where(hidden, 0, scores), columns, shown[item])
        scores[:, hidden] = -np.inf
        sinks: Any = 0 if self.smooth_softmax == 1 else -np.inf
        if given.head_sink is not None:
            sinks = given.head_sink[:, None, None]
        peaks = np.maximum(scores.max(2, keepdims=True, initial=np.finfo(scores.dtype).min), sinks)
        np.exp(scores - peaks, scores)
        scores /= np.maximum(scores.sum(2, keepdims=True) + np.exp(sinks - peaks), 1)
        if shown is not None and self.qk_output != 1:
            _show(scores, columns, shown[item])


def room_for_keys(given: GroupQueryInputs, presents: Sequence[Any]) -> int:
    """The length of the present, or one that is enough where the model omits it."""
    lengths = (one.shape[2] for one in presents if one is not None)
    room: int = next(lengths, given.past_length + given.query.shape[1])
    return room


def _check_bias(bias: TensorSpec, scores: Shape) -> None:
    require_rank(bias, "attention_bias", 4)
    batch, heads = (1 if n == 1 else full for n, full in zip(bias.shape, scores[:2], strict=False))
    require_shape(bias, "attention_bias", (batch, heads, scores[2], bias.shape[3]))


def _offsets(given: GroupQueryInputs, counts: Array, room: int | None) -> Array:
    """How many of each item's keys come before the new ones. A sliding cache has no `room`."""
    queries, is_sliding = given.query.shape[1], room is None
    room = given.total_sequence_length.item() if room is None else room
    if given.attention_bias is not None:
        room = min(room, given.attention_bias.shape[3])
    if counts.min() < 1 or counts.max() > room:
        raise ExecutionError(f"seqlens_k must lie between 0 and {room - 1}")
    most = np.minimum(counts, queries)
    added = most if given.query_seqlens is None else given.query_seqlens
    if added.min() < 0 or (added > most).any():
        raise ExecutionError("query_seqlens cannot be negative, or more than the queries or keys")
    offsets: Array = counts - added
    needed = (counts if given.only_reads else offsets).max()
    if not is_sliding and needed > given.past_length:
        raise ExecutionError(
            f"seqlens_k needs {needed} past keys, but there are {given.past_length}"
        )
    return offsets


def _show(scores: Array, columns: range, shown: Array) -> None:
    shown[...] = 0
    part = shown[:, :, columns.start : columns.stop]
    part[...] = scores[:, :, : part.shape[2]]
