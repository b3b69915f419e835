"""onnxruntime's LinearAttention: attention whose keys and values are summed into one state."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

import numpy as np

from nodes.nn.attention import scale_for
from nodes.node import Node, Step
from nodes.registry import MICROSOFT_DOMAIN, implements
from nodes.support.axes import require_rank
from nodes.support.input_types import FLOATS, taking
from nodes.support.partial_specs import require_shape
from nodes.support.steps import in_float32
from tensor_map.errors import ModelError, ShapeError
from tensor_map.memory.scratch import Scratch
from tensor_map.sizes.assumptions import same_size
from tensor_map.sizes.dimensions import Size, is_number
from tensor_map.sizes.specs import TensorSpec


class LinearAttentionInputs(NamedTuple):
    """The operator's inputs, as specs, arrays or entries. An omitted one is None."""

    query: Any
    key: Any
    value: Any
    past: Any = None
    decay: Any = None
    beta: Any = None


@implements("LinearAttention", domain=MICROSOFT_DOMAIN)
class LinearAttention(Node):
    """Each of `kv_num_heads` has a state, [key feature, value feature]. For each token:

        state *= exp(decay)                          if the rule is gated
        value = beta * (value - key @ state)         if it is a delta rule
        state += outer(key, value)
        output = scale * query @ state

    Neighbouring states may share a head of the key. Queries and states may share either way.
    """

    q_num_heads: int
    kv_num_heads: int
    update_rule: Literal["linear", "gated", "delta", "gated_delta"] = "gated_delta"
    scale: float = 0.0
    chunk_size: int = 64  # changes no result
    state_window: Literal[0] = 0  # onnxruntime's CPU refuses others too

    input_rules = taking(
        query=FLOATS, key="query", value="query", past_state=FLOATS, decay="query", beta="query"
    )

    def prepare(self) -> None:
        fewer, more = sorted((self.q_num_heads, self.kv_num_heads))
        if fewer < 1 or more % fewer:
            raise ModelError(
                f"{self.q_num_heads} query heads and {self.kv_num_heads} states cannot be paired"
            )
        given = dict(zip(LinearAttentionInputs._fields, self.inputs, strict=False))
        for name, is_needed in (("decay", self.decays), ("beta", self.corrects)):
            if is_needed and not given.get(name):
                raise ModelError(f"update_rule {self.update_rule!r} needs the input {name}")

    @property
    def decays(self) -> bool:
        return "gated" in self.update_rule

    @property
    def corrects(self) -> bool:
        return "delta" in self.update_rule

    @property
    def out_heads(self) -> int:
        return max(self.q_num_heads, self.kv_num_heads)

    def head_sizes(self, given: LinearAttentionInputs) -> tuple[Any, Any]:
        """The features in one head of a query or key, and in one of a value."""
        return given.query.shape[2] // self.q_num_heads, given.value.shape[2] // self.kv_num_heads

    def scale_for(self, depth: int) -> float:
        return scale_for(self.scale or None, depth)

    def determine_output_shape(
        self,
        query: TensorSpec,
        key: TensorSpec,
        value: TensorSpec,
        past: TensorSpec | None = None,
        decay: TensorSpec | None = None,
        beta: TensorSpec | None = None,
    ) -> tuple[TensorSpec, ...]:
        given, states = (
            LinearAttentionInputs(query, key, value, past, decay, beta),
            self.kv_num_heads,
        )
        for name, spec in given._replace(past=None)._asdict().items():
            if spec is not None:
                require_rank(spec, name, 3)
                require_shape(spec, name, (*query.shape[:2], spec.shape[2]))
        (batch, length, _), (depth, width) = query.shape, self.head_sizes(given)
        same_size(depth * self.q_num_heads, query.shape[2], "the features of heads and of query")
        same_size(width * states, value.shape[2], "the features of heads and of value")
        if is_number(depth):
            shares = [count for count in range(1, states + 1) if not states % count and depth]
            _require_features(key, "key", [count * depth for count in shares])
            _require_features(decay if self.decays else None, "decay", [states, states * depth])
        _require_features(beta if self.corrects else None, "beta", [states, 1])
        state = (batch, states, depth, width)
        require_shape(past, "past_state", state)
        y = query.with_shape((batch, length, self.out_heads * width))
        return y, (past or query).with_shape(state)

    @in_float32
    def bind(self, *arrays: Any, outputs: tuple[Any, ...], scratch: Scratch) -> Step:
        given, (y, present) = LinearAttentionInputs(*arrays), outputs
        (batch, length, _), (depth, width) = given.query.shape, self.head_sizes(given)
        states, readers = self.kv_num_heads, self.out_heads // self.kv_num_heads
        state = scratch((batch, states, depth, width), y.dtype) if present is None else present

        def heads_of(x: Any, token: int, size: int, count: int) -> Any:
            """One token's heads, each repeated until there are `count`."""
            heads = x[:, token].reshape(batch, x.shape[2] // size, size)
            return heads.repeat(count // heads.shape[1], 1)

        def step() -> None:
            state[...] = 0 if given.past is None else given.past
            for token in range(length if y.size else 0):
                key = heads_of(given.key, token, depth, states)[:, :, None]
                value = heads_of(given.value, token, width, states)[:, :, None]
                if self.decays:
                    factors = np.exp(given.decay[:, token]).reshape(batch, states, -1, 1)
                    np.multiply(state, factors, state)
                if self.corrects:
                    value = (value - key @ state) * given.beta[:, token, :, None, None]
                np.add(state, key.swapaxes(2, 3) * value, state)
                query = heads_of(given.query, token, depth, self.out_heads)
                read = query.reshape(batch, states, readers, depth) @ state
                y[:, token] = read.reshape(batch, -1) * self.scale_for(depth)

        return step


def _require_features(spec: TensorSpec | None, name: str, allowed: list[Size]) -> None:
    """A symbolic size is checked when it is known."""
    if spec is not None and is_number(spec.shape[2]) and spec.shape[2] not in allowed:
        choices = " or ".join(map(str, allowed)) or "heads that are not empty"
        raise ShapeError(f"{name} has {spec.shape[2]} features; expected {choices}")
