"""onnxruntime's rotary embeddings, and the rotation that GroupQueryAttention shares with them."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np

from nodes.node import Node, Step
from nodes.registry import MICROSOFT_DOMAIN, implements
from nodes.support.axes import require_rank
from nodes.support.input_types import FLOATS, taking
from nodes.support.partial_specs import require_shape
from nodes.support.steps import in_float32
from tensor_map.dtypes import INT64, Array
from tensor_map.errors import ModelError, OutOfRangeError, ShapeError
from tensor_map.sizes.assumptions import assume_at_least, same_size
from tensor_map.sizes.dimensions import Shape, Size
from tensor_map.sizes.specs import TensorSpec


@implements("RotaryEmbedding", domain=MICROSOFT_DOMAIN)
class RotaryEmbedding(Node):
    """`positions` has one for each item and position, or else only the first of a run."""

    input_rules = taking(input=FLOATS, position_ids=[INT64], cos_cache="input", sin_cache="input")

    interleaved: bool = False
    is_packed_batching: bool = False  # these two change no result
    scale: float = 1.0
    num_heads: int = 0
    rotary_embedding_dim: int = 0

    def prepare(self) -> None:
        if min(self.num_heads, self.rotary_embedding_dim) < 0:
            raise ModelError("num_heads and rotary_embedding_dim cannot be negative")
        if self.rotary_embedding_dim and not self.num_heads:
            raise ModelError("rotary_embedding_dim needs num_heads")

    def determine_output_shape(
        self, x: TensorSpec, positions: TensorSpec, cos: TensorSpec, sin: TensorSpec
    ) -> TensorSpec:
        require_rank(x, "the input", 3, 4)
        require_rank(cos, "cos_cache", 2)
        if x.rank == 4:
            batch, _, length, size = x.shape
        else:
            batch, length, features = x.shape
            if not self.num_heads:
                _check_one_head_fits(cos, features)
            heads = self.heads_in(x.shape, cos.shape)
            size = features // heads
            same_size(size * heads, features, "the features of the heads and of the input")
        check_tables(cos, sin, size)
        rotated = self.rotary_embedding_dim or size
        same_size(
            2 * cos.shape[1], rotated, "twice the width of cos_cache and the features to turn"
        )
        self._check_positions(positions, (batch, length), cos.shape[1])
        return x.without_value()

    def _check_positions(self, positions: TensorSpec, tokens: Shape, pairs: Size) -> None:
        require_shape(positions, "position_ids", [(), (1,), tokens][min(positions.rank, 2)])

    def heads_in(self, x: Shape, table: Shape) -> Any:
        if len(x) == 4:
            return x[1]
        return self.num_heads or x[2] // (2 * table[1])

    @in_float32
    def bind(self, x: Array, positions: Array, cos: Array, sin: Array, *, out: Array) -> Step:
        if x.ndim == 3:
            heads = self.heads_in(x.shape, cos.shape)
            x, out = (by_head(one, heads) for one in (x, out))
        steps = 0 if positions.ndim == 2 else np.arange(x.shape[2])[None]
        return lambda: np.copyto(out, rotated(x, positions + steps, cos, sin, self.interleaved))


@implements("MRotaryEmbedding", domain=MICROSOFT_DOMAIN)
class SectionedRotaryEmbedding(RotaryEmbedding):
    """A token has a position in time, in height and in width, and each pair turns by one of them.

    Here `scale` multiplies the tables.
    """

    mrope_section: tuple[int, ...]
    mrope_layout: Literal[0, 1] = 0

    def prepare(self) -> None:
        super().prepare()
        if len(self.mrope_section) != 3 or min(self.mrope_section) < 0:
            raise ModelError(f"mrope_section is {list(self.mrope_section)}; expected three counts")

    def section_of_pairs(self) -> Array:
        """For each pair, which of the three positions it takes."""
        if not self.mrope_layout:
            return np.repeat(np.arange(3, dtype=INT64), self.mrope_section)
        sections = np.zeros(sum(self.mrope_section), INT64)
        for section in (1, 2):
            sections[section : 3 * self.mrope_section[section] : 3] = section
        return sections

    def _check_positions(self, positions: TensorSpec, tokens: Shape, pairs: Size) -> None:
        require_shape(positions, "position_ids", (3, *tokens))
        same_size(sum(self.mrope_section), pairs, "the sum of mrope_section and the pairs to turn")

    @in_float32
    def bind(self, x: Array, positions: Array, cos: Array, sin: Array, *, out: Array) -> Step:
        if x.ndim == 3:
            heads = self.heads_in(x.shape, cos.shape)
            x, out = (by_head(one, heads) for one in (x, out))
        sections, pairs = self.section_of_pairs(), np.arange(cos.shape[1])

        def step() -> None:
            _check_in_table(positions, cos)
            rows = np.moveaxis(positions[sections], 0, -1)
            cosines, sines = (table[rows, pairs] * self.scale for table in (cos, sin))
            out[...] = _turned(x, cosines, sines, self.interleaved)

        return step


def _check_one_head_fits(cos: TensorSpec, features: Size) -> None:
    """Without num_heads, a head has as many features as cos_cache turns."""
    turned = 2 * cos.shape[1]
    if not (assume_at_least(turned, 1) and assume_at_least(features, turned)):
        raise ShapeError(f"{features} features cannot be split into heads of {turned}")


def check_tables(cos: TensorSpec, sin: TensorSpec, head_size: Size) -> None:
    require_rank(cos, "cos_cache", 2)
    require_shape(sin, "sin_cache", cos.shape)
    if not assume_at_least(head_size, 2 * cos.shape[1]):
        raise ShapeError(f"cos_cache turns {2 * cos.shape[1]} features; a head has {head_size}")


def by_head(x: Array, heads: int) -> Array:
    """A view of [item, position, heads * feature] as [item, head, position, feature]."""
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).swapaxes(1, 2)


def rotated(x: Array, positions: Array, cos: Array, sin: Array, interleaved: bool) -> Array:
    """Turns pairs of each head's first features by the angles of `positions`, [item, position]."""
    _check_in_table(positions, cos)
    return _turned(x, cos[positions], sin[positions], interleaved)


def _check_in_table(positions: Array, cos: Array) -> None:
    outside = positions[(positions < 0) | (positions >= len(cos))]
    if outside.size:
        raise OutOfRangeError(f"position {outside[0]} is not among the {len(cos)} of cos_cache")


def _turned(x: Array, cos: Array, sin: Array, interleaved: bool) -> Array:
    """`cos` and `sin` are [item, position, pair]."""
    pairs = cos.shape[2]
    first, second = slice(0, pairs), slice(pairs, 2 * pairs)
    if interleaved:
        first, second = slice(0, 2 * pairs, 2), slice(1, 2 * pairs, 2)
    cos, sin, result = cos[:, None], sin[:, None], x.copy()
    result[..., first] = x[..., first] * cos - x[..., second] * sin
    result[..., second] = x[..., second] * cos + x[..., first] * sin
    return result
